"""Cuts a stream of bytes into blocks of whole UTF-8 lines, without colour codes."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import webencodings
from numpy.typing import NDArray

from thermoledger.logs.files.archives import Readable
from thermoledger.model.errors import ThermoledgerError

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 32 << 20  # of JSON, which may be all on one line
OPENING_LINES = 200

_NUL_RUN_IN_A_LINE = re.compile(rb"(?<=[^\r\n\0])\0{8,}+(?=[^\r\n])")
_COLOUR_CODE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True, slots=True)
class Block:
    """UTF-8 lines, each ending in a line feed."""

    data: bytes
    first_line: int
    ends: NDArray[np.intp]  # where each line feed is
    unfinished: bool = False  # the file ended without the last one

    def __len__(self) -> int:
        return len(self.ends)

    def line(self, row: int) -> str:
        return self.data[self._start(row) : self.ends[row]].decode()

    def lines(self) -> list[str]:
        return self.data.decode().split("\n")[:-1]

    def cut(self, first: int, stop: int) -> "Block":
        stop = min(stop, len(self))
        start = self._start(first)
        return Block(
            self.data[start : self._start(stop)],
            self.first_line + first,
            self.ends[first:stop] - start,
            self.unfinished and stop == len(self),
        )

    def opening(self) -> "Block":
        """The first lines, which are enough to tell a file's format."""
        return self.cut(0, OPENING_LINES)

    def opening_lines(self) -> list[str]:
        """The same as text, without the blank ones."""
        return [line for line in self.opening().lines() if line.strip()]

    def parts(self, most_lines: int) -> Iterator["Block"]:
        for first in range(0, len(self), most_lines):
            yield self.cut(first, first + most_lines)

    def _start(self, row: int) -> int:
        return int(self.ends[row - 1]) + 1 if row else 0


def read_blocks(name: str, stream: Readable) -> Iterator[Block]:
    first_line, rest, most_bytes = 1, b"", 0
    for chunk, is_last in _utf8_chunks(stream):
        if not most_bytes:
            most_bytes = MAX_DOCUMENT_BYTES if re.match(rb"[\s\[]*\{", chunk) else MAX_LINE_BYTES
        # A final carriage return may be half of a pair, so it waits for the next chunk.
        stop = len(chunk) if is_last else max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
        if stop or is_last:
            data, rest = _plain(rest + memoryview(chunk)[:stop]), chunk[stop:]
        else:
            data, rest = b"", rest + chunk
        unfinished = bool(data) and not data.endswith(b"\n")
        if unfinished:
            data += b"\n"
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        lengths = np.append(np.diff(ends, prepend=-1), len(rest))
        if (too_long := lengths > most_bytes).any():
            line = first_line + int(too_long.argmax())
            raise ThermoledgerError(
                f"{name}:{line}: a line may be {most_bytes >> 20} MiB long at most"
            )
        if data:
            yield Block(data, first_line, ends, unfinished)
        first_line += len(ends)


def numbered_lines(first: Block, others: Iterable[Block]) -> Iterator[tuple[int, str]]:
    for block in chain([first], others):
        yield from enumerate(block.lines(), block.first_line)


def _utf8_chunks(stream: Readable) -> Iterator[tuple[bytes, bool]]:
    """Each chunk, and whether it is the last. A byte order mark chooses the encoding."""
    decoder = webencodings.IncrementalDecoder("utf-8")
    chunk = stream.read(BLOCK_BYTES)
    while chunk:
        following = stream.read(BLOCK_BYTES)
        text = decoder.decode(chunk, final=not following).encode()
        if b"\0" in text:
            # A power cut leaves a run of NUL for its last writes, and GPU-Z one after its header.
            text = _NUL_RUN_IN_A_LINE.sub(b"\n", text).translate(None, b"\0")
        yield text, not following
        chunk = following


def _plain(data: bytes) -> bytes:
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\x1b" in data:
        data = _COLOUR_CODE.sub(b"", data)
    if not data.isascii():
        # Files that were joined have their marks in the middle.
        data = data.replace(codecs.BOM_UTF8, b"").replace("\N{NO-BREAK SPACE}".encode(), b" ")
    return data
