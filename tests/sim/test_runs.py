"""Short runs. `python -m benchmarks.policies` measures the full ones."""

import functools
import itertools

import numpy as np
import pytest

from thermoledger.control.ceilings.settings import CeilingSettings
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.sim.engine import Job
from thermoledger.sim.observer import Observer
from thermoledger.sim.outcome import Outcome
from thermoledger.sim.plant import Plant
from thermoledger.sim.run import Workload, named_strategy, simulate
from thermoledger.sim.scenarios import BURSTY, SCENARIOS, Scenario, Shape
from thermoledger.sim.study import changes, estimates
from thermoledger.sim.traffic import traffic


@functools.cache
def run(policy, scenario="air-rack", cooldown=None, seed=1, **workload):
    strategy = named_strategy(policy, PlacementSettings(), cooldown, CeilingSettings())
    workload = Workload(**{"duration_s": 600, "warmup_s": 200} | workload)
    return simulate(SCENARIOS[scenario](seed), workload, strategy, seed)


def test_drawn_traffic_has_the_stated_rate_and_lengths():
    times_s, jobs, requests = zip(
        *itertools.islice(traffic(20, 1, 0.2, Shape()), 30_000), strict=True
    )
    assert (np.mean(np.diff(times_s)), np.std(np.diff(times_s))) == pytest.approx(
        (0.05, 0.05), 0.03
    )
    for name, mean, sigma in (("prompt_tokens", 3000, 0.9), ("output_tokens", 300, 0.6)):
        tokens = [getattr(job, name) for job in jobs]
        assert (np.mean(tokens), np.std(np.log(tokens))) == pytest.approx((mean, sigma), rel=0.02)
    assert np.mean([each.priority == "high" for each in requests]) == pytest.approx(0.2, abs=0.01)
    exact = [j.prompt_tokens == r.prompt_tokens for j, r in zip(jobs, requests, strict=True)]
    assert np.mean(exact) < 0.02


def test_the_policy_spares_the_worst_gpu_and_serves_the_same_requests():
    by_load, thermal = run("least-loaded").figures, run("thermal").figures
    assert thermal["completed"] == thermal["offered"] == by_load["completed"] > 13_000
    assert thermal["throttle_s"] < 0.1 * by_load["throttle_s"]
    assert thermal["worst_wear_hours"] < 0.75 * by_load["worst_wear_hours"]
    assert thermal["worst_minutes_above"] < 0.5 * by_load["worst_minutes_above"]
    assert thermal["latency_p99_s"] < 1.05 * by_load["latency_p99_s"]
    assert thermal["ttft_p99_s"] < by_load["ttft_p99_s"]
    assert thermal["mean_reference_cycles"] < 1.05 * by_load["mean_reference_cycles"]


def test_bursts_keep_the_mean_rate_and_pass_it_twofold():
    times_s = np.array([each[0] for each in itertools.islice(traffic(2, 1, 0, BURSTY), 60_000)])
    assert len(times_s) / times_s[-1] == pytest.approx(2, rel=0.05)
    assert np.percentile(np.bincount((times_s // 10).astype(int)), 90) / 10 > 3.4


def test_under_bursts_steering_does_no_harm_and_ceilings_end_the_throttling():
    by_load, thermal, ceilings, capped = (
        run(name, "bursty-nodes").figures
        for name in ("least-loaded", "thermal", "ceilings", "fixed-cap")
    )
    for name in ("ttft_p99_s", "latency_p99_s"):
        assert max(thermal[name], ceilings[name]) < 1.05 * by_load[name]
    assert ceilings["throttle_s"] < 0.01 * by_load["throttle_s"]
    assert ceilings["worst_wear_hours"] < 0.85 * by_load["worst_wear_hours"]
    assert ceilings["mean_package_reference_cycles"] < thermal["mean_package_reference_cycles"]
    assert capped["energy_kwh"] < ceilings["energy_kwh"] < by_load["energy_kwh"]


def test_a_ceiling_cools_a_training_job_that_no_router_can_steer():
    steered, held = (run(name, "training-rack").devices for name in ("thermal", "ceilings"))
    training = [f"gpu{slot}" for slot in range(24, 32)]
    assert sum(steered[each]["throttle_s"] for each in training) > 10
    assert {(held[each]["throttle_s"], held[each]["requests"]) for each in training} == {(0, 0)}
    assert min(held[each]["speed"] for each in training) >= 0.97


def test_lowest_debt_herds():
    herded_s = run("lowest-debt").figures["latency_p99_s"]
    assert herded_s > 1.5 * run("least-loaded").figures["latency_p99_s"]


def test_a_cooldown_cuts_throttling_and_a_drain_cycles_the_package():
    plain = run("least-loaded").devices["gpu12"]
    light, drained = (
        run("least-loaded", cooldown=CooldownSettings(min_debt_minutes=4, share=share))
        for share in (0.5, 0)
    )
    assert light.figures["cooldowns"] >= 1
    assert light.figures["completed"] == drained.figures["completed"] == light.figures["offered"]
    assert light.devices["gpu12"]["throttle_s"] < 0.8 * plain["throttle_s"]
    cycles = [each.devices["gpu12"]["package_reference_cycles"] for each in (light, drained)]
    assert cycles[1] > 10 * cycles[0]


def test_a_seed_replays_a_run():
    first, again, other = (run.__wrapped__("thermal", "spark-trio", seed=n) for n in (1, 1, 2))
    assert first.figures == again.figures != other.figures


def test_overload_shows_as_unfinished_requests():
    figures = run("least-loaded", "spark-trio", load=1.5, duration_s=2400).figures
    assert figures["completed"] < figures["offered"]
    assert figures["latency_p99_s"] > 900


def test_the_ledger_sees_late_whole_degrees_and_fits_its_own_model():
    true_c, seen_c = [], []

    def tick(now_s):
        observer.tick(round(now_s))
        true_c.append(plant.temperatures_c[0])
        seen_c.append(observer.devices(now_s).entries()[0].temperature_c)

    still_room = Scenario(SCENARIOS["spark-trio"](1).gpus)
    plant = Plant(still_room, lambda *_: None, lambda *_: None, tick)
    observer = Observer(plant, 1, 1)
    for now_s in range(10, 610, 47):
        plant.advance(now_s)
        plant.submit(0, Job(now_s, 40_000, 10), now_s)
    plant.advance(610)
    assert seen_c[:2] == [None, None]
    assert seen_c[2:] == [round(each) for each in seen_c[2:]]
    assert seen_c[2:] == pytest.approx(true_c[:-2], abs=1.8)
    worked, idle, _ = observer.devices(610).entries()
    true_k_per_w = sum(plant.scenario.gpus[0].resistances_k_per_w)
    assert sum(worked.resistances_k_per_w) == pytest.approx(true_k_per_w, rel=0.1)
    assert idle.resistances_k_per_w == ()


def test_intervals_are_students_and_changes_are_paired():
    def outcomes(*values):
        return [Outcome({"x": value, "none": 0}, {}, {}) for value in values]

    assert estimates(outcomes(1, 2, 3))["x"] == pytest.approx((2, 4.3027 / 3**0.5), rel=1e-4)
    assert estimates(outcomes(1))["x"] == (1, None)
    assert changes(outcomes(11, 21, 31), outcomes(10, 20, 30)) == {"x": (5, 0), "none": None}
