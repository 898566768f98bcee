"""The fleet as placement sees it: the live columns, their trends, and the cooldowns in force."""

import threading
import time

from thermoledger.control.cooldown.planner import Cooldown, apply_shares
from thermoledger.control.placement.heat import HeatColumns
from thermoledger.control.placement.ranking import Assessment
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.control.placement.tracker import HeatTracker
from thermoledger.server.state.fleet import Fleet


class PlacementBoard:
    def __init__(self, fleet: Fleet, settings: PlacementSettings) -> None:
        self.settings = settings
        self.cooldowns: list[Cooldown] = []
        self._fleet = fleet
        self._tracker = HeatTracker()
        self._lock = threading.Lock()

    def heat(self) -> HeatColumns:
        """Call this every second or so: the trends must follow the readings while nobody asks."""
        with self._lock:
            now_s = time.time()
            heat = self._tracker.follow(self._fleet.columns(now_s), self._fleet.diagnosis)
        apply_shares(self.cooldowns, heat, now_s)
        return heat

    def assessment(self) -> Assessment:
        return Assessment(self.heat(), self.settings)
