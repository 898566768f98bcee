"""The guard's black box on disk: numbered files of JSON lines, each readable by itself.

A header object names the columns of the rows that follow it. A row is
`[unix time, monotonic time, state, [values]]`. `{"clean_stop": true}` ends a run.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading

FORMAT = 1
FOLDER = Path("guard", "black-box")
MAGIC = b'{"thermoledger_black_box":'
CLEAN_STOP = b'{"clean_stop":true}'
MAX_LINE_BYTES = 1 << 20
# The guard's own cap, kept beside the clock that it explains.
CLOCK_CAP_MHZ = channels.CLOCK_CAP_MHZ

log = logging.getLogger(__name__)


class Header(msgspec.Struct, frozen=True):
    thermoledger_black_box: int
    run_id: str
    boot_id: str
    interval_s: float
    devices: tuple[Device, ...]
    columns: tuple[tuple[str, str], ...]  # device id, channel


class Row(msgspec.Struct, frozen=True, array_like=True):
    time_s: float
    monotonic_s: float
    state: str
    values: list[float | None]


@dataclass(frozen=True, slots=True)
class Entry:
    """A row with its header, or with no row, a clean stop."""

    header: Header
    row: Row | None

    def readings(self) -> list[Reading]:
        if self.row is None:
            return []
        by_device: dict[str, dict[str, float]] = {}
        for (device_id, channel), value in zip(self.header.columns, self.row.values, strict=True):
            if value is not None and (
                channels.kind(channel) != "temperature" or channels.is_possible_temperature(value)
            ):
                by_device.setdefault(device_id, {})[channel] = value
        return [
            Reading(device, self.row.time_s, by_device[device.id])
            for device in self.header.devices
            if device.id in by_device
        ]


class _Version(msgspec.Struct):
    thermoledger_black_box: int


def segment_name(number: int) -> str:
    return f"{number:010}.jsonl"


def segments(path: Path) -> list[Path]:
    """Oldest first. `path` is one file, their folder, or a state directory."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    for folder in (path / FOLDER, path / FOLDER.name, path):
        if found := sorted(folder.glob("[0-9]" * 10 + ".jsonl")):
            return found
    return []


def is_black_box(path: Path) -> bool:
    for segment in segments(path):
        with segment.open("rb") as file:
            if MAGIC in file.read(len(MAGIC) + 16):
                return True
    return False


def read_black_box(path: Path) -> Iterator[Reading]:
    """In the order written, which is time order unless the machine's clock stepped back."""
    for entry in read_entries(segments(path)):
        yield from entry.readings()


def read_entries(paths: Iterable[Path]) -> Iterator[Entry]:
    """Skips what is damaged, since a power cut tears a line and may leave zeros."""
    for path in paths:
        header = None
        damaged = []
        for number, line in _lines(path):
            try:
                if line.startswith(MAGIC):
                    header = None  # If this one is damaged, the last does not describe its rows.
                    header = _decode_header(path, line)
                elif header is None:
                    raise ValueError("no header")
                else:
                    yield Entry(header, None if line == CLEAN_STOP else _decode_row(header, line))
            except (msgspec.DecodeError, ValueError, RecursionError):
                damaged.append(number)
        if damaged:
            log.warning(
                "%s: skipped %d damaged lines, from line %d", path, len(damaged), damaged[0]
            )


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return  # A running guard has dropped its oldest file.
    with file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            if text := line.removeprefix(b"\xef\xbb\xbf").strip(b"\0\r\n\t "):
                yield number, text


def _decode_header(path: Path, line: bytes) -> Header:
    version = msgspec.json.decode(line, type=_Version).thermoledger_black_box
    if version != FORMAT:
        raise ThermoledgerError(f"{path}: black box format {version} needs a newer thermoledger")
    return msgspec.json.decode(line, type=Header)


def _decode_row(header: Header, line: bytes) -> Row:
    row = msgspec.json.decode(line, type=Row)
    if len(row.values) != len(header.columns):
        raise ValueError("another width than the header's")
    return row
