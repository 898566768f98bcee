"""A hotspot far above the die's edge: part of the die has lost contact with its cooler."""

from thermoledger.diagnosis.daily.symptoms import GapTrend
from thermoledger.diagnosis.detectors.sensor_gaps import GapTests
from thermoledger.diagnosis.survey import Found, Survey
from thermoledger.model import channels

_TESTS = GapTests(
    kind="hotspot_gap",
    sensor=channels.HOTSPOT,
    beyond_peers_k=12.0,
    widened_k=7.0,
    advice="pumped-out paste or uneven mounting",
    next_step="Renew its thermal paste, and check that the cooler's screws are evenly tight.",
)


def detect(survey: Survey) -> Found:
    for row, trend, finding in _TESTS.run(survey):
        if is_large(trend, survey.settings.hotspot_gap_k - survey.hold_k(row, _TESTS.kind)):
            yield row, _TESTS.finding("large", trend, "")
        elif finding:
            yield row, finding


def is_large(trend: GapTrend | None, least_k: float) -> bool:
    return trend is not None and trend.latest.gap_k >= least_k
