"""Opens what the user named: files, folders, standard input, compression and archives."""

import bz2
import contextlib
import gzip
import lzma
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Protocol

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
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\x28\xb5\x2f\xfd": lambda packed: zstandard.ZstdDecompressor().stream_reader(
        packed, read_across_frames=True
    ),
}
_DAMAGE = (
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    zstandard.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Peekable:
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


class _Bytes:
    """A file object as bytes. One in text mode has been decoded by its owner already."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._ready = bytearray()

    def read(self, size: int, /) -> bytes:
        while len(self._ready) < size and (chunk := self._stream.read(size)):
            self._ready += chunk.encode(errors="replace") if isinstance(chunk, str) else chunk
        chunk = bytes(self._ready[:size])
        del self._ready[:size]
        return chunk


class _Unpacked:
    """Decompresses within the limits, and keeps what a file that was cut short still holds."""

    def __init__(self, name: str, stream: Any, origin: Peekable, notes: LogNotes) -> None:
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
        _check_size(self._name, self._unpacked_bytes, self._origin.bytes_read)


def display_name(path: str) -> str:
    return "standard input" if path == "-" else printable(path)


def open_members(
    path: str, notes: LogNotes, on_read: Callable[[int], None]
) -> Iterator[tuple[str, Peekable]]:
    """The name and content of the file, or of each file in an archive. Read each in its turn."""
    name = display_name(path)
    with contextlib.ExitStack() as stack:
        try:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            origin = Peekable(file, on_read)
        except OSError as error:
            raise ThermoledgerError(f"{name}: {error.strerror}") from None
        yield from _members(name, origin, notes)


def stream_members(name: str, stream: Any, notes: LogNotes) -> Iterator[tuple[str, Peekable]]:
    """As `open_members`, for a file object in binary or text mode."""
    return _members(name, Peekable(_Bytes(stream)), notes)


@contextlib.contextmanager
def seekable_copy(stream: Readable) -> Iterator[IO[bytes]]:
    """Zip and Parquet keep their index at the end, and the input may be a pipe."""
    with tempfile.NamedTemporaryFile() as copy:
        while chunk := stream.read(1 << 20):
            copy.write(chunk)
        copy.flush()
        yield copy


def _members(name: str, origin: Peekable, notes: LogNotes) -> Iterator[tuple[str, Peekable]]:
    content = _unpack(name, origin, origin, notes)
    if content.head.startswith(b"PK\x03\x04"):
        yield from _zip_members(name, content, origin, notes)
    elif content.head[_TAR_MAGIC] == b"ustar":
        yield from _tar_members(name, content, origin, notes)
    else:
        yield name, content


def _zip_members(
    name: str, content: Peekable, origin: Peekable, notes: LogNotes
) -> Iterator[tuple[str, Peekable]]:
    with seekable_copy(content) as copy, zipfile.ZipFile(copy) as archive:
        members = [each for each in archive.infolist() if not each.is_dir()]
        if not {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist()):
            raise ThermoledgerError(f"{name}: is a workbook; save its sheet as CSV")
        _check_count(name, len(members))
        # A member cannot give more than the size that it declares.
        _check_size(name, sum(member.file_size for member in members), origin.bytes_read)
        for member in members:
            member_name = f"{name}:{printable(member.filename)}"
            if member.filename.startswith("__MACOSX/"):
                continue
            try:
                file = archive.open(member)
            except (RuntimeError, NotImplementedError):
                raise ThermoledgerError(
                    f"{member_name}: is encrypted, or packed in an unusual way; unpack it first"
                ) from None
            with file:
                unzipped = Peekable(_Unpacked(member_name, file, origin, notes))
                yield member_name, _unpack(member_name, unzipped, origin, notes)


def _check_count(name: str, members: int) -> None:
    if members > MAX_MEMBERS:
        raise ThermoledgerError(f"{name}: has more than {MAX_MEMBERS:,} members")


def _check_size(name: str, unpacked_bytes: int, packed_bytes: int) -> None:
    most_bytes = max(FREELY_UNPACKED_BYTES, MAX_EXPANSION * packed_bytes)
    if unpacked_bytes > min(most_bytes, MAX_UNPACKED_BYTES):
        raise ThermoledgerError(
            f"{name}: unpacks to more than {MAX_EXPANSION} times its size, or more than "
            f"{MAX_UNPACKED_BYTES >> 30} GiB; if that is right, unpack it first"
        )


@contextlib.contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ThermoledgerError(f"{name}: the archive is damaged ({error})") from None


def _unpack(name: str, stream: Peekable, origin: Peekable, notes: LogNotes) -> Peekable:
    for magic, unpacker in _UNPACKERS.items():
        if stream.head.startswith(magic):
            return Peekable(_Unpacked(name, unpacker(stream), origin, notes))
    return stream


def _tar_members(
    name: str, content: Any, origin: Peekable, notes: LogNotes
) -> Iterator[tuple[str, Peekable]]:
    with tarfile.open(fileobj=content, mode="r|", bufsize=1 << 16) as archive:
        for count, member in enumerate(archive, 1):
            _check_count(name, count)
            member_name = f"{name}:{printable(member.name)}"
            if member.issparse():
                raise ThermoledgerError(f"{member_name}: is a sparse file; unpack it first")
            if member.isfile() and (file := archive.extractfile(member)):
                yield member_name, _unpack(member_name, Peekable(file), origin, notes)
