"""The heat of some backends, renewed from the ledger on a thread. Reading it never waits."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from thermoledger.control.cluster.balancer_weights import COST_PATH, BackendHeat
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net import http
from thermoledger.net.listen import any_token
from thermoledger.net.urls import checked_url

log = logging.getLogger(__name__)

POLL_S = 1.0
TIMEOUT_S = 3.0
STALE_AFTER_S = 10.0
UNKNOWN = BackendHeat(reason="its heat is unknown")


class LedgerFeed:
    def __init__(self, ledger_url: str, backends: Mapping[str, Sequence[str]]) -> None:
        checked_url(ledger_url)
        self._urls = {
            backend: f"{ledger_url.rstrip('/')}{COST_PATH}?{urlencode({'id': names}, doseq=True)}"
            for backend, names in backends.items()
        }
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
                for backend, url in self._urls.items():
                    self._ask(backend, url)
            except ThermoledgerError as error:
                if not self._is_failing:
                    log.warning("Routing goes on without thermoledger: %s", error)
                self._is_failing = True
            else:
                self._is_failing = False
            self._closed.wait(POLL_S)

    def _ask(self, backend: str, url: str) -> None:
        answer = http.get_json(url, access=http.Access(token=any_token()), timeout_s=TIMEOUT_S)
        try:
            heat = _heat(answer)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise http.HttpError("malformed", url, "the answer is not a ledger's") from None
        _, before = self._heard.get(backend, (0.0, None))
        if not heat.device_ids and (before is None or before.device_ids):
            log.warning("thermoledger knows no GPU of %s", backend)
        self._heard[backend] = time.monotonic() + STALE_AFTER_S, heat


def _heat(answer: dict[str, Any]) -> BackendHeat:
    heat = BackendHeat(
        reason=str(answer["reason"]),
        weight=float(answer["weight"]),
        share=float(answer["share"]),
        at_limit=bool(answer["at_limit"]),
        device_ids=tuple(map(str, answer["device_ids"])),
    )
    if not (0 <= heat.weight <= 1 and 0 <= heat.share <= 1):
        raise ValueError
    return heat
