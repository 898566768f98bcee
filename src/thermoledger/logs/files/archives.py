"""Opens what the user named: files, folders, standard input, compression and archives."""

import bz2
import contextlib
import gzip
import lzma
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import zstandard

from thermoledger.logs.options import LogNotes
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.text import printable

MAX_UNPACKED_BYTES = 64 << 30
# Logs shrink 5 to 50 times. Past this size, a far higher ratio is refused as a bomb.
FREELY_UNPACKED_BYTES = 128 << 20
MAX_EXPANSION = 200
MAX_MEMBERS = 10_000

_TAR_MAGIC = slice(257, 262)
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh9": bz2.open,
    b"\x28\xb5\x2f\xfd": lambda packed: zstandard.ZstdDecompressor().stream_reader(
        packed, read_across_frames=True
    ),
}
_DAMAGE = (gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError, tarfile.TarError)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Peekable:
    """A stream whose first bytes can be looked at, even on a pipe."""

    def __init__(self, stream: Readable, on_read: Callable[[int], None] | None = None) -> None:
        self._stream = stream
        self._on_read = on_read
        self.head = self._unread = stream.read(tarfile.BLOCKSIZE)
        self.bytes_read = 0

    def read(self, size: int, /) -> bytes:
        chunk, self._unread = self._unread[:size], self._unread[size:]
        if len(chunk) < size:
            chunk += self._stream.read(size - len(chunk))
        self.bytes_read += len(chunk)
        if self._on_read:
            self._on_read(len(chunk))
        return chunk


class _Unpacked:
    """Decompresses within the limits, and keeps what a file that was cut short still holds."""

    def __init__(self, name: str, stream: Any, origin: _Peekable, notes: LogNotes) -> None:
        self._name, self._stream, self._origin, self._notes = name, stream, origin, notes
        self._unpacked_bytes = 0
        self._ready = bytearray()
        self._ended = False

    def read(self, size: int, /) -> bytes:
        # What expands suspiciously is unpacked ahead, to refuse a bomb before parsing it.
        while not self._ended and (len(self._ready) < size or self._is_suspicious()):
            self._unpack_more()
        chunk = bytes(self._ready[:size])
        del self._ready[:size]
        return chunk

    def _is_suspicious(self) -> bool:
        return self._unpacked_bytes > MAX_EXPANSION * self._origin.bytes_read

    def _unpack_more(self) -> None:
        chunk = b""
        try:
            chunk = self._stream.read1(1 << 20)
        except EOFError:
            self._notes.warn(f"{self._name}: the compressed data is cut short; read up to the cut")
        except (OSError, *_DAMAGE) as error:
            raise ThermoledgerError(f"{self._name}: the file is damaged ({error})") from None
        self._ended = not chunk
        self._ready += chunk
        self._unpacked_bytes += len(chunk)
        is_bomb = self._is_suspicious() and self._unpacked_bytes > FREELY_UNPACKED_BYTES
        if is_bomb or self._unpacked_bytes > MAX_UNPACKED_BYTES:
            raise ThermoledgerError(
                f"{self._name}: unpacks to more than {MAX_EXPANSION} times its size, or more than "
                f"{MAX_UNPACKED_BYTES >> 30} GiB; if that is right, unpack it first"
            )


def display_name(path: str) -> str:
    return "standard input" if path == "-" else printable(path)


def open_members(
    path: str, notes: LogNotes, on_read: Callable[[int], None]
) -> Iterator[tuple[str, Readable]]:
    """The name and content of the file, or of each file in an archive. Read each in its turn."""
    name = display_name(path)
    with contextlib.ExitStack() as stack:
        try:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            origin = _Peekable(file, on_read)
        except OSError as error:
            raise ThermoledgerError(f"{name}: {error.strerror}") from None
        content = _unpack(name, origin, origin, notes)
        if content.head.startswith(b"PK\x03\x04"):
            raise ThermoledgerError(
                f"{name}: is a zip file or a workbook; unpack it or save as CSV"
            )
        if content.head[_TAR_MAGIC] == b"ustar":
            yield from _tar_members(name, content, origin, notes)
        else:
            yield name, content


@contextlib.contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ThermoledgerError(f"{name}: the archive is damaged ({error})") from None


def _unpack(name: str, stream: _Peekable, origin: _Peekable, notes: LogNotes) -> _Peekable:
    for magic, unpacker in _UNPACKERS.items():
        if stream.head.startswith(magic):
            return _Peekable(_Unpacked(name, unpacker(stream), origin, notes))
    return stream


def _tar_members(
    name: str, content: Any, origin: _Peekable, notes: LogNotes
) -> Iterator[tuple[str, Readable]]:
    with tarfile.open(fileobj=content, mode="r|", bufsize=1 << 16) as archive:
        for count, member in enumerate(archive, 1):
            if count > MAX_MEMBERS:
                raise ThermoledgerError(f"{name}: has more than {MAX_MEMBERS:,} members")
            member_name = f"{name}:{printable(member.name)}"
            if member.issparse():
                raise ThermoledgerError(f"{member_name}: is a sparse file; unpack it first")
            if member.isfile() and (file := archive.extractfile(member)):
                yield member_name, _unpack(member_name, _Peekable(file), origin, notes)
