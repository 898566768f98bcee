"""Reads each source on a thread of its own, so that a hung one stalls no other.

A call stuck in a driver cannot be cancelled. Its thread is left waiting, no second one is
started, and the source shows as hung until the call returns.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self

from thermoledger.model.channels import LOST
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading
from thermoledger.sources.base import Source, SourceError
from thermoledger.sources.status import SourceStatus, StatusTracker

LOCAL_DEADLINE_S = 3.0
OTHER_DEADLINE_S = 30.0
STOP_WAIT_S = 1.0

log = logging.getLogger(__name__)

OnReadings = Callable[[Source, list[Reading]], None]


class Poller:
    """Calls `on_readings` on the source's thread after each good read.

    A source that fails is logged once, unless `quiet`, and is asked less and less often.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        on_readings: OnReadings,
        *,
        interval_s: float,
        local_interval_s: float | None = None,
        deadline_s: float | None = None,
        quiet: bool = False,
    ) -> None:
        self._stopping = threading.Event()
        self._readers = [
            _Reader(
                source,
                on_readings,
                StatusTracker(source.name, quiet=quiet),
                self._stopping,
                interval_s=(local_interval_s or interval_s) if source.local else interval_s,
                deadline_s=deadline_s or (LOCAL_DEADLINE_S if source.local else OTHER_DEADLINE_S),
            )
            for source in sources
        ]

    def start(self) -> None:
        for reader in self._readers:
            reader.start()

    def stop(self) -> None:
        """Each thread closes its own source; a hung one is not waited for."""
        self._stopping.set()
        deadline_s = time.monotonic() + STOP_WAIT_S
        for reader in self._readers:
            if reader.is_alive():
                reader.join(max(0.0, deadline_s - time.monotonic()))

    def wait_for_first_reads(self, timeout_s: float) -> bool:
        """Whether every source has answered or failed once."""
        deadline_s = time.monotonic() + timeout_s
        return all(
            reader.tried.wait(max(0.0, deadline_s - time.monotonic())) for reader in self._readers
        )

    def statuses(self) -> list[SourceStatus]:
        return [reader.status() for reader in self._readers]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class _Reader(threading.Thread):
    def __init__(
        self,
        source: Source,
        on_readings: OnReadings,
        tracker: StatusTracker,
        stopping: threading.Event,
        *,
        interval_s: float,
        deadline_s: float,
    ) -> None:
        super().__init__(name=f"source {source.name}", daemon=True)
        self.tried = threading.Event()
        self._source = source
        self._on_readings = on_readings
        self._stopping = stopping
        self._interval_s = interval_s
        self._deadline_s = deadline_s
        self._tracker = tracker
        self._reading_since_s: float | None = None
        self._lock = threading.Lock()
        self._callback_failing = False

    def status(self) -> SourceStatus:
        """Also notices a read that is stuck, since its own thread cannot."""
        with self._lock:
            since_s, now_s = self._reading_since_s, time.monotonic()
            if since_s is not None and now_s - since_s > self._deadline_s:
                reason = f"{self._source.name} has not answered for {now_s - since_s:.0f} s"
                fix = "Look for driver errors in the kernel log" if self._source.local else None
                self._tracker.failed(SourceError("hung", reason, fix))
            return self._tracker.status(now_s)

    def _watch(self) -> None:
        while not self._stopping.wait(self._deadline_s):
            self.status()

    def run(self) -> None:
        if self._source.local:  # The others have time-outs of their own.
            threading.Thread(target=self._watch, name="source watchdog", daemon=True).start()
        due_s = time.monotonic()
        try:
            while not self._stopping.wait(max(0.0, due_s - time.monotonic())):
                succeeded = self._poll()
                self.tried.set()
                if succeeded:
                    # Turns that a slow read missed are skipped, not made up in a burst.
                    due_s = max(due_s + self._interval_s, time.monotonic())
                else:
                    due_s = time.monotonic() + self._tracker.retry_s(self._interval_s)
        finally:
            self._source.close()

    def _poll(self) -> bool:
        readings = None
        self._reading_since_s = time.monotonic()
        try:
            readings = self._read()
            with self._lock:
                self._reading_since_s = None
                self._tracker.succeeded(time.monotonic(), self._source.problems)
        except SourceError as error:
            with self._lock:
                self._reading_since_s = None
                self._tracker.failed(error)
        try:
            if told := [*(readings or ()), *self._losses()]:
                self._on_readings(self._source, told)
            self._callback_failing = False
        except Exception:
            if not self._callback_failing:
                log.exception("readings from %s could not be handled", self._source.name)
            self._callback_failing = True
        return readings is not None

    def _losses(self) -> list[Reading]:
        """That a GPU has fallen off the bus is a reading too, even if no other came."""
        lost = (problem.fallen_off_bus for problem in self._source.problems)
        return [Reading(device, time.time(), {LOST: 1.0}) for device in lost if device]

    def _read(self) -> list[Reading]:
        started_s = time.monotonic()
        try:
            readings = self._source.read(time.time())
        except SourceError:
            raise
        except ThermoledgerError as error:
            raise SourceError("failed", str(error)) from None
        except Exception as error:  # A bug in one source must not end its thread.
            raise SourceError("failed", f"{type(error).__name__}: {error}") from None
        took_s = time.monotonic() - started_s
        if took_s > self._deadline_s:
            # These values are of some unknown moment during the wait.
            raise SourceError("hung", f"{self._source.name} took {took_s:.0f} s to answer")
        return readings
