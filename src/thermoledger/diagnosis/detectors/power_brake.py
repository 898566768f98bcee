"""A GPU slowed by the power brake: a signal from its machine's supply, not from its own heat."""

from thermoledger.diagnosis.findings import Finding, evidence, threshold_share
from thermoledger.diagnosis.survey import Found, Survey
from thermoledger.model.words import duration

MIN_BRAKED_S = 30.0


def detect(survey: Survey) -> Found:
    for row, digest in survey.digests.items():
        braked = digest.symptoms.braked
        if braked and braked.seconds >= MIN_BRAKED_S * threshold_share(
            survey.earlier[row], "power_brake"
        ):
            clock = "" if braked.clock_mhz is None else f" at {braked.clock_mhz:.0f} MHz"
            finding = Finding(
                kind="power_brake",
                cause="supply",
                reason=f"Its machine's power brake held it{clock} for {duration(braked.seconds)}. "
                "That points to the power supply, not to heat.",
                confidence="high",
                next_step="Check the power supply: a failed or unplugged unit, the GPU's power "
                "cables, and the BMC's event log and power cap.",
                evidence=evidence(braked_s=braked.seconds, clock_mhz=braked.clock_mhz),
                since_s=braked.first_s,
            )
            yield row, finding
