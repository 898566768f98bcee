"""What the fleet benchmark's GPUs do: a few simulated days that repeat by the wall clock.

The stored history and the live exporters both read them, so the present continues the past.
"""

import functools
import uuid

import numpy as np

from thermoledger.history.lowpass import lowpass
from thermoledger.model.devices import Device, gpu_device

GPUS_PER_NODE = 8
INTERVAL_S = 5
DAY_S = 86400
STEPS_A_DAY = DAY_S // INTERVAL_S
MODEL_NAME = "NVIDIA H100 80GB HBM3"
# The last pattern is a GPU with a poor cooler, so that the fleet has findings.
PATTERNS = 12
POOR_PATTERN = PATTERNS - 1
_NODES_PER_POOR_GPU = 20


def gpu(node: int, index: int) -> Device:
    key = uuid.uuid5(uuid.NAMESPACE_DNS, f"{index}.node-{node}")
    return gpu_device(uuid=f"GPU-{key}", host=f"node-{node}", index=index, name=MODEL_NAME)


def pattern_of(node: int, index: int) -> int:
    if node % _NODES_PER_POOR_GPU == 1 and index == node // _NODES_PER_POOR_GPU % GPUS_PER_NODE:
        return POOR_PATTERN
    return (node * GPUS_PER_NODE + index) % POOR_PATTERN


def values_at(pattern: int, steps: np.ndarray) -> dict[str, np.ndarray]:
    """The channels that move, at these counts of intervals since 1970."""
    day, (days, places) = _day(pattern), np.divmod(steps, STEPS_A_DAY)
    values = {channel: column[places] for channel, column in day.items()}
    values["energy_j"] += days % 1000 * day["energy_j"][-1]
    return values


@functools.cache
def _day(pattern: int) -> dict[str, np.ndarray]:
    """Loads that last two minutes on average. Healthy dies pass 75 °C under the highest."""
    rng = np.random.default_rng(pattern)
    lengths = rng.geometric(INTERVAL_S / 120, STEPS_A_DAY // 10)
    load = np.resize(np.repeat(rng.random(len(lengths)), lengths), STEPS_A_DAY)
    power_w = np.round(100 + 590 * load + rng.normal(0, 8, STEPS_A_DAY), 3)
    resistance = 0.083 if pattern == POOR_PATTERN else rng.uniform(0.064, 0.068)
    held_s = np.full(STEPS_A_DAY, float(INTERVAL_S))
    rise_k = resistance * lowpass(held_s, power_w, 20, 400)[1:]
    noise_k = rng.normal(0, 0.3, STEPS_A_DAY)
    return {
        "die": np.round(32 + rise_k + noise_k),
        "memory": np.round(38 + 0.8 * rise_k - noise_k),
        "power_w": power_w,
        "energy_j": np.round(np.cumsum(power_w * INTERVAL_S), 3),
        "utilization_pct": np.round(100 * load),
        "sm_clock_mhz": 1980 - 15 * np.round(load * 10),
    }
