"""The two tests that hotspot and memory share: a gap beyond its peers', and one that widened."""

from collections.abc import Iterator
from dataclasses import dataclass

from thermoledger.diagnosis.daily.symptoms import GapTrend
from thermoledger.diagnosis.findings import Finding, evidence, threshold_share
from thermoledger.diagnosis.peers.gaps import excess_gaps
from thermoledger.diagnosis.survey import Survey
from thermoledger.model import channels


@dataclass(frozen=True, slots=True)
class GapTests:
    kind: str
    sensor: str
    beyond_peers_k: float
    widened_k: float
    advice: str  # what such a gap points to
    next_step: str

    def run(self, survey: Survey) -> Iterator[tuple[int, GapTrend, Finding | None]]:
        """Every GPU that has the sensor, with a finding if either test gives one."""
        trends = {
            row: trend
            for row, digest in survey.digests.items()
            if (trend := digest.symptoms.gaps.get(self.sensor))
        }
        latest = {row: trend.latest for row, trend in trends.items()}
        beyond = excess_gaps(survey.places, latest, self.beyond_peers_k)
        for row, trend in trends.items():
            share = threshold_share(survey.earlier[row], self.kind)
            excess_k, reached = beyond.get(row, (0.0, 0.0))
            finding = None
            if (trend.widened_k or 0) >= share * self.widened_k:
                was = f", where it was {trend.usual_k:.0f} K at first"
                finding = self.finding("widening", trend, was, usual_gap_k=trend.usual_k)
            elif reached >= share:
                more = f", {excess_k:.0f} K more than on its peers"
                finding = self.finding("peers", trend, more, beyond_peers_k=excess_k)
            yield row, trend, finding

    def finding(
        self, cause: str, trend: GapTrend, against: str, **numbers: float | None
    ) -> Finding:
        gap = trend.latest
        load = "Under load" if gap.power_w is None else f"At {gap.power_w:.0f} W"
        return Finding(
            kind=self.kind,
            cause=cause,
            reason=f"{load} its {channels.words(self.sensor)} runs at {gap.sensor_c:.0f} °C, "
            f"{gap.gap_k:.0f} K above its die{against}: that points to {self.advice}.",
            confidence="medium" if cause == "peers" else "high",
            next_step=self.next_step,
            evidence=evidence(
                gap_k=gap.gap_k, temperature_c=gap.sensor_c, power_w=gap.power_w, **numbers
            ),
        )
