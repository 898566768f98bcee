"""Rainflow counting beside pylife, on five million whole-degree readings of a working GPU.

The readings are simulated, the peer is pylife's four-point detector, and each time is the best of
seven rounds.
"""

import time

import numpy as np
from pylife.stress import rainflow as pylife

from thermoledger.history.lowpass import lowpass
from thermoledger.history.rainflow import count_cycles

READINGS = 5_000_000
ROUNDS = 7


def thermal_readings() -> np.ndarray:
    """Jobs of about a minute on a two-pole die, read once a second with 0.3 K of noise."""
    rng = np.random.default_rng(0)
    lengths_s = rng.geometric(1 / 60, READINGS // 40)
    power_w = np.repeat(rng.uniform(100, 700, len(lengths_s)), lengths_s)[: READINGS - 1]
    held_s = np.ones(len(power_w))
    rise_k = 0.03 * lowpass(held_s, power_w, 0.5, 100) + 0.025 * lowpass(held_s, power_w, 22, 100)
    return np.round(30 + rise_k + rng.normal(0, 0.3, READINGS))


def with_thermoledger(values: np.ndarray) -> int:
    return len(count_cycles(values).ends[0])


def with_pylife(values: np.ndarray) -> int:
    detector = pylife.FourPointDetector(recorder=pylife.LoopValueRecorder()).process(values)
    return len(detector.recorder.values_from)


def main() -> None:
    values = thermal_readings()
    best_s, closed = {}, {}
    for _ in range(ROUNDS):
        for count in (with_thermoledger, with_pylife):
            started_s = time.process_time()
            closed[count] = count(values)
            best_s[count] = min(best_s.get(count, np.inf), time.process_time() - started_s)
    for count, spent_s in best_s.items():
        print(
            f"{count.__name__}: {READINGS / spent_s / 1e6:.0f} M readings/s, {closed[count]} cycles"
        )


if __name__ == "__main__":
    main()
