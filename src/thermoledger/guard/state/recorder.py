"""Writes the black box, from a thread of its own so that a slow disk cannot hold up a poll."""

import contextlib
import errno
import logging
import os
import queue
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec

from thermoledger.guard.state.files import sync_folder
from thermoledger.guard.state.journal import boot_id
from thermoledger.model import channels
from thermoledger.model.devices import host_device
from thermoledger.model.readings import Reading
from thermoledger.sources.files import black_box
from thermoledger.sources.files.black_box import Header, Row

SEGMENT_BYTES = 1 << 20
FEWEST_SEGMENTS = 8
KEPT_ON_FULL_DISK = 2
# Each poll this long after the last sync is synced, which keeps syncs under 2 s apart.
SYNC_AFTER_S = 0.9
MAX_WAITING_POLLS = 300
CLOSE_WAIT_S = 5.0

log = logging.getLogger(__name__)

_Poll = tuple[float, float, str, Sequence[Reading]]


def free_memory_mb() -> float | None:
    with contextlib.suppress(OSError, ValueError, IndexError), open("/proc/meminfo", "rb") as file:
        return int(file.read(512).partition(b"MemAvailable:")[2].split()[0]) // 1024
    return None


class SegmentWriter:
    """The files of the black box, within a limit of size."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder = folder
        self._limit_bytes = limit_bytes
        self._segment_bytes = min(SEGMENT_BYTES, limit_bytes // FEWEST_SEGMENTS)
        self._descriptor: int | None = None
        self._size_bytes = 0
        self._header: Header | None = None

    def write(self, header: Header, line: bytes, *, sync: bool) -> None:
        try:
            self._write(header, line, sync)
        except OSError as error:
            self.close()
            found = black_box.segments(self._folder)
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or len(found) <= KEPT_ON_FULL_DISK:
                raise
            found[0].unlink()  # The newest minutes matter most.
            self._write(header, line, sync)

    def close(self) -> None:
        descriptor, self._descriptor, self._header = self._descriptor, None, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _write(self, header: Header, line: bytes, sync: bool) -> None:
        if self._descriptor is not None and self._size_bytes >= self._segment_bytes:
            os.fdatasync(self._descriptor)
            self.close()
        if self._descriptor is None:
            self._descriptor = self._open()
        content = line + b"\n"
        if header is not self._header:
            # The first newline ends a line that a crash or a full disk left torn.
            lead = b"\n" if self._size_bytes and self._header is None else b""
            content = lead + msgspec.json.encode(header) + b"\n" + content
        if os.write(self._descriptor, content) < len(content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._size_bytes += len(content)
        self._header = header
        if sync:
            os.fdatasync(self._descriptor)

    def _open(self) -> int:
        self._folder.mkdir(parents=True, exist_ok=True)
        sizes = {path: path.stat().st_size for path in black_box.segments(self._folder)}
        path = max(sizes, default=self._folder / black_box.segment_name(1))
        if sizes.get(path, 0) >= self._segment_bytes:
            path = self._folder / black_box.segment_name(int(path.stem) + 1)
        self._size_bytes = sizes.pop(path, 0)
        # One spare segment's room covers the lines by which each passes its size.
        while sizes and sum(sizes.values()) + 2 * self._segment_bytes > self._limit_bytes:
            oldest = min(sizes)
            oldest.unlink()
            del sizes[oldest]
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o644)
        sync_folder(self._folder)
        return descriptor


class Recorder:
    def __init__(self, state_dir: Path, *, host: str, interval_s: float, limit_mb: float) -> None:
        self.is_failing = False
        self._files = SegmentWriter(state_dir / black_box.FOLDER, int(limit_mb * 1e6))
        self._header = Header(black_box.FORMAT, os.urandom(6).hex(), boot_id(), interval_s, (), ())
        self._host = host_device(host)
        self._devices = {self._host.id: self._host}
        self._synced_s = -SYNC_AFTER_S
        self._waiting: queue.SimpleQueue[_Poll | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_all, name="black box", daemon=True)
        self._thread.start()

    @property
    def waiting_polls(self) -> int:
        return self._waiting.qsize()

    def record(
        self, time_s: float, monotonic_s: float, state: str, readings: Sequence[Reading]
    ) -> None:
        if self.waiting_polls < MAX_WAITING_POLLS:
            self._waiting.put((time_s, monotonic_s, state, readings))
        else:
            self._note_failure("the disk does not keep up")

    def close(self) -> None:
        """Marks the run as having ended cleanly."""
        self._waiting.put(None)
        self._thread.join(CLOSE_WAIT_S)

    def _write_all(self) -> None:
        while poll := self._waiting.get():
            time_s, monotonic_s, state, readings = poll
            row = Row(round(time_s, 3), round(monotonic_s, 3), state, self._values(readings))
            if sync := monotonic_s - self._synced_s >= SYNC_AFTER_S:
                self._synced_s = monotonic_s
            self._write(msgspec.json.encode(row), sync=sync)
        self._write(black_box.CLEAN_STOP, sync=True)
        self._files.close()

    def _values(self, readings: Sequence[Reading]) -> list[float | None]:
        values: dict[tuple[str, str], float] = {}
        if (free_mb := free_memory_mb()) is not None:
            values[self._host.id, channels.FREE_MEMORY_MB] = free_mb
        for reading in readings:
            # Limits can change from poll to poll, and are not worth a new header each time.
            known = self._devices.setdefault(reading.device.id, reading.device)
            for channel, value in reading.values.items():
                if channels.kind(channel) != "counter":
                    values[known.id, channel] = round(value, 2)
        row = [values.pop(column, None) for column in self._header.columns]
        if values:
            self._header = msgspec.structs.replace(
                self._header,
                devices=tuple(self._devices.values()),
                columns=(*self._header.columns, *values),
            )
        return [*row, *values.values()]

    def _write(self, line: bytes, *, sync: bool) -> None:
        try:
            self._files.write(self._header, line, sync=sync)
        except OSError as error:
            self._note_failure(error.strerror or str(error))
            return
        if self.is_failing and not self.waiting_polls:
            log.info("The black box is being written again")
            self.is_failing = False

    def _note_failure(self, cause: str) -> None:
        if not self.is_failing:
            log.error("The guard goes on, but its black box cannot be written: %s", cause)
        self.is_failing = True
