import numpy as np
import pytest

from benchmarks import heat_ups
from tests.support.ageing import heated, log_of
from tests.support.components import real_data
from thermoledger.measure.run_fit import fit_run
from thermoledger.measure.runs import MAX_READINGS, runs_of


def test_the_range_covers_heatsinks_of_many_kinds_from_two_time_constants_of_load():
    rng, covered, ours_k, last_k = np.random.default_rng(5), [], [], []
    for _ in range(40):
        slow_s, slow_share = np.exp(rng.uniform(np.log(15), np.log(200))), rng.uniform(0.3, 0.75)
        power_w = np.r_[np.full(10, 80.0), np.full(round(2 * slow_s), 600.0)]
        poles = (0.08 * (1 - slow_share), rng.uniform(0.3, 3)), (0.08 * slow_share, slow_s)
        die_c = heated(power_w, 1.0, poles, 25) + rng.normal(0, 0.3, len(power_w))
        fit = fit_run(log_of(power_w * rng.normal(1, 0.02, len(power_w)), die_c))
        settled = fit.settled_c(600, fit.grid.time_s > fit.grid.time_s[-1] - slow_s / 2)
        covered.append(settled.low <= 73 <= settled.high)
        ours_k.append(abs(settled.value - 73))
        last_k.append(abs(round(die_c[-1]) - 73))
    assert np.mean(covered) >= 0.9
    assert np.mean(ours_k) < np.mean(last_k) / 2


def test_a_steady_load_shows_no_resistance():
    fit = fit_run(log_of(np.full(600, 500.0), np.full(600, 70.0)))
    assert not fit.is_identified
    assert fit.room_c is None


def test_the_real_cold_steps_of_a_sweep_are_projected_from_their_first_third():
    archive, pattern = heat_ups.ARCHIVES["RTX PRO 6000"]
    logs = heat_ups.archived_logs(real_data(archive), pattern)
    found = [
        h for log in logs for gpu in heat_ups.read_gpus(log) if (h := heat_ups.heat_up_of(gpu))
    ]
    assert sorted(each.truth_c for each in found) == [75, 81]
    ours_k, last_k, covered = heat_ups.scores([heat_ups.trial(each, 300) for each in found])
    assert ours_k <= last_k / 2
    assert covered == 1


def test_a_long_run_is_thinned_and_keeps_its_resistance():
    power_w = np.tile(np.repeat([100.0, 600.0], 500), 100)
    log = log_of(power_w, heated(power_w))
    (run,) = runs_of(
        log.between(log.first_s + s, log.first_s + s + 25_000) for s in range(0, 10**5, 25_000)
    )
    assert len(run.tracks["die"]) <= MAX_READINGS
    assert run.cooling().resistance_k_per_w == pytest.approx(0.075, rel=0.02)
