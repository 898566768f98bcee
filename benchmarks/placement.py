"""The time to place a request and to rank a fleet: `python -m benchmarks.placement`."""

import random
import statistics
import time
from collections import deque

import msgspec

from tests.support.figures import figures_of
from thermoledger.control.cooldown.planner import Planner
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.heat import Ranking
from thermoledger.control.placement.placer import PlacementSettings, Placer, Request
from thermoledger.control.placement.ranking import best_first
from thermoledger.diagnosis.thermal.model import ThermalModel
from thermoledger.diagnosis.upkeep.fatigue import Fatigue
from thermoledger.ledger.queries.placement_input import HeatReader
from thermoledger.model.devices import Limits, gpu_device
from thermoledger.server.state.placement_board import PlacementBoard

DECISIONS = 10_000
RUNNING_PER_BACKEND = 16
REQUEST_S = 10.0
FLEET = 10_000


def figures(index, chance):
    """The part of a device's figures that placement reads."""
    limits = Limits(max_operating_c=87, slowdown_c=89, memory_max_c=95)
    device = gpu_device(
        uuid=f"GPU-{index:036}", host=f"node-{index // 8}", index=index % 8, limits=limits
    )
    now = {"die": chance.randint(60, 86), "memory": 70, "power_w": chance.uniform(400, 600)}
    made = figures_of(device, now, debt_minutes=chance.uniform(0, 400), resolution_s=5.0)
    made.diagnosis.fatigue = Fatigue("", chance.uniform(0, 0.3), (0, 1), None, 1, "")
    made.diagnosis.model = ThermalModel(
        0.075, (0.5, 22), (0.04, 0.035), 1, chance.uniform(24, 36), 0
    )
    return made


def decision_times_us(settings, count):
    """Choosing, counting and releasing a request that shares one of twenty system prompts."""
    chance = random.Random(1)
    heat = [HeatReader().read(figures(index, chance)) for index in range(count)]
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
        started_s = time.perf_counter()
        work()
        times_ms.append(1e3 * (time.perf_counter() - started_s))
    return statistics.median(times_ms)


def print_ranking():
    chance, settings = random.Random(1), PlacementSettings()
    fleet = [figures(index, chance) for index in range(FLEET)]
    assessed = PlacementBoard(lambda _: fleet, settings).current()
    planner = Planner(CooldownSettings(), settings)
    print(f"\n|{FLEET:,} GPUs|Median, ms|\n|---|---|")
    for name, work in {
        "assess every GPU (in the background)": lambda: PlacementBoard(
            lambda _: fleet, settings
        ).current(),
        "sort and encode an answer": lambda: msgspec.json.encode(
            Ranking(best_first(assessed.ranked.values(), "high"))
        ),
        "plan cooldowns": lambda: planner.plan([], assessed.devices, 0.0),
    }.items():
        print(f"|{name}|{median_ms(work):.0f}|")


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
