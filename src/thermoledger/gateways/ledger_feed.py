"""The heat of some backends, renewed from the ledger on a thread. Reading it never waits."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence

from thermoledger.model.backend_heat import BackendHeat
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.heat_cost import ask_heat
from thermoledger.net.urls import checked_url

log = logging.getLogger(__name__)

POLL_S = 1.0
TIMEOUT_S = 3.0
STALE_AFTER_S = 10.0
UNKNOWN = BackendHeat(reason="its heat is unknown")


class LedgerFeed:
    def __init__(self, ledger_url: str, backends: Mapping[str, Sequence[str]]) -> None:
        checked_url(ledger_url)
        self._ledger_url, self._backends = ledger_url, backends
        self._heard: dict[str, tuple[float, BackendHeat]] = {}
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_failing = False

    def start(self) -> None:
        """Call it before each use: a thread does not survive the fork of a server's workers."""
        with self._lock:
            if not (self._closed.is_set() or (self._thread and self._thread.is_alive())):
                self._thread = threading.Thread(target=self._poll, name="heat", daemon=True)
                self._thread.start()

    def close(self) -> None:
        self._closed.set()

    def heat_of(self, backend: str) -> BackendHeat:
        until_s, heat = self._heard.get(backend, (0.0, UNKNOWN))
        return heat if time.monotonic() < until_s else UNKNOWN

    def _poll(self) -> None:
        while not self._closed.is_set():
            try:
                for backend, names in self._backends.items():
                    self._ask(backend, names)
            except ThermoledgerError as error:
                if not self._is_failing:
                    log.warning("Routing goes on without thermoledger: %s", error)
                self._is_failing = True
            else:
                self._is_failing = False
            self._closed.wait(POLL_S)

    def _ask(self, backend: str, names: Sequence[str]) -> None:
        heat = ask_heat(self._ledger_url, names, TIMEOUT_S)
        _, before = self._heard.get(backend, (0.0, None))
        if not heat.device_ids and (before is None or before.device_ids):
            log.warning("thermoledger knows no GPU of %s", backend)
        self._heard[backend] = time.monotonic() + STALE_AFTER_S, heat
