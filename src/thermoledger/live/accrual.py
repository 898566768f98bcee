"""The totals that each kind of channel runs up between one reading and the next."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from thermoledger.history.ageing import wear_rate
from thermoledger.history.figures import GAUGE_OF_COUNTER
from thermoledger.history.thresholds import Thresholds
from thermoledger.live.table import Array, whole_ms
from thermoledger.model import channels
from thermoledger.model.series import GAP_INTERVALS, MIN_GAP_S

Kind = Literal["temperature", "gauge", "counter", "errors"]

# The places of a channel's totals. Every kind has the first two, and temperatures have all five.
COVERED = 0  # ms; for errors, the number of intervals
AMOUNT = 1  # the value times ms; for counters and errors, the increase
ABOVE = 2  # ms above the threshold
EXCESS = 3  # K above the threshold, times ms
WEAR = 4  # ms at the reference temperature


@lru_cache(maxsize=4096)
def kind_of(channel: str) -> Kind | None:
    """None for a channel from which no figure is made."""
    if channels.kind(channel) == "temperature":
        return "temperature"
    if channels.family(channel) in channels.ERROR_COUNTERS:
        return "errors"
    if channel in GAUGE_OF_COUNTER:
        return "counter"
    return "gauge" if channel in GAUGE_OF_COUNTER.values() else None


def hold_ms(interval_s: Array | float) -> Array:
    """The longest time for which each reading holds."""
    return whole_ms(np.maximum(MIN_GAP_S, GAP_INTERVALS * interval_s))


@dataclass(frozen=True, slots=True)
class Accrual:
    kind: Kind
    threshold_c: float = np.inf

    @classmethod
    def of(cls, channel: str, thresholds: Thresholds) -> "Accrual | None":
        kind = kind_of(channel)
        if kind == "temperature":
            return cls(kind, thresholds.of(channel))
        return cls(kind) if kind else None

    @property
    def width(self) -> int:
        return WEAR + 1 if self.kind == "temperature" else AMOUNT + 1

    def is_timed(self, total: int) -> bool:
        """Whether a total builds up over its interval. The others arrive with the next reading."""
        return self.kind in ("temperature", "gauge") or (self.kind, total) == ("counter", COVERED)

    def over(
        self, value: Array, next_value: Array, length_ms: Array, held: NDArray[np.bool_]
    ) -> list[Array]:
        """Each total's growth over each interval. One that is not `held` is a gap."""
        held_ms = np.where(held, length_ms, 0.0)
        if self.kind == "gauge":
            return [held_ms, value * held_ms]
        if self.kind == "temperature":
            above_ms = held_ms * (value > self.threshold_c)
            excess = (value - self.threshold_c) * above_ms
            return [held_ms, value * held_ms, above_ms, excess, wear_rate(value) * held_ms]
        # A counter that fell was reset, and has counted up from zero since.
        increase = np.where(next_value < value, next_value, next_value - value)
        if self.kind == "errors":
            return [np.ones(len(value)), increase]
        return [held_ms, increase * held]
