"""The head alone: no scraping and no store, beside a dictionary of running totals in Python.

Each GPU has a copy of one day's anchor, and gives a reading of 14 channels every 5 s.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from thermoledger.history.figures import period_figures
from thermoledger.history.periods import Period
from thermoledger.history.summary import summarise
from thermoledger.history.thresholds import Thresholds
from thermoledger.ledger.head import checkpoint_file
from thermoledger.live.anchor import Anchor, Plan, anchor_from
from thermoledger.live.checkpoint import Checkpoint, Progress
from thermoledger.live.figures import figure_columns
from thermoledger.live.present import Latest
from thermoledger.live.window import Window
from thermoledger.model import channels
from thermoledger.model.batches import Batch
from thermoledger.model.devices import gpu_device
from thermoledger.model.series import Series, Track

NOW_S, DAY_S, INTERVAL_S = 1_790_000_000.0, 86_400, 5
LEVELS = {"die": 75, "memory": 80, "power_w": 500, "sm_clock_mhz": 1900, "utilization_pct": 80}
STEADY = ("energy_j", "thermal_throttle_s", "power_throttle_s", *channels.ERROR_COUNTERS[:6])


def values(random: np.random.Generator, count: int) -> np.ndarray:
    moving = np.array(list(LEVELS.values())) + random.integers(-8, 9, (count, len(LEVELS)))
    return np.hstack([moving, np.zeros((count, len(STEADY)))])


def days_anchor(plan: Plan, random: np.random.Generator) -> Anchor:
    time_s = np.arange(NOW_S - DAY_S - 600, NOW_S, INTERVAL_S)
    columns = zip((*LEVELS, *STEADY), values(random, len(time_s)).T, strict=True)
    day = Series(gpu_device(), {name: Track(time_s, v, INTERVAL_S) for name, v in columns})
    whole, cut_s = summarise(day.tracks), plan.cut_ms / 1000
    figures = period_figures(Period(whole), Thresholds())
    newer = summarise(day.between(cut_s, NOW_S).tracks)
    return anchor_from(plan, day.between(0, cut_s), newer, whole, (figures, figures), Thresholds())


def cpu_s(work: Callable[[], object]) -> float:
    started_s = time.process_time()
    work()
    return time.process_time() - started_s


def plain_totals(batch: Batch, totals: dict) -> None:
    """Only covered time and an integral for each series, with no window."""
    rows = zip(batch.devices, batch.time_s.tolist(), batch.values.tolist(), strict=True)
    for device, time_s, row in rows:
        for channel, value in zip(batch.channels, row, strict=True):
            own = totals.setdefault((device.id, channel), [time_s, value, 0.0, 0.0])
            held_s = time_s - own[0]
            own[:] = time_s, value, own[2] + held_s, own[3] + held_s * own[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=100_000)
    count = parser.parse_args().gpus
    random = np.random.default_rng(0)
    gpus = [gpu_device(uuid=f"GPU-{n:032}", host=f"n{n // 8}", index=n % 8) for n in range(count)]
    latest, window = Latest(), Window(DAY_S, Thresholds(), NOW_S)
    latest.rows_for(gpus)
    window.include(count)
    anchor = days_anchor(window.plan(), random)
    for row in range(count):
        window.install(row, anchor, NOW_S - DAY_S - 600)

    def second(number: int) -> Batch:
        own = gpus[number % INTERVAL_S :: INTERVAL_S]
        times = np.full(len(own), NOW_S + number), np.full(len(own), float(INTERVAL_S))
        return Batch((*LEVELS, *STEADY), own, *times, values(random, len(own)))

    step_s, adding_s = window.step_ms // 1000, 0.0
    for number in range(1, step_s + 1):
        batch = second(number)
        adding_s += cpu_s(lambda b=batch: window.waiting.append(latest.add(b, b.time_s[0])))
    advancing_s = cpu_s(lambda: window.advance(NOW_S + step_s))
    figures_s = cpu_s(lambda: figure_columns(window))
    present_s = cpu_s(lambda: latest.holding(NOW_S + step_s, np.zeros(count, bool)))
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Checkpoint(latest, window, Progress(), "benchmark")
        saving_s = cpu_s(lambda: checkpoint_file.save(Path(folder), checkpoint))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    totals: dict = {}
    plain_totals(batch, totals)
    plain_s = cpu_s(lambda: plain_totals(batch, totals))

    print(f"{count:,} GPUs, in steps of {step_s} s (CPU time)")
    print(f"  taking in one second's readings  {1000 * adding_s / step_s:8.1f} ms")
    print(f"  one step of the window           {1000 * advancing_s:8.1f} ms")
    print(f"  every figure, as columns         {1000 * figures_s:8.1f} ms")
    print(f"  every present value, as columns  {1000 * present_s:8.1f} ms")
    print(f"  writing a checkpoint             {1000 * saving_s:8.1f} ms")
    print(
        f"  share of a core                  {(adding_s + advancing_s + figures_s) / step_s:8.1%}"
    )
    print(f"  the dictionary's share of a core {plain_s:8.1%}")
    print(f"  peak memory                      {peak_mb:8.0f} MB")


if __name__ == "__main__":
    main()
