"""Takes live readings into the ledger: journalled within seconds, folded within minutes."""

import logging
import threading
from collections.abc import Callable, Iterable

from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.pending import Pending
from thermoledger.ledger.recording.source_arbitration import Sifter
from thermoledger.model.readings import Reading
from thermoledger.store import journal
from thermoledger.store.database import Database, StoreError
from thermoledger.store.journal import Entry

log = logging.getLogger(__name__)

# Asked before each device is folded, with the number of devices. It may pause; False stops.
Pacer = Callable[[int], bool]

LOCAL_WRITER = "local"
# 16 bytes each. This bounds memory while the store cannot be written.
MAX_PENDING_VALUES = 20_000_000
MAX_DEVICES = 200_000
_BATCHES_PER_DRAIN = 300


def _at_once(_: int) -> bool:
    return True


class Recorder:
    def __init__(
        self, ledger: Ledger, writer: str = LOCAL_WRITER, spool: Database | None = None
    ) -> None:
        """The spool takes the journal's place while the ledger's database is away."""
        self.writer = writer
        self.latest: dict[str, Reading] = {}  # by device id, with all of its sources' channels
        self.dropped_readings = 0
        self.store_problem: str | None = None
        self._ledger = ledger
        self._spool = spool
        self._sifter = Sifter()
        self._lock = threading.Lock()
        self._unflushed: list[Entry] = []
        self._overflowed = 0  # of those, how many found no room in memory
        self._failed_flushes = 0
        ledger.load_journal(writer)

    def record(self, source: str, readings: Iterable[Reading], interval_s: float) -> None:
        """Quick, and never touches the store."""
        entries = []
        with self._lock:
            for reading in readings:
                if len(self.latest) >= MAX_DEVICES and reading.device.id not in self.latest:
                    self.dropped_readings += 1
                    continue
                usual_s = max(interval_s, reading.resolution_s or 0.0)
                present, kept = self._sifter.sift(source, reading, usual_s)
                self.latest[reading.device.id] = present
                if kept:
                    entries.append(Entry(present.device, reading.time_s, kept, usual_s))
            self._unflushed += entries
            if self._ledger.pending.value_count < MAX_PENDING_VALUES:
                self._ledger.pending.add(entries)
            else:
                self._overflowed += len(entries)

    def flush(self) -> None:
        """Make what was recorded durable."""
        with self._lock:
            entries, self._unflushed = self._unflushed, []
            overflowed, self._overflowed = self._overflowed, 0
        if not entries:
            return
        # Trying a database that is known to be away would only delay the spool.
        if not (self._spool and (self.store_problem or overflowed)):
            try:
                _append(self._ledger.database, self.writer, entries)
            except StoreError as error:
                self._fail(error)
            else:
                self.dropped_readings += overflowed
                return
        try:
            if self._spool:
                _append(self._spool, LOCAL_WRITER, entries)
                return
        except StoreError as error:
            self._fail(error)
        self.dropped_readings += overflowed

    def fold(self, pacer: Pacer = _at_once) -> None:
        """Fold in the readings that wait in memory, and trim the journal."""
        database, failures = self._ledger.database, self._failed_flushes
        try:
            with database.reading() as connection:
                position = journal.positions(connection).get(self.writer, 0)
            if self._spool:
                self._recover()
            if not self._fold_all(self._ledger.pending, pacer):
                return
            with database.writing() as connection:
                journal.discard(connection, self.writer, position)
        except StoreError as error:
            self._fail(error)
        else:
            # Readings whose flush failed meanwhile are in memory alone, and need another fold.
            if failures == self._failed_flushes:
                self._recover()

    def drain_spool(self, pacer: Pacer = _at_once) -> None:
        if self._spool and not self.store_problem:
            self._drain(self._spool, LOCAL_WRITER, pacer)

    def adopt_journals(self, alive: Iterable[str], pacer: Pacer = _at_once) -> None:
        """Fold in what any other writer left in the journal, unless it is one of these."""
        with self._ledger.database.reading() as connection:
            writers = journal.positions(connection).keys() - {self.writer, *alive}
        for writer in sorted(writers):
            self._drain(self._ledger.database, writer, pacer)

    def _drain(self, database: Database, writer: str, pacer: Pacer) -> None:
        while True:
            pending, position = Pending(), 0
            with database.reading() as connection:
                for position, entries in journal.batches(connection, writer, 0, _BATCHES_PER_DRAIN):  # noqa: B007
                    pending.add(entries)
            if not position or not self._fold_all(pending, pacer):
                return
            with database.writing() as connection:
                journal.discard(connection, writer, position)

    def _fold_all(self, pending: Pending, pacer: Pacer) -> bool:
        device_ids = [known.device.id for known in pending.devices()]
        for device_id in device_ids:
            if not pacer(len(device_ids)):
                return False
            if series := pending.series(device_id):
                self._ledger.add(series)
                pending.discard(series)
        return True

    def _fail(self, error: StoreError) -> None:
        if not self.store_problem:
            where = "the spool" if self._spool else "memory"
            log.error("cannot write the ledger, so readings wait in %s: %s", where, error)
        self._failed_flushes += 1
        self.store_problem = str(error)

    def _recover(self) -> None:
        if self.store_problem:
            log.info("the ledger can be written again")
        self.store_problem = None


def _append(database: Database, writer: str, entries: list[Entry]) -> None:
    with database.writing() as connection:
        journal.append(connection, writer, entries)
