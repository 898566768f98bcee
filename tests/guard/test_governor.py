import pytest

from benchmarks import governor as bench
from thermoledger.control.guard.governor import Governor
from thermoledger.sim.zone_plant import ZonePlant


def caps(readings_c, **options):
    governor = Governor(90, lowest_mhz=600, highest_mhz=3003)
    return [governor.observe(n, value_c, 2500, **options) for n, value_c in enumerate(readings_c)]


def test_the_plant_is_exact_for_any_step():
    whole, in_steps = ZonePlant(), ZonePlant()
    for _ in range(100):
        in_steps.advance(0.5, 1)
    assert whole.advance(50, 1) == pytest.approx(in_steps.temperature_c)
    assert whole.advance(1e6, 1) == pytest.approx(56 + 13.6 + 16.5 + 8.4)


@pytest.mark.parametrize("workload", bench.WORKLOADS)
def test_it_holds_the_ceiling_and_outworks_both_rivals_at_the_same_peak(workload):
    seconds = bench.conditions(workload, seed=11)
    ours = bench.run(bench.governed(), seconds)
    assert bench.run(bench.fixed(None), seconds).peak_c > 100
    assert ours.peak_c <= bench.CEILING_C + 2
    assert ours.work > 0.9
    assert ours.work > bench.best_fixed(ours.peak_c, seconds).work
    assert ours.work > bench.best_stepper(ours.peak_c, seconds).work


@pytest.mark.parametrize("load", [0, 0.5, 0.56, 0.58, 0.6, 0.7])
def test_a_jump_to_full_load_in_a_warm_room_passes_the_ceiling_by_under_2_k(load):
    seconds = [(load if second < 2000 else 1, 60, 0) for second in range(2100)]
    assert bench.run(bench.governed(), seconds).peak_c < 92


def test_a_cool_gpu_and_one_wild_reading_get_no_cap():
    assert set(caps([70, 70, 140, 70, 70, 2, 70])) == {None}


def test_a_second_hot_reading_cuts_from_the_running_clock_and_stops_at_the_floor():
    found = caps([70, 70, *[100] * 40])
    assert found[2] is None
    assert found[3] < 2500
    assert found[-1] == 600


def test_the_cap_is_lifted_once_cool_but_not_while_blind():
    readings_c = [92] * 3 + [85] * 200
    assert caps(readings_c)[-1] is None
    held = caps(readings_c, may_raise=False)
    assert held[-1] == held[2] < 2500
