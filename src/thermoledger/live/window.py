"""The sliding window of every device, moved on in steps."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from thermoledger.history.thresholds import Thresholds
from thermoledger.live.accrual import Accrual
from thermoledger.live.anchor import Anchor, Plan
from thermoledger.live.table import Array, Rows, Table, whole_ms
from thermoledger.live.totals import ChannelTotals

# Each is a multiple of those before it, so an anchor outlasts a change of step.
STEPS_MS = (1000, 2000, 4000, 8000, 16_000, 48_000)
# An anchor takes milliseconds of reading. The step is the shortest that needs no more than this.
ANCHORS_PER_S = 4
RENEWED_WITHIN_STEPS = 40
YOUNGEST_RENEWED_MS = 2000
# A reading stamped further ahead than this does not wait in memory for its time to come.
MAX_AHEAD_MS = 300_000


@dataclass(frozen=True, slots=True)
class Arrivals:
    """A batch of readings, with devices as their places in the fleet."""

    channels: tuple[str, ...]
    devices: Rows
    time_ms: Array
    interval_s: Array
    values: Array

    def select(self, rows: Array) -> "Arrivals":
        columns = self.devices, self.time_ms, self.interval_s, self.values
        return Arrivals(self.channels, *(column[rows] for column in columns))


def step_ms_for(device_count: int) -> int:
    wanted_ms = 1000 * device_count / (ANCHORS_PER_S * RENEWED_WITHIN_STEPS)
    return next((step_ms for step_ms in STEPS_MS if step_ms >= wanted_ms), STEPS_MS[-1])


class Window:
    """Every total stands as of `at_ms`. Later readings wait for the next step.

    Any thread may append to `waiting`. All else is for one thread at a time.
    """

    def __init__(self, window_s: float, thresholds: Thresholds, at_s: float) -> None:
        self.window_ms = float(whole_ms(window_s))
        self.thresholds = thresholds
        self.at_ms = float(whole_ms(at_s))
        self.step_ms = STEPS_MS[0]
        self.waiting: deque[Arrivals] = deque()
        self.channels: dict[str, ChannelTotals] = {}
        # A row for every device, in the fleet's order.
        self.anchors = Table(
            {
                "at_ms": -np.inf,
                "step_ms": 1.0,
                "cut_ms": -np.inf,
                "until_ms": -np.inf,
                "first_ms": np.inf,  # of its first reading
                "wrong": True,  # it is missing, or the store has changed under it
                "grown": False,  # readings have come since
            }
        )

    def include(self, device_count: int) -> None:
        if device_count > len(self.anchors["device"]):
            self.anchors.rows_for(np.arange(device_count))
        self.step_ms = max(self.step_ms, step_ms_for(device_count))

    def advance(self, now_s: float) -> bool:
        """Move on to the last step that has come. False if there is none."""
        steps = (float(whole_ms(now_s)) - self.at_ms) // self.step_ms
        if steps < 1:
            return False
        self.at_ms += steps * self.step_ms
        by_channel: dict[str, list[tuple[Arrivals, int]]] = {}
        for arrivals in self._take_due():
            self.include(int(arrivals.devices.max()) + 1)
            self.anchors["grown"][arrivals.devices] = True
            np.minimum.at(self.anchors["first_ms"], arrivals.devices, arrivals.time_ms)
            for column, channel in enumerate(arrivals.channels):
                by_channel.setdefault(channel, []).append((arrivals, column))
        for channel, found in by_channel.items():
            if totals := self.totals_of(channel):
                unsure = totals.add(*_in_order(found), self.anchors["cut_ms"])
                self.anchors["wrong"][unsure] = True
        return True

    def plan(self) -> Plan:
        return Plan(self.at_ms, self.step_ms, self.window_ms)

    def install(self, device: int, anchor: Anchor, first_s: float, *, lasting: bool = True) -> None:
        """An anchor is not `lasting` if the store has later readings that will not arrive."""
        plan, anchors = anchor.plan, self.anchors
        for channel in anchor.channels:
            self.totals_of(channel)
        for channel, totals in self.channels.items():
            totals.install(device, anchor.channels.get(channel))
        anchors["at_ms"][device], anchors["step_ms"][device] = plan.at_ms, plan.step_ms
        anchors["cut_ms"][device] = plan.cut_ms
        anchors["until_ms"][device] = plan.at_ms + lasting * plan.steps * plan.step_ms
        anchors["first_ms"][device] = whole_ms(first_s)
        anchors["wrong"][device] = anchors["grown"][device] = False

    def distrust(self, devices: Iterable[int]) -> None:
        self.anchors["wrong"][list(devices)] = True

    def urgent(self) -> Rows:
        """The devices whose figures are unknown, wrong or late until they get a new anchor."""
        found = np.flatnonzero(self.anchors["wrong"] | (self.anchors["until_ms"] < self.at_ms))
        return found[self.anchors["until_ms"][found].argsort(kind="stable")]

    def routine(self) -> Rows:
        """One second's share of renewals, so that no anchor runs out and cycles stay recent."""
        anchors = self.anchors
        life_ms = RENEWED_WITHIN_STEPS * self.step_ms
        count = max(ANCHORS_PER_S, -(-1000 * len(anchors["device"]) // life_ms))
        age_ms = self.at_ms - anchors["at_ms"]
        ageing = anchors["until_ms"] - self.at_ms < life_ms / 2
        found = np.flatnonzero((age_ms >= YOUNGEST_RENEWED_MS) & (anchors["grown"] | ageing))
        return found[anchors["until_ms"][found].argsort(kind="stable")[:count]]

    def figures_at_ms(self) -> Array:
        """The time as of which each device's figures hold, or NaN while they are unknown.

        Once an anchor has run out, the window's start stands still and only its end moves.
        """
        until_ms = self.anchors["until_ms"]
        return np.where(until_ms > -np.inf, np.minimum(until_ms, self.at_ms), np.nan)

    def totals_of(self, channel: str) -> ChannelTotals | None:
        if channel not in self.channels and (accrual := Accrual.of(channel, self.thresholds)):
            self.channels[channel] = ChannelTotals(accrual)
        return self.channels.get(channel)

    def _take_due(self) -> list[Arrivals]:
        due = []
        for _ in range(len(self.waiting)):
            arrivals = self.waiting.popleft()
            later = arrivals.time_ms > self.at_ms
            if (soon := later & (arrivals.time_ms <= self.at_ms + MAX_AHEAD_MS)).any():
                self.waiting.append(arrivals if soon.all() else arrivals.select(soon))
            if not later.all():
                due.append(arrivals.select(~later) if later.any() else arrivals)
        return due


def _in_order(found: list[tuple[Arrivals, int]]) -> tuple[Rows, Array, Array, Array]:
    """One channel's devices, times, values and intervals, ordered by device and then by time."""
    devices = np.concatenate([arrivals.devices for arrivals, _ in found])
    time_ms = np.concatenate([arrivals.time_ms for arrivals, _ in found])
    values = np.concatenate([arrivals.values[:, column] for arrivals, column in found])
    interval_s = np.concatenate([arrivals.interval_s for arrivals, _ in found])
    # One key sorts far quicker than two. Times take 43 bits until the year 2248.
    order = (devices.astype(np.int64) << 43 | time_ms.astype(np.int64)).argsort(kind="stable")
    return devices[order], time_ms[order], values[order], interval_s[order]
