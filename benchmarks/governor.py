"""The clock governor against a fixed cap and a stepper, on the simulated GB10 zone plant.

Each rival gets the setting that does the most work without passing the governor's peak on that
same run, which is hindsight that no owner has.

The plant's response to the clock is assumed: heat grows with the square of the clock, and work with
its 0.3th power. Each load gets five two-hour runs with a 90 °C ceiling, an 8 K swing of the room
and 0.25 K of noise. The mixed load changes every 20 to 400 s, bursts last 2 to 30 s, and the
sustained load stays between 90 and 100%. Throughput given up is measured against running with no
cap.
"""

import argparse
import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from thermoledger.control.guard.governor import Governor
from thermoledger.sim.zone_plant import (
    UNCAPPED_CLOCK_MHZ,
    ZonePlant,
    relative_heat,
    relative_speed,
)

CEILING_C = 90.0
DURATION_S = 2 * 3600
AMBIENT_SWING_K = 8.0
NOISE_K = 0.25
LOWEST_MHZ, HIGHEST_MHZ = 600, 3003  # The GB10 states 3003 MHz but runs near 2500.
STEPPER_BANDS_K = (1, 2, 4, 6)

# From the second, the reading and the running clock to a cap.
Policy = Callable[[int, float, float], float | None]


def mixed(chance: random.Random) -> tuple[float, float]:
    return chance.choice((0.0, 0.3, 0.6, 0.8, 1.0, 1.0)), chance.uniform(20, 400)


def bursts(chance: random.Random) -> tuple[float, float]:
    return chance.choice((0.0, 0.7, 1.0, 1.0)), chance.uniform(2, 30)


def sustained(chance: random.Random) -> tuple[float, float]:
    return chance.uniform(0.9, 1.0), chance.uniform(30, 300)


WORKLOADS = {"mixed": mixed, "bursts": bursts, "sustained": sustained}


@dataclass(frozen=True)
class Outcome:
    peak_c: float
    work: float  # as a share of uncapped


def conditions(workload: str, seed: int) -> list[tuple[float, float, float]]:
    """Load, idle temperature and sensor noise for each second."""
    chance = random.Random(f"{workload}{seed}")
    loads: list[float] = []
    while len(loads) < DURATION_S:
        load, lasting_s = WORKLOADS[workload](chance)
        loads += [load] * round(lasting_s)
    return [
        (
            load,
            ZonePlant().idle_c + AMBIENT_SWING_K / 2 * math.sin(math.tau * second / DURATION_S),
            chance.gauss(0, NOISE_K),
        )
        for second, load in enumerate(loads[:DURATION_S])
    ]


def run(policy: Policy, seconds: list, stop_c=math.inf, make_plant=ZonePlant) -> Outcome:
    # Load changes just after a reading, the worst moment for a controller.
    plant, clock_mhz, peak_c, work = make_plant(), UNCAPPED_CLOCK_MHZ, 0.0, 0.0
    for second, (load, plant.idle_c, noise_k) in enumerate(seconds):
        cap_mhz = policy(second, round(plant.temperature_c + noise_k, 1), clock_mhz)
        clock_mhz = min(cap_mhz or math.inf, UNCAPPED_CLOCK_MHZ)
        peak_c = max(peak_c, plant.advance(1, relative_heat(load, clock_mhz)))
        work += load * relative_speed(clock_mhz)
        if peak_c > stop_c:
            break
    return Outcome(peak_c, work / sum(load for load, _, _ in seconds))


def governed(interval_s: int = 1) -> Policy:
    governor = Governor(CEILING_C, lowest_mhz=LOWEST_MHZ, highest_mhz=HIGHEST_MHZ)
    return lambda second, reading_c, clock_mhz: (
        governor.cap_mhz if second % interval_s else governor.observe(second, reading_c, clock_mhz)
    )


def a_second_late() -> Policy:
    policy, caps_mhz = governed(), [None]

    def late(*reading: float) -> float | None:
        caps_mhz.append(policy(*reading))
        return caps_mhz.pop(0)

    return late


def hotter_and_faster() -> ZonePlant:
    fitted = ZonePlant()
    return ZonePlant(
        rises_k=tuple(1.3 * rise_k for rise_k in fitted.rises_k),
        time_constants_s=tuple(0.7 * each_s for each_s in fitted.time_constants_s),
    )


STRESSES = {
    "polled every 2 s": (partial(governed, 2), ZonePlant),
    "polled every 10 s": (partial(governed, 10), ZonePlant),
    "each cap takes effect a second late": (a_second_late, ZonePlant),
    "rises 30% larger, time constants 30% shorter": (governed, hotter_and_faster),
}


def fixed(cap_mhz: float | None) -> Policy:
    return lambda *_: cap_mhz


def stepper(down_at_c: float, band_k: float) -> Policy:
    cap_mhz = UNCAPPED_CLOCK_MHZ

    def step(second: int, reading_c: float, _: float) -> float:
        nonlocal cap_mhz
        if second % 5 == 0 and reading_c >= down_at_c:
            cap_mhz = max(cap_mhz - 100, LOWEST_MHZ)
        elif second % 5 == 0 and reading_c <= down_at_c - band_k:
            cap_mhz = min(cap_mhz + 100, UNCAPPED_CLOCK_MHZ)
        return cap_mhz

    return step


def first_within(peak_c: float, policies: Iterable[Policy], seconds: list) -> Outcome:
    outcomes = (run(policy, seconds, peak_c) for policy in policies)
    return next(outcome for outcome in outcomes if outcome.peak_c <= peak_c)


def best_fixed(peak_c: float, seconds: list) -> Outcome:
    within_mhz, beyond_mhz = LOWEST_MHZ, UNCAPPED_CLOCK_MHZ + 1
    while beyond_mhz - within_mhz > 1:
        middle_mhz = (within_mhz + beyond_mhz) // 2
        if run(fixed(middle_mhz), seconds, peak_c).peak_c <= peak_c:
            within_mhz = middle_mhz
        else:
            beyond_mhz = middle_mhz
    return run(fixed(within_mhz), seconds)


def best_stepper(peak_c: float, seconds: list) -> Outcome:
    thresholds_c = [peak_c - quarter / 4 for quarter in range(160)]
    outcomes = (
        first_within(peak_c, (stepper(down_c, band_k) for down_c in thresholds_c), seconds)
        for band_k in STEPPER_BANDS_K
    )
    return max(outcomes, key=lambda outcome: outcome.work)


def compare(runs: dict[tuple[str, int], list]) -> None:
    print("workload  seed  uncapped °C  governor °C  governor  fixed cap  stepper")
    for (workload, seed), seconds in runs.items():
        ours = run(governed(), seconds)
        rivals = (best_fixed(ours.peak_c, seconds), best_stepper(ours.peak_c, seconds))
        losses = "".join(f"{100 * (1 - each.work):10.2f}" for each in (ours, *rivals))
        uncapped_c = run(fixed(None), seconds).peak_c
        print(f"{workload:10}{seed:4}{uncapped_c:13.1f}{ours.peak_c:13.2f}{losses}")


def stress(runs: dict[tuple[str, int], list]) -> None:
    print(f"{'the worst run when':45}governor °C  governor")
    for name, (make_policy, make_plant) in STRESSES.items():
        outcomes = [run(make_policy(), seconds, make_plant=make_plant) for seconds in runs.values()]
        loss_pct = 100 * (1 - min(each.work for each in outcomes))
        print(f"{name:45}{max(each.peak_c for each in outcomes):11.2f}{loss_pct:10.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", choices=("rivals", "stress"))
    args = parser.parse_args()
    print(f"Simulated; ceiling {CEILING_C:g} °C. Throughput given up against uncapped, in %.")
    seeds = range(args.seeds)
    runs = {(name, seed): conditions(name, seed) for name in WORKLOADS for seed in seeds}
    if args.only != "stress":
        compare(runs)
    if args.only != "rivals":
        stress(runs)


if __name__ == "__main__":
    main()
