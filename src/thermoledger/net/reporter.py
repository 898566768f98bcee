"""Posts events to a ledger from a background thread, at best effort and in bounded memory."""

import dataclasses
import json
import logging
import threading
from collections import deque

from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.events import MAX_EVENTS_PER_POST, Event
from thermoledger.net.listen import write_token
from thermoledger.net.urls import checked_url, without_login

EVENTS_PATH = "/api/v1/events"
RETRIED_CLIENT_ERRORS = (408, 429)

log = logging.getLogger(__name__)


class Reporter:
    """While the ledger is unreachable, the newest `backlog` events wait for it."""

    def __init__(
        self,
        ledger_url: str,
        *,
        token: str | None = None,
        backlog: int = MAX_EVENTS_PER_POST,
        retry_s: float = 5.0,
    ) -> None:
        try:
            self._host = checked_url(ledger_url).hostname
        except ThermoledgerError:
            raise ThermoledgerError(
                "the ledger's address must look like http://HOST:9470"
            ) from None
        self._url = without_login(ledger_url).rstrip("/") + EVENTS_PATH
        self._token = token or write_token()
        self._retry_s = retry_s
        self._waiting: deque[Event] = deque(maxlen=backlog)
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._failing = False

    def send(self, event: Event) -> None:
        """Returns at once and never raises. Safe from any thread, or from an event loop."""
        with self._lock:
            self._waiting.append(event)
            # Started late, because engines fork their workers and a thread does not survive that.
            if not (self._closed.is_set() or (self._thread and self._thread.is_alive())):
                self._start_thread()
        self._wake.set()

    def close(self, timeout_s: float = 2.0) -> None:
        """Try once more to deliver what waits."""
        self._closed.set()
        self._wake.set()
        if self._thread:
            self._thread.join(timeout_s)

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._deliver, name="reporter", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            self._note_failure(str(error))
        else:
            self._thread = thread

    def _deliver(self) -> None:
        while True:
            self._wake.wait()
            self._wake.clear()
            closing = self._closed.is_set()
            batch = self._take()
            if batch and not self._post(batch):
                self._put_back(batch)
                if closing:
                    return
                self._closed.wait(self._retry_s)
            if self._waiting:
                self._wake.set()
            elif self._closed.is_set():
                return

    def _take(self) -> list[Event]:
        with self._lock:
            count = min(len(self._waiting), MAX_EVENTS_PER_POST)
            return [self._waiting.popleft() for _ in range(count)]

    def _put_back(self, batch: list[Event]) -> None:
        with self._lock:
            self._waiting = deque([*batch, *self._waiting], self._waiting.maxlen)

    def _post(self, batch: list[Event]) -> bool:
        """Returns whether the batch is done with: delivered, or refused for good."""
        from thermoledger.net import http  # Not at the top: the gate must import quickly.

        try:
            body = json.dumps([dataclasses.asdict(event) for event in batch], default=float)
            http.request(
                self._url,
                method="POST",
                body=body.encode(),
                headers={"Content-Type": "application/json"},
                access=http.Access(token=self._token),
            )
        except (TypeError, ValueError) as error:
            self._note_failure(f"an event cannot be written as JSON ({type(error).__name__})")
        except http.HttpError as error:
            self._note_failure(error.cause)
            status = error.status
            return status is not None and status < 500 and status not in RETRIED_CLIENT_ERRORS
        else:
            self._failing = False
        return True

    def _note_failure(self, cause: str) -> None:
        if not self._failing:
            log.warning("Events do not reach the ledger on %s: %s", self._host, cause)
        self._failing = True
