"""The time to place a request and to rank a fleet: `python -m benchmarks.placement`."""

import random
import statistics
import time
from collections import deque
from dataclasses import replace

import msgspec
import numpy as np

from thermoledger.control.cooldown.planner import Planner
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.heat import Ranking
from thermoledger.control.placement.placer import PlacementSettings, Placer, Request
from thermoledger.control.placement.ranking import Assessment
from thermoledger.control.placement.tracker import HeatTracker
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.diagnosis.thermal.model import ThermalModel
from thermoledger.live.columns import FleetColumns
from thermoledger.model.devices import Device, Limits
from thermoledger.model.topology import Position

DECISIONS = 10_000
RUNNING_PER_BACKEND = 16
REQUEST_S = 10.0
FLEET = 10_000


def fleet(count):
    """The columns and the diagnosis of a fleet with fitted models."""
    chance = np.random.default_rng(1)
    limits = Limits(max_operating_c=87, slowdown_c=89, memory_max_c=95)
    devices = [
        Device(f"GPU-{n:036}", host=f"node-{n // 8}", index=n % 8, limits=limits)
        for n in range(count)
    ]
    columns = FleetColumns(
        at_s=1.0,
        devices=devices,
        rows={device.id: row for row, device in enumerate(devices)},
        last_seen_s=np.zeros(count),
        resolution_s=np.full(count, 5.0),
        debt_minutes=chance.uniform(0, 400, count),
        now={
            "die": chance.uniform(60, 86, count).round(),
            "memory": np.full(count, 70.0),
            "power_w": chance.uniform(400, 600, count),
        },
    )
    model = ThermalModel(0.075, (0.5, 22.0), (0.04, 0.035), 1.0, 30.0, 0.1)
    return columns, {d.id: DeviceDiagnosis(position=Position(), model=model) for d in devices}


def decision_times_us(settings, count):
    """Choosing, counting and releasing a request that shares one of twenty system prompts."""
    chance = random.Random(1)
    heat = HeatTracker().follow(*fleet(count)).entries()
    placer = Placer(settings)
    backends = [placer.add_backend(each.id, [each.id]) for each in heat]
    running, times_us = deque(), []
    in_flight = RUNNING_PER_BACKEND * count
    for number in range(in_flight + DECISIONS):
        now_s = number * REQUEST_S / in_flight
        if number % (in_flight // 4) == 0:
            placer.observe(heat, now_s)
        system = chance.randrange(20) << 8
        prefixes = (*range(system, system + 5), *(chance.getrandbits(40) for _ in range(3)))
        priority = chance.choice(["high", "normal", "normal", "normal", "low"])
        request = Request(chance.randint(1600, 4000), priority, prefixes)
        started_s = time.perf_counter()
        running.append(
            placer.begin(placer.choose(backends, request, now_s).backend, request, now_s)
        )
        if len(running) > in_flight:
            placer.finish(running.popleft(), now_s)
            times_us.append(1e6 * (time.perf_counter() - started_s))
    return times_us


def median_ms(work):
    times_ms = []
    for _ in range(7):
        started_s = time.thread_time()
        work()
        times_ms.append(1e3 * (time.thread_time() - started_s))
    return statistics.median(times_ms)


def print_ranking():
    settings, tracker, (columns, diagnosis) = PlacementSettings(), HeatTracker(), fleet(FLEET)
    planner = Planner(CooldownSettings(), settings)
    seconds = iter(range(1000))

    def heat():
        now_s = float(next(seconds))
        renewed = replace(columns, at_s=now_s, last_seen_s=np.full(FLEET, now_s))
        return tracker.follow(renewed, diagnosis)

    def answer(limit):
        return msgspec.json.encode(Ranking(Assessment(heat(), settings).best_first("high", limit)))

    print(f"\n|{FLEET:,} GPUs|Median CPU, ms|\n|---|---|")
    for name, work in {
        "follow a new reading of each": heat,
        "that, and answer with the best ten": lambda: answer(10),
        "that, and answer with all": lambda: answer(None),
        "that, and plan cooldowns": lambda: planner.plan([], heat(), 0.0),
    }.items():
        print(f"|{name}|{median_ms(work):.1f}|")


def main():
    print("|Policy|Backends|Median, µs|p99|\n|---|---|---|---|")
    for name, settings in {
        "least-loaded": PlacementSettings(policy="least-loaded"),
        "thermal": PlacementSettings(),
        "thermal, in shadow mode": PlacementSettings(shadow=True),
    }.items():
        for count in (2, 16, 256):
            times_us = decision_times_us(settings, count)
            p99_us = statistics.quantiles(times_us, n=100)[-1]
            print(f"|{name}|{count}|{statistics.median(times_us):.0f}|{p99_us:.0f}|")
    print_ranking()


if __name__ == "__main__":
    main()
