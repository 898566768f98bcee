"""Calls a URL at intervals, so that a service elsewhere can notice when the calls stop."""

import logging
import queue
import threading
from urllib.parse import urlsplit

log = logging.getLogger(__name__)

RETRY_S = 10.0
TIMEOUT_S = 10.0


class Heartbeat:
    """It calls only when `beat` is called, so a stuck loop is as silent as a dead machine."""

    def __init__(self, url: str, period_s: float) -> None:
        self._url = url
        self._period_s = period_s
        self._next_s = 0.0
        self._is_calling = False
        self._is_failing = False
        self._calls: queue.SimpleQueue[float | None] = queue.SimpleQueue()
        threading.Thread(target=self._call_when_asked, name="heartbeat", daemon=True).start()

    def beat(self, monotonic_s: float) -> None:
        """Never waits."""
        if monotonic_s >= self._next_s and not self._is_calling:
            self._is_calling = True
            self._calls.put(monotonic_s)

    def close(self) -> None:
        self._calls.put(None)

    def _call_when_asked(self) -> None:
        from thermoledger.net import http  # It loads TLS, which most guards never need.

        host = urlsplit(self._url).hostname  # The path is usually the secret.
        while (asked_s := self._calls.get()) is not None:
            try:
                http.request(self._url, timeout_s=TIMEOUT_S)
            except http.HttpError as error:
                if not self._is_failing:
                    cause = f"answered {error.status}" if error.kind == "status" else error.cause
                    log.warning("The heartbeat does not reach %s: %s", host, cause)
                self._is_failing, self._next_s = True, asked_s + min(self._period_s, RETRY_S)
            else:
                if self._is_failing:
                    log.info("The heartbeat reaches %s again", host)
                self._is_failing, self._next_s = False, asked_s + self._period_s
            self._is_calling = False
