import pytest

from tests.policy.fleets import gpu
from tests.support.figures import figures_of
from thermoledger.control.placement.heat import DeviceHeat, forecast
from thermoledger.control.placement.ranking import assess, best_first
from thermoledger.control.placement.settings import PRIORITIES, PlacementSettings
from thermoledger.control.placement.trend import Trend
from thermoledger.ledger.queries.placement_input import HeatReader
from thermoledger.model.devices import Limits, gpu_device
from thermoledger.sim.die import Die

SETTINGS = PlacementSettings()


def ranked(devices, priority="normal"):
    return [each.id for each in best_first(assess(devices, SETTINGS), priority)]


def figures(now, time_s=0.0, **limits):
    device = gpu_device(uuid="a", host="node-1", index=0, limits=Limits(**limits))
    return figures_of(device, now, seen_s=time_s, debt_minutes=3.0, resolution_s=1.0)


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
    assert all(each.code == each.id and each.reason for each in devices)
    assert all(each.weight < 0.6 < devices[0].weight for each in devices[1:])


def test_the_forecast_of_a_burst_matches_the_plant():
    die = Die(30, 0.041, 0.034, 0.5, 22)
    die.settle(500)
    before_c = die.temperature_c
    die.advance(2, 700)
    known = forecast(gpu("a", before_c), SETTINGS)
    assert known.burst_rise_k(2) == pytest.approx(die.temperature_c - before_c)


def test_a_burst_is_smoothed_but_a_real_change_is_not():
    def sustained_c(latest_c):
        return forecast(gpu("a", latest_c, recent_c=60), SETTINGS).sustained_c

    assert [sustained_c(each) for each in (70, 50, 95, 30)] == pytest.approx([60, 60, 80, 45])


@pytest.mark.parametrize("spacing_s", [1, 5, 30])
def test_the_trend_finds_a_ramp_at_any_spacing(spacing_s):
    trend = Trend.starting(0, 20, None)
    for time_s in range(spacing_s, 7200, spacing_s):
        trend.add(time_s, 20 + time_s / 120, None)
    assert trend.rising_k_per_min == pytest.approx(0.5, rel=0.02)


def test_a_device_is_read_with_its_own_limits_and_its_other_sensors():
    now = {"die": 70, "memory": 92, "inlet": 31}
    heat = HeatReader().read(figures(now, max_operating_c=83, memory_max_c=95))
    assert (heat.throttle_c, heat.inlet_c) == (83, 31)
    assert forecast(heat, SETTINGS).headroom_k == 3
    assert forecast(HeatReader().read(figures({"power_w": 300})), SETTINGS) is None


def test_a_reading_that_is_seen_twice_counts_once():
    reader = HeatReader()
    for time_s, die_c in ((0, 60), (1, 70), (1, 70), (1, 70)):
        heat = reader.read(figures({"die": die_c}, time_s))
    assert heat.recent_c == 65
