"""What the guard has changed or is about to, kept where a later run can undo it.

Two files are made whole at the start and overwritten in turn. So a full disk cannot refuse an
entry, and a write that a power cut tears leaves the one before it.
"""

import contextlib
import logging
import os
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from thermoledger.actuators.hardware.base import Control
from thermoledger.actuators.registry import AnyAction
from thermoledger.control.guard.engines import OwedStart
from thermoledger.control.guard.ladder import Rung
from thermoledger.control.guard.summary import Summary
from thermoledger.guard.state.files import sync_folder
from thermoledger.model.errors import ThermoledgerError

FORMAT = 1
FOLDER = Path("guard", "journal")
SLOT_BYTES = 64 << 10
# A disk that is slower than this does not hold up protection.
SYNC_WAIT_S = 0.5

log = logging.getLogger(__name__)


class Episode(msgspec.Struct):
    id: str
    rungs: list[Rung]
    on_recovery: dict[str, AnyAction]


class Applied(msgspec.Struct):
    """An action that may have taken effect, and so has to be undone."""

    action: AnyAction = msgspec.field(name="deed")
    finished: bool = False


class Zone(msgspec.Struct, frozen=True):
    folder: str
    real_zones: tuple[str, ...]


class Record(msgspec.Struct):
    """Where a field has a `name`, that is what format 1 calls it on disk."""

    format: int = FORMAT
    sequence: int = 0
    boot_id: str = ""
    episode: Episode | None = None
    applied: dict[str, Applied] = msgspec.field(default_factory=dict, name="debts")
    due_on_recovery: dict[str, AnyAction] = msgspec.field(default_factory=dict)
    controls: dict[str, Control] = msgspec.field(default_factory=dict, name="levers")
    zone: Zone | None = None
    engines: dict[str, OwedStart] = msgspec.field(default_factory=dict)
    summary: Summary | None = None


class _Version(msgspec.Struct):
    format: int


def boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


class Journal:
    """Any thread may `edit`. The disk is written from a thread of its own."""

    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / FOLDER
        self._slots = [self.folder / "a", self.folder / "b"]
        found = [(record, n) for n, slot in enumerate(self._slots) if (record := _read(slot))]
        self.record, self._last_slot = max(
            found, key=lambda pair: pair[0].sequence, default=(Record(), 1)
        )
        if self.record.boot_id != boot_id():
            # A reboot resets the hardware and restarts the engines: nothing done still holds.
            self.record.boot_id = boot_id()
            self.record.controls.clear()
            if self.record.summary:
                self.record.summary.last_seen.clear()  # Sensors may have new names.
            for applied in self.record.applied.values():
                applied.finished = False
        self._changed = threading.Condition()
        self._tried_sequence = self.record.sequence
        self._closed = False
        self.is_failing = False
        for slot in self._slots:
            with contextlib.suppress(OSError), _opened(slot) as descriptor:
                os.posix_fallocate(descriptor, 0, SLOT_BYTES)
        sync_folder(self.folder)
        threading.Thread(target=self._write_changes, name="journal", daemon=True).start()

    @contextlib.contextmanager
    def edit(self) -> Iterator[Record]:
        with self._changed:
            yield self.record
            self.record.sequence += 1
            self._changed.notify_all()

    def note_outcome(self, what: str, *, worked: bool) -> None:
        """Adds the latest outcome of a protective action to the episode's summary."""
        summary = self.record.summary
        if summary and summary.worked.get(what) is not worked:
            with self.edit():
                summary.worked[what] = worked

    def sync(self, timeout_s: float = SYNC_WAIT_S) -> bool:
        """Whether every edit so far is on the disk."""
        with self._changed:
            sequence = self.record.sequence
            tried = self._changed.wait_for(lambda: self._tried_sequence >= sequence, timeout_s)
        return tried and not self.is_failing

    def close(self) -> None:
        self.sync(10 * SYNC_WAIT_S)
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _write_changes(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._closed or self._tried_sequence < self.record.sequence
                )
                if self._closed:
                    return
                sequence, content = self.record.sequence, msgspec.json.encode(self.record)
            self._write(b"%08x %s\n" % (zlib.crc32(content), content))
            with self._changed:
                self._tried_sequence = sequence
                self._changed.notify_all()

    def _write(self, line: bytes) -> None:
        slot = 1 - self._last_slot
        try:
            with _opened(self._slots[slot]) as descriptor:
                if os.write(descriptor, line) < len(line):
                    raise OSError("a write was cut short")
                os.fdatasync(descriptor)
        except OSError as error:
            if not self.is_failing:
                log.error("The guard goes on, but a crash could not be undone: %s", error)
            self.is_failing = True
        else:
            self._last_slot, self.is_failing = slot, False


@contextlib.contextmanager
def _opened(slot: Path) -> Iterator[int]:
    # Private, since an action's URL or headers may hold a secret.
    slot.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(slot, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read(slot: Path) -> Record | None:
    try:
        with slot.open("rb") as file:
            owner = os.fstat(file.fileno()).st_uid
            line = file.readline(64 * SLOT_BYTES).strip(b"\0\n")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ThermoledgerError(f"{slot} cannot be read: {error.strerror}") from None
    if not line:
        return None
    if owner != os.geteuid():
        raise ThermoledgerError(
            f"{slot} belongs to another user, and holds commands that this guard would run; "
            "run as that user, or give another --state-dir"
        )
    checksum, _, content = line.partition(b" ")
    if checksum != b"%08x" % zlib.crc32(content):
        log.warning("%s is damaged, as a power cut can leave it, and is not used", slot)
        return None
    try:
        if msgspec.json.decode(content, type=_Version).format == FORMAT:
            return msgspec.json.decode(content, type=Record)
    except msgspec.DecodeError:
        pass
    raise ThermoledgerError(f"{slot} is from another release; run its `guard --restore` first")
