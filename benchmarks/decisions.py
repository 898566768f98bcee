"""How often `tune`, `compare` and `headroom` are right, on simulated GPUs, and headroom's speed.

The sweeps follow the real curves under REAL_DATA_DIR.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.support.ageing import heated, jobs_w, log_of
from tests.support.components import DATA_DIR
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import THERMOLEDGER, run_cli
from tests.support.sweep_plant import (
    SWEEP_S,
    Plant,
    SimulatedRig,
    live_gpu,
    read_curve,
    steps_from_best,
)
from thermoledger.diagnosis.daily.observe import observe
from thermoledger.diagnosis.thermal.comparison import compare_cooling
from thermoledger.measure.headroom import Worsening, headroom, usual_peak
from thermoledger.measure.runs import runs_of
from thermoledger.measure.tuning.points import recommend
from thermoledger.measure.tuning.procedure import Plan, run_sweep
from thermoledger.model.devices import gpu_device
from thermoledger.sim import plant as rack
from thermoledger.sim.ageing import AgeingFleet, Fault, racked_devices
from thermoledger.sim.scenarios import Failure, air_rack
from thermoledger.sim.traffic import requests_per_s, traffic

CURVES = (
    ("sweeps/rtxpro6000-power-sweep.csv", "power_limit_w"),
    ("sweeps/rtxpro6000-power-sweep.csv", "clock_mhz"),
    ("sweeps/rtx5090-clock-sweep.csv", "clock_mhz"),
)
LOADS = "jobs", "burn-in"
WORSENINGS = Worsening(25.0), Worsening(19.0, 0.3)
_LIVE_MINUTES = 1.5


def simulated_miss(curve: np.ndarray, lever: str, seed: int) -> int:
    """How many steps from the best setting a 15-minute sweep lands."""
    plan = Plan(lever, curve[0, 0], curve[0, -1], SWEEP_S)
    sweep = run_sweep(SimulatedRig(Plant(curve, seed)), plan, lambda _: None)
    settings = [point.setting for point in sweep.points]
    return steps_from_best(curve, settings, recommend(sweep, 3.0).point.setting)


def live_miss(curve: np.ndarray, lever: str, seed: int) -> int:
    """The same for the real command, over the fake driver, with heat and the room sped up."""
    with tempfile.TemporaryDirectory() as folder:
        nvml = FakeNvml(folder)
        with live_gpu(nvml, Plant(curve, seed), lever, SWEEP_S / 60 / _LIVE_MINUTES) as gpu:
            words = ["tune", "--url", gpu.url, "--minutes", _LIVE_MINUTES, "--state-dir", folder]
            words += ["--source", "nvml", "--json", *(["--power"] * (lever != "clock_mhz"))]
            ran = run_cli(*words, env=nvml.env)
    if ran.returncode:
        raise SystemExit(f"seed {seed}: {ran.stderr}")
    found = json.loads(ran.stdout)
    settings = [point[lever] for point in found["points"]]
    return steps_from_best(curve, settings, found["recommended"][lever])


def simulated_pair(load: str, factor: float, seed: int) -> str:
    """The verdict on a cooler whose resistance changed by a factor, in a room 5 K warmer."""
    rng, sides = np.random.default_rng(seed), []
    for scale, room_c, top_w in ((1.0, 24.0, 680), (factor, 29.0, 450)):
        if load == "jobs":
            power_w = jobs_w(1800, 100, top_w, 60, int(rng.integers(2**32)))
        else:
            power_w = np.r_[np.full(10, 80.0), np.full(600, top_w)]
        poles = (0.035 * scale, 0.5), (0.03 * scale, 25.0)
        drift_k = np.linspace(0, rng.uniform(-1, 1) * len(power_w) / 1800, len(power_w))
        die_c = heated(power_w, 1.0, poles, room_c) + drift_k + rng.normal(0, 0.3, len(power_w))
        (run,) = runs_of([log_of(power_w * rng.normal(1, 0.02, len(power_w)), die_c)])
        sides.append([run.cooling()])
    return compare_cooling(*sides).verdict


def fan_pair(paste: float, seed: int) -> str:
    """The same for two days of a GPU whose fans follow its temperature."""
    (gpu,) = racked_devices(1, 1, 1)
    sizes = {"paste": paste, "inlet": 5.0, "load": -0.25}
    faults = [Fault(kind, [gpu.id], 1, size) for kind, size in sizes.items()]
    days = AgeingFleet([gpu], 2, 5, seed, faults=faults).days()
    return compare_cooling(*([runs_of([day])[0].cooling()] for day in days)).verdict


def _rack_run(seed: int, duration_s: float, change: Worsening, cooler_k: float):
    """Each GPU's readings, once a second, and whether it throttled."""
    scenario = air_rack(seed)
    gpus = tuple(replace(gpu, inlet_c=gpu.inlet_c - cooler_k) for gpu in scenario.gpus)
    failure = Failure(0.0, range(len(gpus)), change.inlet_k, 1 + change.resistance_share)
    scenario, rows = replace(scenario, gpus=gpus, failure=failure), []

    def read(_: float) -> None:
        rows.append(np.array([plant.temperatures_c, plant.mean_power_w, plant.throttled_s]))

    plant = rack.Plant(scenario, lambda *_: None, lambda *_: None, read)
    arrivals = traffic(requests_per_s(scenario, 0.6, None), seed, 0.0, scenario.shape)
    for number, (now_s, job, _) in enumerate(arrivals):
        if now_s >= duration_s:
            break
        plant.advance(now_s)
        plant.submit(number % len(gpus), job, now_s)
    logs = [
        log_of(power_w, die_c, device=gpu_device(index=index))
        for index, (die_c, power_w, _) in enumerate(np.array(rows).T)
    ]
    return logs, np.array(rows)[:, 2].any(axis=0)


def headroom_against_rack(seed: int, change: Worsening, duration_s: float = 900.0):
    """Each GPU's predicted headroom, and whether it throttled once the change was made."""
    logs, before = _rack_run(seed, duration_s, Worsening(), 14.0)
    assert not any(before)
    peaks = [usual_peak(log.device, [observe(log, 0)]) for log in logs]
    left_k = [headroom(gpu_device(), peak, change).headroom_k for peak in peaks]
    return np.array(left_k), np.array(_rack_run(seed, duration_s, change, 14.0)[1])


def tune(seeds: range, args: argparse.Namespace) -> None:
    for name, lever in CURVES:
        curve, miss = read_curve(DATA_DIR / name, lever), live_miss if args.live else simulated_miss
        with ThreadPoolExecutor(10 if args.live else 1) as pool:
            misses = Counter(pool.map(miss, [curve] * len(seeds), [lever] * len(seeds), seeds))
        print(
            f"{name} by {lever}: seeds by steps from the best {sorted(misses.items())}", flush=True
        )


def compare(seeds: range, _: argparse.Namespace) -> None:
    for change in (0.1, -0.1, 0.0):
        for load in LOADS:
            found = Counter(simulated_pair(load, 1 + change, seed) for seed in seeds)
            print(f"{change:+.0%}, {load}: {dict(found)}")
        print(f"{change:+.0%}, fans: {dict(Counter(fan_pair(change, seed) for seed in seeds))}")


def agreement(seeds: range, _: argparse.Namespace) -> None:
    for change in WORSENINGS:
        left_k, throttled = np.hstack([headroom_against_rack(seed, change) for seed in seeds])
        wrong = (left_k <= 0) != throttled
        print(
            f"{change}: {throttled.sum():.0f} of {len(left_k)} throttled; {wrong.sum()} were "
            f"called wrongly, with {np.abs(left_k[wrong]).max(initial=0):.1f} K of headroom at most"
        )


def speed(_: range, args: argparse.Namespace) -> None:
    from benchmarks.fleet_history import seed_observations
    from benchmarks.fleet_processes import command_cpu_s

    with tempfile.TemporaryDirectory() as folder:
        state_dir = args.state_dir or Path(folder)
        if not args.state_dir:
            seed_observations(state_dir, 10_000 // 8)
        for flags in ((), ("--json",)):
            started_s = time.monotonic()
            words = "headroom", "--inlet", 8, "--state-dir", state_dir, *flags
            spent_s = command_cpu_s(*THERMOLEDGER, *words)
            print(f"headroom {flags}: {spent_s:.1f} CPU-s, {time.monotonic() - started_s:.1f} s")


def main() -> None:
    parts = {part.__name__: part for part in (tune, compare, agreement, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--live", action="store_true", help="tune: run the real command")
    parser.add_argument(
        "--state-dir", type=Path, help="speed: a ledger to use, not 10,000 new GPUs"
    )
    args = parser.parse_args()
    parts[args.part](range(args.first_seed, args.first_seed + args.seeds), args)


if __name__ == "__main__":
    main()
