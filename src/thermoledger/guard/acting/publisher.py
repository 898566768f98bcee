"""Keeps the published zone in step with the guard, from a thread of its own."""

import logging
import threading
from pathlib import Path

from thermoledger.guard.acting.restore import open_zone
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state.journal import Zone
from thermoledger.guard.state.locks import sysfs_roots
from thermoledger.model.errors import ThermoledgerError

CLOSE_WAIT_S = 5.0

log = logging.getLogger(__name__)


def zone_of(settings: GuardSettings) -> Zone | None:
    if not settings.publish_zone:
        return None
    real_zones = tuple(str(root / "class/thermal") for root in sysfs_roots(settings.sources))
    return Zone(str(Path(settings.publish_zone).expanduser().absolute()), real_zones)


class Publisher:
    def __init__(self, zone: Zone) -> None:
        self._zone = open_zone(zone)
        self._zone.create()
        self._zone.withdraw()
        self._value_c: float | None = None
        self._closed = False
        self._failing = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="zone", daemon=True)
        self._thread.start()

    def show(self, value_c: float | None) -> None:
        """None hands the engine back to the machine's own zones."""
        if value_c != self._value_c or self._failing:
            self._value_c = value_c
            self._wake.set()

    def renew(self) -> None:
        """Publishes again, after another process has withdrawn the zone."""
        self._failing = True

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join(CLOSE_WAIT_S)

    def _follow(self) -> None:
        closed = False
        while not closed:
            self._wake.wait()
            self._wake.clear()
            closed, value_c = self._closed, self._value_c
            try:
                if self._failing:
                    self._zone.create()
                if closed or value_c is None:
                    self._zone.withdraw()
                else:
                    self._zone.publish(value_c)
                self._failing = False
            except (OSError, ThermoledgerError) as error:
                if not self._failing:
                    log.error("The zone cannot be published: %s", error)
                self._failing = True
