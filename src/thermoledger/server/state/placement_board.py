"""The fleet as placement sees it, kept fresh at a bounded cost."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from thermoledger.control.cooldown.planner import Cooldown, apply_shares
from thermoledger.control.figures import DeviceFigures
from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.control.placement.ranking import Ranked, assess
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.ledger.queries.placement_input import HeatReader

# An assessment is reused for this many times as long as it took, so a small fleet's is always new.
REUSE_FACTOR = 30.0
MAX_REUSE_S = 5.0


@dataclass(frozen=True, slots=True)
class Assessment:
    devices: dict[str, DeviceHeat]
    ranked: dict[str, Ranked]


class PlacementBoard:
    def __init__(
        self,
        all_figures: Callable[[float], Iterable[DeviceFigures]],
        settings: PlacementSettings,
    ) -> None:
        self.settings = settings
        self.cooldowns: list[Cooldown] = []
        self._all_figures = all_figures
        self._reader = HeatReader()
        self._lock = threading.Lock()
        self._assessment = Assessment({}, {})
        self._assessed_s = -math.inf
        self._reuse_s = 0.0

    def set_cooldowns(self, cooldowns: list[Cooldown]) -> None:
        with self._lock:
            if _windows(cooldowns) != _windows(self.cooldowns):
                self._assessed_s = -math.inf
            self.cooldowns = cooldowns

    def follow(self) -> None:
        """Call this every second or so: the trends must follow the readings while nobody asks."""
        self._renew(self._reuse_s)

    def current(self) -> Assessment:
        # With twice the patience of `follow`, a request to a large fleet does not have to wait.
        self._renew(2 * self._reuse_s)
        return self._assessment

    def _renew(self, max_age_s: float) -> None:
        if time.monotonic() - self._assessed_s < max_age_s:
            return
        with self._lock:
            if time.monotonic() - self._assessed_s >= max_age_s:
                started_s = time.thread_time()
                self._assessment = self._assess(time.time())
                self._reuse_s = min(MAX_REUSE_S, REUSE_FACTOR * (time.thread_time() - started_s))
                self._assessed_s = time.monotonic()

    def _assess(self, now_s: float) -> Assessment:
        devices = {
            figures.device.id: self._reader.read(figures)
            for figures in self._all_figures(now_s)
            if figures.device.kind == "gpu"
        }
        apply_shares(self.cooldowns, devices, now_s)
        ranked = assess(list(devices.values()), self.settings)
        return Assessment(devices, dict(zip(devices, ranked, strict=True)))


def _windows(cooldowns: list[Cooldown]) -> set[tuple[str, float]]:
    return {(each.device_id, each.ends_s) for each in cooldowns}
