"""Request traces: Azure's LLM inference CSV and Mooncake's JSON lines.

Azure's has `TIMESTAMP`, `ContextTokens` and `GeneratedTokens`. Mooncake's has `timestamp` in ms,
`input_length`, `output_length` and `hash_ids`. A trace plays in a loop from a seeded place, at the
speed that meets the load, so its bursts keep their shape but not their length.
"""

import csv
import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from operator import attrgetter
from pathlib import Path

import msgspec

from thermoledger.logs.files.archives import Readable, display_name, open_members, refusing_damage
from thermoledger.logs.files.lines import read_blocks
from thermoledger.logs.options import LogNotes
from thermoledger.model.errors import ThermoledgerError
from thermoledger.sim.traffic import Trace, TracedRequest

MAX_LINES = 2_000_000
MAX_BYTES = 256 << 20
MAX_TOKENS = 10_000_000
AZURE_COLUMNS = ("timestamp", "contexttokens", "generatedtokens")

_Lines = Iterable[tuple[int, str]]


class _BadLine(Exception):
    """Its arguments are the line's number and what is wrong with it."""


class _MooncakeLine(msgspec.Struct):
    timestamp: float  # in milliseconds
    input_length: int
    output_length: int
    hash_ids: tuple[int, ...] = ()


def read_trace(path: Path) -> Trace:
    name, notes = display_name(str(path)), LogNotes()
    try:
        with refusing_damage(name):
            lines = _lines(open_members(str(path), notes, lambda _: None))
            requests = sorted(_requests(lines), key=attrgetter("time_s"))
    except _BadLine as error:
        raise ThermoledgerError(f"{name}, line {error.args[0]}: {error.args[1]}") from None
    if notes.warnings:
        raise ThermoledgerError(f"{name}: the compressed data is cut short")
    if not requests or requests[0].time_s == requests[-1].time_s:
        raise ThermoledgerError(
            f"{name}: no requests at two different times. A trace is JSON lines (timestamp, "
            "input_length, output_length) or CSV (TIMESTAMP, ContextTokens, GeneratedTokens)"
        )
    return requests


def _lines(members: Iterable[tuple[str, Readable]]) -> Iterator[tuple[int, str]]:
    """Those that hold anything, with their numbers."""
    size_bytes = 0
    for earlier, (name, stream) in enumerate(members):
        if earlier:
            raise ThermoledgerError(f"{name}: a trace is one file; unpack the archive first")
        for block in read_blocks(name, stream):
            size_bytes += len(block.data)
            last = block.first_line + len(block) - 1
            if last > MAX_LINES or size_bytes > MAX_BYTES:
                limits = f"a trace may have {MAX_LINES:,} lines and 256 MiB at most"
                raise _BadLine(min(last, MAX_LINES + 1), limits)
            for number, line in enumerate(block.lines(), block.first_line):
                if line.strip(' \t,;"\x1a') and not line.startswith("#"):
                    yield number, line


def _requests(lines: Iterator[tuple[int, str]]) -> Iterator[TracedRequest]:
    """Whatever comes before the first record or the header is a title."""
    for number, line in lines:
        if line.lstrip().startswith("{"):
            return _mooncake(chain([(number, line)], lines))
        for delimiter in ",;\t|":
            names = [_plain(cell) for cell in _cells(number, line, delimiter)]
            if set(AZURE_COLUMNS) <= set(names):
                if any(names.count(name) > 1 for name in AZURE_COLUMNS):
                    raise _BadLine(number, "a column is there twice")
                return _azure(lines, delimiter, names)
    return iter(())


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


def _cells(number: int, line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise _BadLine(number, error) from None


def _mooncake(lines: _Lines) -> Iterator[TracedRequest]:
    decoder = msgspec.json.Decoder(_MooncakeLine, strict=False)
    for number, line in lines:
        try:
            row = decoder.decode(line)
            yield _request(row.timestamp / 1000, row.input_length, row.output_length, row.hash_ids)
        except (ValueError, RecursionError) as error:
            raise _BadLine(number, f"{error}; each line must be one whole request") from None


def _azure(lines: _Lines, delimiter: str, names: list[str]) -> Iterator[TracedRequest]:
    columns = [names.index(name) for name in AZURE_COLUMNS]
    for number, line in lines:
        cells = _cells(number, line, delimiter)
        if len(cells) <= max(columns) or any(cell.strip() for cell in cells[len(names) :]):
            raise _BadLine(number, f"{len(cells)} cells, but the header has {len(names)}")
        time, prompt, output = (cells[column].strip() for column in columns)
        if time[:1].isalpha() and list(map(_plain, cells)) == names:  # two files were joined
            continue
        try:
            yield _request(_time_s(time), _count(prompt), _count(output))
        except ValueError as error:
            raise _BadLine(number, error) from None


def _time_s(text: str) -> float:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a time like 2023-11-16 18:15:46.68") from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _count(text: str) -> int:
    digits = text.removesuffix(".0")
    if not digits.isdecimal() or len(digits) > 20:
        raise ValueError(f"{text[:40]!r} is not a number of tokens; write digits only")
    return int(digits)


def _request(
    time_s: float, prompt_tokens: int, output_tokens: int, blocks: tuple[int, ...] = ()
) -> TracedRequest:
    if not math.isfinite(time_s) or abs(time_s) > 1e18:
        raise ValueError("the timestamp is not a time")
    if not (0 <= prompt_tokens <= MAX_TOKENS and 0 <= output_tokens <= MAX_TOKENS):
        raise ValueError(f"a number of tokens must be from 0 to {MAX_TOKENS:,}")
    return TracedRequest(time_s, max(1, prompt_tokens), max(1, output_tokens), blocks)
