"""Memory that runs too hot, by its sensor or by a slowdown that a cool die cannot explain."""

from thermoledger.diagnosis.daily.observation import Peak, Throttled
from thermoledger.diagnosis.detectors.sensor_gaps import GapTests
from thermoledger.diagnosis.findings import Finding, evidence, threshold_share
from thermoledger.diagnosis.survey import Found, Survey
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.sensors import limit_c, stated_limit_c
from thermoledger.model.words import duration

HBM_LIMIT_C = 95.0
MIN_SLOWED_S = 60.0
# A die this far under its limit is not what a GPU slows down for.
COOL_DIE_K = 12.0
COOL_HOTSPOT_C = 95.0
# Memory-bound work widens the gap too, so a gap counts only on memory that is this warm.
WARM_MEMORY_C = 80.0
_TESTS = GapTests(
    kind="memory_heat",
    sensor=channels.MEMORY,
    beyond_peers_k=15.0,
    widened_k=12.0,
    advice="poor contact between its memory and its cooler",
    next_step="Check the thermal pads or paste on its memory, and the air over its back plate.",
)


def detect(survey: Survey) -> Found:
    found = {
        row: finding
        for row, trend, finding in _TESTS.run(survey)
        if finding and trend.latest.sensor_c >= WARM_MEMORY_C - survey.hold_k(row, _TESTS.kind)
    }
    for row, digest in survey.digests.items():
        device = survey.subjects[row].device
        peak, slowed = digest.symptoms.peaks.get(channels.MEMORY), digest.symptoms.throttled
        if peak:
            stated_c = stated_limit_c(channels.MEMORY, device.limits)
            usual_c = HBM_LIMIT_C if survey.package(row).has_hbm else survey.settings.memory_heat_c
            if peak.value_c >= (stated_c or usual_c) - survey.hold_k(row, _TESTS.kind):
                found[row] = _limit_finding(peak, stated_c, usual_c)
        if slowed and row not in found and is_slowed_by_memory(slowed, device):
            share = threshold_share(survey.earlier[row], _TESTS.kind)
            if slowed.seconds >= share * MIN_SLOWED_S:
                found[row] = _slowdown_finding(slowed)
    return found.items()


def is_slowed_by_memory(slowed: Throttled, device: Device) -> bool:
    """Whether the die and the hotspot were cool, and the memory was hot or has no sensor."""
    return (
        slowed.die_c is not None
        and slowed.die_c <= limit_c(channels.DIE, device.limits) - COOL_DIE_K
        and (slowed.hotspot_c or 0) < COOL_HOTSPOT_C
        and (slowed.memory_c or WARM_MEMORY_C) >= WARM_MEMORY_C
    )


def _limit_finding(peak: Peak, stated_c: float | None, usual_c: float) -> Finding:
    limit = (
        f"Its own limit is {stated_c:g}"
        if stated_c
        else f"Such memory should stay under {usual_c:g}"
    )
    return Finding(
        kind=_TESTS.kind,
        cause="limit",
        reason=f"Its memory held {peak.value_c:.0f} °C. {limit} °C.",
        confidence="high",
        next_step=_TESTS.next_step,
        evidence=evidence(temperature_c=peak.value_c, limit_c=stated_c or usual_c),
        since_s=peak.first_s,
    )


def _slowdown_finding(slowed: Throttled) -> Finding:
    memory = (
        "Its memory, which it gives no reading for, is the likely cause"
        if slowed.memory_c is None
        else f"Its memory was at {slowed.memory_c:.0f} °C"
    )
    return Finding(
        kind=_TESTS.kind,
        cause="slowdown",
        reason=f"It was slowed for heat for {duration(slowed.seconds)} with its die at only "
        f"{slowed.die_c:.0f} °C. {memory}.",
        confidence="medium" if slowed.memory_c is None else "high",
        next_step=_TESTS.next_step,
        evidence=evidence(
            throttled_s=slowed.seconds, die_c=slowed.die_c, temperature_c=slowed.memory_c
        ),
        since_s=slowed.first_s,
    )
