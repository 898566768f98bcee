"""Takes live readings into the ledger: journalled within seconds, folded within minutes."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile

from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.pending import Pending
from thermoledger.ledger.recording.source_arbitration import SourceArbiter
from thermoledger.model.batches import Batch
from thermoledger.model.readings import Reading
from thermoledger.store import devices, journal, revisions
from thermoledger.store.batching import BatchBuilder
from thermoledger.store.database import Connection, Database, StoreError

log = logging.getLogger(__name__)

# Asked before each device is folded, with the number of devices. It may pause; False stops.
Pacer = Callable[[int], bool]
Listener = Callable[[list[Batch]], None]

LOCAL_WRITER = "local"
# About 7 bytes each. Past this, readings wait in the journal alone until they are folded.
MAX_PENDING_VALUES = 50_000_000
MAX_DEVICES = 200_000
_VALUES_PER_DRAIN = 10_000_000
_DEVICES_PER_COMMIT = 16
_LOSS_IS_NEWS_FOR_S = 300.0


def _at_once(_: int) -> bool:
    return True


class Recorder:
    def __init__(
        self, ledger: Ledger, writer: str = LOCAL_WRITER, spool: Database | None = None
    ) -> None:
        """The spool takes the journal's place while the ledger's database is away."""
        self.writer = writer
        # Called one at a time, with each device's readings in the order in which they were taken.
        self.listeners: list[Listener] = []
        self.positions: dict[str, int] = {}  # by writer, how far listeners have seen the journal
        self.dropped_readings = 0
        self.unsaved_readings = 0  # at most this many are in memory alone, as a write failed
        self.store_problem: str | None = None
        self.is_full = False  # memory takes no more readings until the next fold
        self._ledger = ledger
        self._spool = spool
        self._arbiter = SourceArbiter()
        # A thread that holds one of these may take only those below it.
        self._flushing = threading.RLock()
        self._hearing = threading.Lock()
        self._telling = threading.RLock()
        self._arriving = threading.Lock()
        self._arrived = BatchBuilder()
        self._unflushed: list[Batch] = []
        self._overflowed = 0  # readings among those that found no room in memory
        self._journal_has_more = True  # than memory has, of this writer's readings
        # By other writer: each row's position, and the pending mark that it reached.
        self._heard: dict[str, deque[tuple[int, int]]] = defaultdict(deque)
        self._failed_flushes = 0
        self._clock_is_behind = self._clock_was_behind = False  # now, and since the last fold
        self._last_loss: tuple[float, str] | None = None

    @property
    def problem(self) -> str | None:
        """Why readings are being lost or held up, if they are."""
        if self._last_loss and time.monotonic() - self._last_loss[0] < _LOSS_IS_NEWS_FOR_S:
            return f"Readings were dropped: {self._last_loss[1]}."
        if self.is_full:
            return "Readings arrive faster than they are folded, and wait on disk."
        return None

    def record(self, source: str, readings: Iterable[Reading], interval_s: float) -> None:
        """Quick, and never touches the store."""
        arbiter = self._arbiter
        with self._arriving:
            for reading in readings:
                if arbiter.device_count >= MAX_DEVICES and not arbiter.sources_of(
                    reading.device.id
                ):
                    self._lose(1, f"a server takes {MAX_DEVICES:,} devices at most")
                    continue
                usual_s = max(interval_s, reading.resolution_s or 0.0)
                device, kept = arbiter.sift(source, reading, usual_s)
                if kept:
                    self._arrived.add(device, reading.time_s, kept, usual_s)

    def devices_of(self, source: str) -> set[str]:
        """The devices that a source has read, less those that another has since taken over."""
        with self._arriving:
            return self._arbiter.devices_of(source)

    def sources_of(self, device_id: str) -> set[str]:
        with self._arriving:
            return self._arbiter.sources_of(device_id)

    def disagreements(self) -> list[str]:
        with self._arriving:
            return self._arbiter.disagreements()

    def note_clock(self, *, is_behind: bool) -> None:
        """While the clock is behind the ledger, what a fold leaves out counts as dropped."""
        self._clock_is_behind = is_behind
        self._clock_was_behind |= is_behind

    def seal(self) -> None:
        """Hand what has arrived to `ledger.pending` and the listeners. Never touches the store."""
        with self._telling:
            with self._arriving:
                arrived, self._arrived = self._arrived, BatchBuilder()
            if batches := arrived.batches():
                self._unflushed += batches
                if not self._keep(self.writer, batches):
                    self._overflowed += sum(len(batch.devices) for batch in batches)
                self._tell(batches)

    def flush(self) -> None:
        """Make what was recorded durable."""
        with self._flushing:
            try:
                self.seal()
            finally:
                with self._telling:
                    batches, self._unflushed = self._unflushed, []
                    overflowed, self._overflowed = self._overflowed, 0
                if batches and not self._write(batches):
                    self.unsaved_readings += sum(len(each.devices) for each in batches) - overflowed
                    if overflowed:
                        self._lose(overflowed, "the ledger cannot be written and memory is full")

    def replay(self, told: Mapping[str, int] | None = None) -> None:
        """Take in every writer's journal. Call it once, before recording.

        Listeners are not given the rows up to the positions in `told`.
        """
        self._journal_has_more = False
        try:
            with self._hearing, self._ledger.database.reading() as connection:
                self.positions = journal.trimmed(connection) | self.positions
                self._follow(connection, journal.positions(connection), told or {})
        except BaseException:
            self._journal_has_more = True
            raise

    def hear(self) -> None:
        """Take in other writers' new rows, and let go of those that they have folded."""
        with self._hearing, self._ledger.database.reading() as connection:
            for writer, position in journal.trimmed(connection).items():
                if writer != self.writer:
                    self._let_go(connection, writer, position)
            others = journal.positions(connection)
            others.pop(self.writer, None)
            self._follow(connection, others, {})

    def fold(self, pacer: Pacer = _at_once, before_trim: Callable[[], None] | None = None) -> None:
        """Fold in this writer's readings, and trim its journal."""
        self.flush()
        database, failures = self._ledger.database, self._failed_flushes
        position, unsaved = self.positions.get(self.writer, 0), self.unsaved_readings
        try:
            if self._spool:
                with database.reading():
                    self._recover()
            if not self._fold_all(self._ledger.pending, self.writer, pacer):
                return
            self._clock_was_behind = self._clock_is_behind
            with self._flushing:
                self.unsaved_readings -= unsaved
            if self._journal_has_more and not self._catch_up(pacer, before_trim):
                return
            self._trim(database, self.writer, position, before_trim)
        except StoreError as error:
            self._fail(error)
        else:
            # Readings whose flush failed meanwhile are in memory alone, and need another fold.
            if failures == self._failed_flushes:
                self._recover()

    def drain_spool(self, pacer: Pacer = _at_once) -> None:
        if self._spool and not self.store_problem:
            with self._spool.reading() as connection:
                position = journal.positions(connection).get(LOCAL_WRITER, 0)
            self._drain(self._spool, LOCAL_WRITER, position, pacer)

    def adopt_journals(self, alive: Iterable[str], pacer: Pacer = _at_once) -> None:
        """Fold in what any other writer left in the journal, unless it is one of these."""
        with self._ledger.database.reading() as connection:
            positions = journal.positions(connection)
        for writer in sorted(positions.keys() - {self.writer, *alive}):
            self.hear()
            self._drain(self._ledger.database, writer, positions[writer], pacer)
            self.hear()

    def _keep(self, writer: str, batches: list[Batch]) -> bool:
        """Put them in memory, if there is room."""
        pending, own = self._ledger.pending, writer == self.writer
        # Once some are left out, so are all until the next fold, which then meets them in order.
        if pending.value_count < MAX_PENDING_VALUES and not (own and self.is_full):
            pending.add(writer, batches)
            return True
        if own:
            self.is_full = self._journal_has_more = True
        return False

    def _tell(self, batches: list[Batch]) -> None:
        for listener in self.listeners if batches else ():
            listener(batches)

    def _write(self, batches: list[Batch]) -> bool:
        # Trying a database that is known to be away would only delay the spool.
        if not (self._spool and self.store_problem):
            try:
                with self._ledger.database.writing() as connection:
                    position = journal.append(connection, self.writer, batches)
            except StoreError as error:
                self._fail(error)
            else:
                self._reach(self.writer, position)
                return True
        if not self._spool:
            return False
        try:
            with self._spool.writing() as connection:
                journal.append(connection, LOCAL_WRITER, batches)
        except StoreError as error:
            self._fail(error)
            return False
        return True

    def _reach(self, writer: str, position: int) -> None:
        with self._telling:
            self.positions = self.positions | {writer: position}

    def _follow(
        self, connection: Connection, latest: dict[str, int], told: Mapping[str, int]
    ) -> None:
        rows = journal.read_all(connection, latest, self.positions)
        for writer, position, batches in rows:
            with self._telling:
                if self._keep(writer, batches) and writer != self.writer:
                    self._heard[writer].append((position, self._ledger.pending.mark))
                self._reach(writer, position)
                if position > told.get(writer, 0):
                    self._tell(batches)

    def _let_go(self, connection: Connection, writer: str, trimmed_to: int) -> None:
        pending, heard, mark = self._ledger.pending, self._heard[writer], 0
        if trimmed_to > self.positions.get(writer, 0):
            # Rows were folded before they were heard, and only the store knows what they held.
            unread = {known.device.id for known in devices.load_all(connection)}
            unread -= set(pending.device_ids(self.writer))
            self._ledger.note_missed(unread.union(pending.device_ids(writer)))
            self._reach(writer, trimmed_to)
        while heard and heard[0][0] <= trimmed_to:
            mark = heard.popleft()[1]
        if mark:
            pending.discard(writer, mark, pending.device_ids(writer))

    def _catch_up(self, pacer: Pacer, before_trim: Callable[[], None] | None) -> bool:
        """Fold the readings that are in this writer's journal and were never in memory."""
        database, done = self._ledger.database, False
        try:
            with self._flushing:
                with self._telling:
                    self.is_full = self._journal_has_more = False
                self.flush()
            with database.reading() as connection:
                position = journal.positions(connection).get(self.writer, 0)
            done = self._drain(database, self.writer, position, pacer, before_trim)
        finally:
            if not done:
                self._journal_has_more = True
        return done

    def _drain(
        self,
        database: Database,
        writer: str,
        up_to: int,
        pacer: Pacer,
        before_trim: Callable[[], None] | None = None,
    ) -> bool:
        """Fold a journal straight from its database, a part at a time. False if stopped."""
        position = 0
        while position < up_to:
            pending, reached = self._ledger.new_pending(), up_to
            with database.reading() as connection:
                for place, batches in journal.read(connection, writer, position):
                    if place > up_to:
                        break
                    pending.add(writer, batches)
                    if pending.value_count >= _VALUES_PER_DRAIN:
                        reached = place
                        break
            device_ids, position = pending.device_ids(), reached
            if not self._fold_all(pending, writer, pacer):
                return False
            if database is self._spool:  # which no other server has heard
                with self._ledger.database.writing() as connection:
                    revisions.note(connection, device_ids)
            self._trim(database, writer, position, before_trim)
        return True

    def _fold_all(self, pending: Pending, writer: str, pacer: Pacer) -> bool:
        device_ids = pending.device_ids(writer)
        for first in range(0, len(device_ids), _DEVICES_PER_COMMIT):
            wanted = device_ids[first : first + _DEVICES_PER_COMMIT]
            group = list(takewhile(lambda _: pacer(len(device_ids)), wanted))
            if group:
                left_out = self._ledger.fold_pending(pending, writer, group).differing_readings
                if left_out and self._clock_was_behind and pending is self._ledger.pending:
                    self._lose(left_out, "the clock is repeating a time that the ledger has")
            if len(group) < len(wanted):
                return False
        return True

    def _trim(
        self, database: Database, writer: str, up_to: int, before: Callable[[], None] | None
    ) -> None:
        if before:
            before()
        with database.writing() as connection:
            journal.trim(connection, writer, up_to)

    def _lose(self, count: int, reason: str) -> None:
        if not self._last_loss or self._last_loss[1] != reason:
            log.error("readings are being dropped: %s", reason)
        self.dropped_readings += count
        self._last_loss = time.monotonic(), reason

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
