"""The fleet as placement sees it: the live columns, their trends, and the cooldowns in force."""

import threading
import time

from thermoledger.control.cooldown.planner import Cooldown, apply_shares
from thermoledger.control.placement.heat import HeatColumns
from thermoledger.control.placement.ranking import Assessment
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.control.placement.tracker import HeatTracker
from thermoledger.model.devices import Device
from thermoledger.model.names import Names
from thermoledger.server.state.fleet import Fleet

_NAMES_KEPT_S = 5.0


class PlacementBoard:
    def __init__(self, fleet: Fleet, settings: PlacementSettings) -> None:
        self.settings = settings
        self.cooldowns: list[Cooldown] = []
        self._fleet = fleet
        self._tracker = HeatTracker()
        self._lock = threading.Lock()
        self._named: tuple[object, float, Names] = None, 0.0, Names(())

    def heat(self) -> HeatColumns:
        """Call this every second or so: the trends must follow the readings while nobody asks."""
        with self._lock:
            now_s = time.time()
            heat = self._tracker.follow(self._fleet.columns(now_s), self._fleet.diagnosis)
        apply_shares(self.cooldowns, heat, now_s)
        return heat

    def assessment(self) -> Assessment:
        return Assessment(self.heat(), self.settings)

    def names(self, heat: HeatColumns) -> Names:
        """The lookup of these rows' GPUs. Routers ask every second, so it is kept for a while."""
        rows, (of_rows, until_s, names) = heat.names, self._named
        if of_rows is not rows or time.monotonic() > until_s:
            names = Names(
                Device(rows.ids[row], host=rows.hosts[row], index=rows.indexes[row])
                for row in heat.age_s.argsort(kind="stable").tolist()
            )
            self._named = rows, time.monotonic() + _NAMES_KEPT_S, names
        return names
