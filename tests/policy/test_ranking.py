import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.policy.fleets import gpu
from tests.support.die import Die
from thermoledger.control.placement.forecast import forecast
from thermoledger.control.placement.heat import DeviceHeat, HeatColumns
from thermoledger.control.placement.ranking import Assessment
from thermoledger.control.placement.settings import PRIORITIES, PlacementSettings
from thermoledger.control.placement.tracker import HeatTracker
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.diagnosis.thermal.model import ThermalModel
from thermoledger.live.columns import FleetColumns
from thermoledger.model.devices import Device, Limits, host_device
from thermoledger.model.topology import Position

SETTINGS = PlacementSettings()


def ranking(devices, priority="normal", limit=None):
    return Assessment(HeatColumns.of(devices), SETTINGS).best_first(priority, limit)


def ranked(devices, priority="normal"):
    return [each.id for each in ranking(devices, priority)]


def forecast_of(device):
    return forecast(HeatColumns.of([device]), SETTINGS)


def columns(*nows, time_s=0.0, **limits):
    """A host, which placement leaves out, and then a GPU for each set of present values."""
    devices = [host_device("node-1")]
    devices += [Device(f"gpu{n}", limits=Limits(**limits)) for n in range(len(nows))]
    nows = ({"board": 99}, *nows)
    return FleetColumns(
        at_s=time_s + 1,
        devices=devices,
        rows={device.id: row for row, device in enumerate(devices)},
        last_seen_s=np.full(len(nows), float(time_s)),
        resolution_s=np.ones(len(nows)),
        debt_minutes=np.full(len(nows), 3.0),
        now={
            name: np.array([now.get(name) for now in nows], float) for now in nows for name in now
        },
    )


@pytest.mark.parametrize("priority", PRIORITIES)
@pytest.mark.parametrize("temperature_c", [30, 58, 70, None])
def test_similar_gpus_rank_by_debt(priority, temperature_c):
    debts = {"a": 400, "b": 0.05, "c": 200, "d": 0}
    devices = [gpu(name, temperature_c, debt_minutes=debt) for name, debt in debts.items()]
    assert ranked(devices, priority) == list("dbca")


@pytest.mark.parametrize("priority", PRIORITIES)
def test_a_kelvin_does_not_outrank_hours_of_debt(priority):
    devices = [gpu("owing", 69, debt_minutes=400), gpu("less", 70, debt_minutes=200)]
    assert ranked(devices, priority) == ["less", "owing"]


def test_high_priority_goes_by_debt_where_normal_goes_by_heat():
    devices = [gpu("cool", 50, debt_minutes=30), gpu("clear", 72)]
    assert (ranked(devices)[0], ranked(devices, "high")[0]) == ("cool", "clear")


@pytest.mark.parametrize("priority", PRIORITIES)
def test_trouble_and_the_unknown_rank_below_any_debt(priority):
    devices = [
        gpu("ok", debt_minutes=1400),
        gpu("near_throttle", 83),
        gpu("cooling", share=0.5),
        gpu("throttling", throttling=True),
        gpu("stuck_slow", 30, stuck_slow=True),
        gpu("stale", 30, age_s=600),
        DeviceHeat(id="unknown"),
    ]
    assert ranked(devices[::-1], priority) == [each.id for each in devices]
    entries = ranking(devices, priority)
    assert all(each.code == each.id and each.reason for each in entries)
    assert all(each.weight < 0.6 < entries[0].weight for each in entries[1:])


@given(
    st.lists(st.tuples(st.sampled_from([None, 50, 70, 86]), st.sampled_from([None, 0, 90]))),
    st.sampled_from(PRIORITIES),
    st.integers(1, 12),
)
def test_the_best_few_are_the_start_of_the_whole_ranking(fleet, priority, limit):
    devices = [gpu(str(n), heat_c, debt_minutes=debt) for n, (heat_c, debt) in enumerate(fleet)]
    assert ranking(devices, priority, limit) == ranking(devices, priority)[:limit]


def test_records_come_back_from_columns_unchanged():
    names = [name for name in DeviceHeat.__struct_fields__ if name in HeatColumns.__slots__]
    numbers = {name: float(n) for n, name in enumerate(names) if name != "throttling"}
    whole = replace(gpu("a", host="h", index=3), **numbers | {"stuck_slow": True})
    devices = [whole, DeviceHeat(id="b", throttling=True)]
    assert HeatColumns.of(devices).entries() == devices


def test_the_forecast_of_a_burst_matches_the_plant():
    die = Die(30, 0.041, 0.034, 0.5, 22)
    die.settle(500)
    before_c = die.temperature_c
    die.advance(1, 700)
    known = forecast_of(gpu("a", before_c))
    assert known.headroom_k - known.burst_headroom_k == pytest.approx(die.temperature_c - before_c)


def test_a_burst_is_smoothed_but_a_real_change_is_not():
    def sustained_c(latest_c):
        return forecast_of(gpu("a", latest_c, recent_c=60)).sustained_c[0]

    assert [sustained_c(each) for each in (70, 50, 95, 30)] == pytest.approx([60, 60, 80, 45])


@pytest.mark.parametrize("spacing_s", [1, 5, 30])
def test_the_trend_finds_a_ramp_at_any_spacing(spacing_s):
    tracker = HeatTracker()
    for time_s in range(0, 600 * spacing_s, spacing_s):
        heat = tracker.follow(columns({"die": 20 + time_s / 120}, time_s=time_s), {})
    assert heat.rising_k_per_min == pytest.approx(0.5, rel=0.02)


def test_a_device_is_read_with_its_own_limits_and_its_other_sensors():
    nows = {"die": 70, "memory": 92, "inlet": 31}, {"power_w": 300}, {}, {"board": 60}
    heat = HeatTracker().follow(columns(*nows, max_operating_c=83, memory_max_c=95), {})
    entries = Assessment(heat, SETTINGS).entries(np.arange(4))
    assert (entries[0].throttle_c, entries[0].inlet_c) == (83, 31)
    assert forecast(heat, SETTINGS).headroom_k[0] == 3
    assert [each.code for each in entries] == ["near_throttle", "unknown", "stale", "ok"]
    assert (entries[3].temperature_c, entries[3].other_headroom_k) == (60, None)


def test_a_reading_that_is_seen_twice_counts_once():
    tracker = HeatTracker()
    for time_s, die_c in ((0, 60), (1, 70), (1, 70), (1, 70)):
        heat = tracker.follow(columns({"die": die_c}, time_s=time_s), {})
    assert heat.recent_c == 65


def test_a_new_gpu_or_diagnosis_leaves_the_other_gpus_as_they_were():
    model = ThermalModel(0.07, (0.5, 22.0), (0.04, 0.03), 1.0, 28.0, 0.1)
    tracker, diagnosis = HeatTracker(), {"gpu1": DeviceDiagnosis(position=Position(), model=model)}
    tracker.follow(columns({"die": 60}), diagnosis)
    later = columns({"die": 70}, {"die": 40}, time_s=1)
    heat = tracker.follow(later, diagnosis)
    assert [each.inlet_c for each in tracker.follow(later, {}).entries()] == [None, None]
    assert [(each.recent_c, each.inlet_c) for each in heat.entries()] == [(65, None), (40, 28)]
    assert heat.entries()[1].time_constants_s == (0.5, 22)


def test_a_forgotten_gpu_leaves_the_ranking_and_the_others_keep_their_trends():
    tracker = HeatTracker()
    tracker.follow(columns({"die": 80}, {"die": 60}), {})
    later = dataclasses.replace(columns({"die": 80}, {"die": 70}, time_s=1), forgotten={1})
    assert [(each.id, each.recent_c) for each in tracker.follow(later, {}).entries()] == [
        ("gpu1", 65)
    ]
