import random

import pytest
from msgspec.structs import replace

from tests.support.figures import figures_of, finding
from tests.support.series import series_of
from thermoledger.control.figures import DeviceFigures
from thermoledger.control.triage import level_of, verdict_of, worst_first
from thermoledger.history.figures import PeriodFigures, period_figures
from thermoledger.history.periods import Period
from thermoledger.history.summary import summarise
from thermoledger.history.thresholds import Thresholds
from thermoledger.model.devices import Limits, gpu_device, host_device


def hour_at(die_c, **fields):
    tracks = series_of(range(0, 3601, 60), die=[die_c] * 61).tracks
    return replace(period_figures(Period(summarise(tracks)), Thresholds()), **fields)


def gpu(name="a", now=None, past_c=60, kinds=(), limits=None, **period):
    device = gpu_device(uuid=name, limits=limits)
    made = figures_of(device, {"die": 60} if now is None else now, map(finding, kinds))
    return replace(made, period=hour_at(past_c, **period))


def lost(figures):
    return replace(figures, present=replace(figures.present, source_lost=True))


def silent(figures):
    present = figures.present
    return replace(figures, present=replace(present, now={}, last=present.now, age_s=600))


CASES = {
    "jump": (gpu(now={"die": 98}), "critical", "98 °C now, 11 K past the default limit of 87 °C"),
    "own limit": (gpu(now={"die": 83}, limits=Limits(83, 90)), "critical", "at its limit of 83"),
    "under its own limit": (gpu(now={"die": 88}, limits=Limits(90)), "warm", "88 °C now, above 75"),
    "memory": (gpu(now={"die": 60, "memory": 97}), "critical", "Its memory is at 97 °C"),
    "throttling": (gpu(now={"die": 70, "thermal_throttle": 1}), "critical", "throttling for heat"),
    "board": (figures_of(host_device("spark"), {"board": 96}), "critical", "Its board is at 96"),
    "warm board": (figures_of(host_device("spark"), {"board": 90}), "warm", "above 85 °C"),
    "lost hot": (lost(gpu(now={"die": 85})), "critical", "lost while hot: its die read 85 °C"),
    "silent hot": (silent(gpu(now={"die": 85})), "critical", "10 min ago, 2 K below"),
    "old log": (replace(silent(gpu(now={"die": 85})), period=PeriodFigures()), "unknown", "ago"),
    "lost": (lost(gpu(now={"die": 77}, past_c=77)), "unknown", "Its source is lost"),
    "finding": (silent(gpu(kinds=["missing"])), "attention", "missing!"),
    "no temperature": (gpu(now={"power_w": 90}), "unknown", "has no temperature"),
    "unassessed": (replace(gpu(), assessed=False), "unknown", "not been assessed"),
    "unassessed and hot": (replace(gpu(now={"die": 98}), assessed=False), "critical", "98 °C"),
    "debt": (gpu(past_c=80), "warm", "spent 60 min above 75 °C"),
    "throttled earlier": (gpu(thermal_throttle_s=300), "warm", "throttled for 5 min"),
    "at the threshold": (gpu(now={"die": 75}, past_c=75), "ok", "never passed 75 °C"),
    "hot log": (
        DeviceFigures(gpu_device(), hour_at(91), assessed=True),
        "critical",
        "peaked at 91",
    ),
    "cool log": (DeviceFigures(gpu_device(), hour_at(60), assessed=True), "ok", "peaked at 60"),
    "empty log": (
        DeviceFigures(gpu_device(), PeriodFigures(), assessed=True),
        "unknown",
        "no temp",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_verdicts(case):
    figures, level, words = CASES[case]
    verdict = verdict_of(figures)
    assert verdict.level == level_of(figures) == level
    assert words in verdict.reason


@pytest.mark.parametrize("die_c", [76, 98])
def test_older_figures_do_not_contradict_the_present(die_c):
    assert "never passed" not in verdict_of(gpu(now={"die": die_c})).reason


def test_the_order():
    expected = [
        gpu("98 °C", {"die": 98}),
        gpu("throttling", {"die": 86, "thermal_throttle": 1}, 86, thermal_throttle_s=3600),
        gpu("stuck", kinds=["stuck_slow"]),
        gpu("hot peer", past_c=80, kinds=["hot_peer"]),
        silent(gpu("silent")),
        gpu("throttled with no debt", thermal_throttle_s=3000),
        gpu("debt", past_c=80),
        gpu("70 °C", past_c=70),
        gpu("60 °C"),
    ]
    assert worst_first(random.Random(1).sample(expected, len(expected))) == expected
