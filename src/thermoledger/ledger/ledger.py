"""The durable history of every device."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from thermoledger.ledger import retention
from thermoledger.ledger.queries.device_history import DeviceHistory
from thermoledger.ledger.recording.folding import Folded, fold, seen_again
from thermoledger.ledger.recording.pending import Pending
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.ledger.state_dir import LEDGER_FILE, warn_if_on_network
from thermoledger.model.batches import Batch
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.names import Names
from thermoledger.model.names import UnknownDeviceError as UnknownDeviceError
from thermoledger.model.series import Series
from thermoledger.store import devices, journal, revisions
from thermoledger.store.blocks import Blocks
from thermoledger.store.database import Connection, Database
from thermoledger.store.devices import KnownDevice
from thermoledger.store.sqlite import open_file


class Ledger:
    """Safe to share between threads, and to open from several processes."""

    def __init__(self, database: Database, settings: LedgerSettings) -> None:
        self.database = database
        self.settings = settings
        self.thresholds = settings.sensor_thresholds()
        self.pending = self.new_pending()
        self._missed: set[str] = set()
        self._missed_lock = threading.Lock()

    def add(self, series: Series, counts: Folded | None = None) -> None:
        """Store readings of any age. Those that are already there change nothing."""
        self.add_all([series], counts or Folded())

    def add_all(self, pieces: Sequence[Series], counts: Folded, *, replace: bool = False) -> None:
        """In one transaction. With `replace`, stored readings of the same time give way."""
        with self.database.writing(*_locks(each.device.id for each in pieces)) as connection:
            changed = fold(connection, pieces, self.settings.rearm_k, counts, replace=replace)
            revisions.note(connection, changed)

    def fold_pending(self, pending: Pending, writer: str, device_ids: Sequence[str]) -> Folded:
        """Store readings that every server has seen in the journal, so they are no revision."""
        counts, mark = Folded(), pending.mark
        with self.database.writing(*_locks(device_ids)) as connection:
            _drop_forgotten(connection, pending)
            runs = (run for device_id in device_ids for run in pending.runs(device_id, writer))
            fold(connection, runs, self.settings.rearm_k, counts)
        pending.discard(writer, mark, device_ids)
        return counts

    def new_pending(self) -> Pending:
        with self.database.reading() as connection:
            return Pending(revisions.latest(connection))

    def follow_corrections(self) -> None:
        """Drop from memory the live readings that any process has since forgotten."""
        with self.database.reading() as connection:
            _drop_forgotten(connection, self.pending)

    def blocks(self, connection: Connection, device_id: str) -> Blocks:
        return Blocks(connection, device_id, self.settings.rearm_k)

    def revised_since(self, token: int) -> tuple[set[str], int]:
        """The devices whose stored history changed other than by live readings, and a new token.

        The first token is 0. Changes by any process count.
        """
        with self.database.reading() as connection:
            revised, token = revisions.since(connection, token)
            _drop_forgotten(connection, self.pending)
        with self._missed_lock:
            missed, self._missed = self._missed, set()
        return revised | missed, token

    def note_missed(self, device_ids: Iterable[str]) -> None:
        """These may have live readings that this process never saw. They count as revised, once."""
        with self._missed_lock:
            self._missed.update(device_ids)

    def load_journal(
        self,
        after: Mapping[str, int] | None = None,
        on_batches: Callable[[list[Batch]], None] | None = None,
    ) -> None:
        """Take in the readings that a server, running or dead, has not folded yet."""
        with self.database.reading() as connection:
            latest = journal.positions(connection)
            for writer, _, batches in journal.read_all(connection, latest, after or {}):
                self.pending.add(writer, batches)
                if on_batches:
                    on_batches(batches)

    def devices(self) -> list[KnownDevice]:
        # Pending first: whatever is folded meanwhile is then seen in the store.
        waiting = self.pending.devices()
        with self.database.reading() as connection:
            known = {found.device.id: found for found in devices.load_all(connection)}
        for seen in waiting:
            known[seen.device.id] = seen_again(known.get(seen.device.id), seen)
        return [known[device_id] for device_id in sorted(known)]

    def names(self) -> Names:
        """The lookup from the names that people type to the ledger's devices."""
        return Names(known.device for known in sorted(self.devices(), key=lambda k: -k.last_s))

    @contextmanager
    def history(self, device_id: str) -> Iterator[DeviceHistory]:
        waiting = self.pending.series(device_id)
        with self.database.reading() as connection:
            stored = devices.load(connection, device_id)
            known = seen_again(stored, waiting) if waiting else stored
            if known is None:
                raise UnknownDeviceError(f"no device has the id {device_id!r}")
            yield DeviceHistory(
                known,
                self.blocks(connection, device_id),
                stored.last_s if stored else known.first_s,
                waiting.tracks if waiting else {},
                self.settings.rearm_k,
            )

    def expire(self, now_s: float, vouched_s: float = -math.inf) -> None:
        """Drop old detail. `vouched_s` is a time that has surely come, whatever the clock says."""
        retention.expire(self.database, self.settings, now_s, vouched_s)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> "Ledger":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_ledger(
    state_dir: Path, settings: LedgerSettings | None = None, *, create: bool = True
) -> Ledger:
    """The PostgreSQL ledger that the settings name, else the one in the state directory."""
    settings = settings or LedgerSettings()
    if settings.store:
        from thermoledger.store.postgres import PostgresDatabase

        return Ledger(PostgresDatabase(settings.store), settings)
    if not create and not (state_dir / LEDGER_FILE).exists():
        raise ThermoledgerError(
            f"there is no ledger in {state_dir} yet. Start one with `thermoledger serve` or "
            "`thermoledger import FILE`, or name another with --state-dir."
        )
    state_dir.mkdir(parents=True, exist_ok=True)
    warn_if_on_network(state_dir)
    return Ledger(open_file(state_dir / LEDGER_FILE, must_write=create), settings)


def _locks(device_ids: Iterable[str]) -> set[str]:
    return {f"device {device_id}" for device_id in device_ids}


def _drop_forgotten(connection: Connection, pending: Pending) -> None:
    for found in revisions.forgotten_since(connection, pending.revision):
        pending.forget(found.body, int(found.time_s))
