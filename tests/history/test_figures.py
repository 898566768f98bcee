import math
from itertools import pairwise

import msgspec
import numpy as np
import pytest
import rainflow
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.series import flattened, series_of
from thermoledger.history.figures import period_figures
from thermoledger.history.periods import Period
from thermoledger.history.summary import extend, summarise
from thermoledger.history.thresholds import Thresholds


def figures_of(series, rearm_k=3.0, **thresholds_c):
    summary = summarise(series.tracks, rearm_k=rearm_k)
    return msgspec.to_builtins(period_figures(Period(summary), Thresholds(thresholds_c, rearm_k)))


def literal_crossings(values, threshold_c, rearm_k):
    count, armed = 0, values[0] <= threshold_c
    for value in values:
        if value > threshold_c:
            count, armed = count + armed, False
        elif value <= threshold_c - rearm_k:
            armed = True
    return count


temperatures = st.lists(st.integers(272, 328).map(lambda n: n / 4), min_size=3, max_size=150)


@settings(max_examples=300)
@given(temperatures, st.sampled_from([72, 75, 75.5]), st.sampled_from([0, 3, 5]))
def test_figures_follow_their_definitions(values, threshold_c, rearm_k):
    series = series_of(range(len(values)), die=values)
    die = figures_of(series, rearm_k, die=threshold_c)["sensors"]["die"]
    excesses_k = [value - threshold_c for value in values[:-1] if value > threshold_c]
    cycles = [cycle for cycle in rainflow.extract_cycles(values) if cycle[0] >= 3]
    damage = sum(
        n * (size / 40) ** 2.65 * math.exp(2185 * (1 / 353.15 - 1 / (mean + size / 2 + 273.15)))
        for size, mean, n, *_ in cycles
    )
    assert die["crossings"] == literal_crossings(values, threshold_c, rearm_k)
    assert die["minutes_above"] == pytest.approx(len(excesses_k) / 60, abs=1e-6)
    assert die["degree_minutes"] == pytest.approx(sum(excesses_k) / 60, abs=1e-6)
    assert die["cycles"] == sum(cycle[2] for cycle in cycles)
    assert die["reference_cycles"] == pytest.approx(damage)


@given(temperatures, st.data())
def test_any_split_gives_the_figures_of_the_whole(values, data):
    steps = st.lists(st.sampled_from([1, 5, 60, 61]), min_size=len(values), max_size=len(values))
    time_s = np.cumsum(data.draw(steps))
    whole = series_of(time_s, die=values, power_w=values, ecc_corrected=values, energy_j=values)
    cuts = [0, *sorted(data.draw(st.sets(st.sampled_from(time_s.tolist())))), math.inf]
    summary = {}
    for start_s, end_s in pairwise(cuts):
        summary = extend(summary, whole.between(start_s, end_s).tracks)
    in_pieces = msgspec.to_builtins(period_figures(Period(summary), Thresholds()))
    assert flattened(in_pieces) == pytest.approx(flattened(figures_of(whole)), abs=2e-6)


def test_a_gap_counts_in_no_figure():
    series = series_of([0, 60, 121, 151], die=[85] * 4, power_w=[360] * 4)
    figures = figures_of(series)
    assert (figures["covered_s"], figures["gap_s"], figures["energy_wh"]) == (90, 61, 9)
    assert figures["debt_minutes"] == 1.5
    assert figures["sensors"]["die"]["wear_hours"] == pytest.approx(1.91836 * 90 / 3600, rel=1e-5)


def test_slow_logs_have_gaps_only_beyond_three_intervals():
    figures = figures_of(series_of([0, 300, 601], interval_s=100, die=[50] * 3))
    assert (figures["covered_s"], figures["gap_s"]) == (300, 301)


def test_a_snapshot_has_a_peak_and_unknown_exposure():
    figures = figures_of(series_of([0], interval_s=0, die=[80], power_w=[300]))
    assert figures["sensors"]["die"]["peak_c"] == 80
    assert figures["debt_minutes"] is figures["energy_wh"] is figures["resolution_s"] is None


def test_debt_is_that_of_the_worst_sensor():
    series = series_of([0, 60, 120], die=[80, 70, 70], memory=[90, 90, 90])
    assert figures_of(series)["debt_minutes"] == 2


def test_counters_survive_resets_and_heat_is_apart_from_power_capping():
    links = {"nvlink_crc/0": [100, 104, 2, 5], "nvlink_crc/1": [7, 7, 7, 8]}
    series = series_of(
        range(4),
        die=[70] * 4,
        thermal_throttle=[1, 0, 0, 1],
        power_throttle_s=[9, 10, 11, 12],
        **links,
    )
    figures = figures_of(series)
    assert figures["errors"] == {"nvlink_crc": 10, "nvlink_crc/0": 9, "nvlink_crc/1": 1}
    assert (figures["thermal_throttle_s"], figures["power_throttle_s"]) == (1, 3)


def test_the_package_follows_slow_swings_and_not_flicker():
    time_s = np.arange(7200)
    slow = figures_of(series_of(time_s, die=40 + 40 * (time_s // 600 % 2)))["sensors"]["die"]
    fast = figures_of(series_of(time_s, die=60 + 4 * (time_s % 2)))["sensors"]["die"]
    assert slow["package_reference_cycles"] == pytest.approx(5.5, rel=1e-3)
    assert (fast["cycles"], fast["package_reference_cycles"]) == (3599.5, 0)


@pytest.mark.parametrize("overrides_c", [{"dye": 70}, {"die": 75.25}, {"die": math.nan}])
def test_bad_thresholds_are_named(overrides_c):
    with pytest.raises(ValueError, match=next(iter(overrides_c))):
        Thresholds(overrides_c)
