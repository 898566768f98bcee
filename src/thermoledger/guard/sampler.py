"""Reads every source at the same moment, each on its own thread, and waits only briefly.

The server's poller lets each source keep its own time. A control loop cannot: a reading that
waited for the next turn would cost a whole poll.
"""

import logging
import queue
import threading
import time
from collections.abc import Sequence

from thermoledger.control.guard.ladder import READINGS_TO_CONFIRM
from thermoledger.control.guard.sensors import Sample
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading
from thermoledger.sources.base import Source
from thermoledger.sources.polling.poller import LOCAL_DEADLINE_S, OTHER_DEADLINE_S, STOP_WAIT_S

# A source is given this many times the length of its last read before it counts as lost.
SLOW_READS = 3
FIRST_LOCAL_READ_S = 5.0  # A driver that was not in use takes seconds to start.

log = logging.getLogger(__name__)


class Sampler:
    def __init__(self, sources: Sequence[Source], blind_after_s: float) -> None:
        self._readers = [_Reader(source, blind_after_s) for source in sources]
        for reader in self._readers:
            reader.start()

    def poll(self, wait_s: float) -> list[Sample]:
        """What has come in since the last poll. A late answer is kept for the next one."""
        deadline_s = time.monotonic() + wait_s
        asked = [reader for reader in self._readers if reader.ask()]
        for reader in asked:
            reader.idle.wait(max(0.0, deadline_s - time.monotonic()))
        return [sample for reader in self._readers for sample in reader.take()]

    def silent(self) -> list[str]:
        """The sources that have had their chance, and have never given a reading."""
        return [reader.source.name for reader in self._readers if reader.is_silent()]

    def all_answered(self) -> bool:
        return all(reader.has_answered for reader in self._readers)

    def close(self) -> None:
        for reader in self._readers:
            reader.requests.put(False)
        for reader in self._readers:
            if reader.idle.is_set():
                reader.join(STOP_WAIT_S)


class _Reader(threading.Thread):
    def __init__(self, source: Source, blind_after_s: float) -> None:
        super().__init__(name=f"source {source.name}", daemon=True)
        self.source = source
        self.requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.idle = threading.Event()
        self.idle.set()
        self.has_answered = False
        self._blind_after_s = blind_after_s
        self._answers: queue.SimpleQueue[list[Sample]] = queue.SimpleQueue()
        self._logged: set[str] = set()
        self._created_s = time.monotonic()
        self._asked = self._reads = 0

    def is_silent(self) -> bool:
        if self.has_answered:
            return False
        waited_s = time.monotonic() - self._created_s
        if self._reads == 0:
            deadline_s = FIRST_LOCAL_READ_S if self.source.local else OTHER_DEADLINE_S
            return waited_s >= max(deadline_s, self._blind_after_s)
        return waited_s >= self._blind_after_s and self._asked >= READINGS_TO_CONFIRM

    def ask(self) -> bool:
        """A source that is still busy is not asked again, so stuck calls never pile up."""
        if not self.idle.is_set():
            return False
        self._asked += 1
        self.idle.clear()
        self.requests.put(True)
        return True

    def take(self) -> list[Sample]:
        samples: list[Sample] = []
        while not self._answers.empty():
            samples = self._answers.get() or samples
        return samples

    def run(self) -> None:
        try:
            while self.requests.get():
                self._answers.put(self._read())
                self.idle.set()
        finally:
            self.source.close()

    def _read(self) -> list[Sample]:
        started_s = time.monotonic()
        readings: list[Reading] = []
        try:
            readings = self.source.read(time.time())
            troubles = {str(problem) for problem in self.source.problems}
        except ThermoledgerError as error:
            troubles = {str(error)}
        except Exception as error:  # A bug in a source makes the guard blind, not dead.
            troubles = {f"{type(error).__name__}: {error}"}
        now_s = time.monotonic()
        deadline_s = LOCAL_DEADLINE_S if self.source.local else OTHER_DEADLINE_S
        if self._reads and now_s - started_s > deadline_s:
            readings, troubles = [], {"it answered too late for its values to be trusted"}
        # By their number, since a message that holds an age would differ at every poll.
        if len(troubles) != len(self._logged):
            for trouble in sorted(troubles - self._logged):
                log.warning("%s: %s", self.source.name, trouble)
        self._logged = troubles
        self.has_answered |= bool(readings)
        self._reads += 1
        patience_s = max(self._blind_after_s, SLOW_READS * (now_s - started_s))
        return [Sample(reading, now_s, patience_s) for reading in readings]
