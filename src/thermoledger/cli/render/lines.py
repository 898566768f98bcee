"""Plain lines for a terminal. A table library takes half a minute over 10,000 GPUs."""

import os
import shutil
import sys
import textwrap
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from thermoledger.model.text import printable

_WIDEST_TEXT = 110
_PIPED_WIDTH = 80
_NO_BREAK = "\N{NO-BREAK SPACE}"
_LONGEST_NAME = 16  # once a table is too wide


class Heading(str):
    """A line that a terminal shows in bold."""


class Table(NamedTuple):
    lines: list[str]
    headers: list[str]  # those that fitted


def print_lines(lines: Iterable[str]) -> None:
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        lines = (f"\x1b[1m{line}\x1b[0m" if isinstance(line, Heading) else line for line in lines)
    text = "".join([f"{line}\n" for line in lines])
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "replace").decode(encoding))


def screen_width() -> int:
    return shutil.get_terminal_size((_PIPED_WIDTH, 24)).columns


def wrapped(text: str, indent: str = "  ") -> list[str]:
    """A name is never split, so that it can be copied, nor a temperature from its unit."""
    lines = textwrap.wrap(
        printable(text).replace(" °C", f"{_NO_BREAK}°C"),
        min(max(screen_width(), 40), _WIDEST_TEXT),
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_NO_BREAK, " ") for line in lines]


def heading(text: str) -> list[Heading]:
    return [Heading(line) for line in wrapped(text, "")]


def aligned(
    headers: Sequence[str],
    rows: Sequence[Sequence[str]],
    left: Container[str],
    dispensable: Sequence[str] = (),
) -> Table:
    """A header may have two lines, and columns not in `left` are set to the right.

    To fit the screen, the `dispensable` columns go in their order. If that is not enough, a
    long first cell gets a line to itself, as in `df`.
    """
    tops = {header: header.rpartition("\n")[::2] for header in headers}
    columns = zip(headers, zip(*rows, strict=True) if rows else [()] * len(headers), strict=True)
    widths = [max(map(len, (*tops[header], *cells))) for header, cells in columns]
    kept = _fitting(headers, widths, dispensable)
    if _width(widths, kept) > screen_width() and headers[0] in left:
        short = (len(row[0]) for row in rows if len(row[0]) <= _LONGEST_NAME)
        widths[0] = max([*map(len, tops[headers[0]]), *short])
        kept = _fitting(headers, widths, dispensable)
    form = "  ".join(f"{{{n}:{'<' if headers[n] in left else '>'}{widths[n]}}}" for n in kept)
    head = (form.format(*cells).rstrip() for cells in zip(*map(tops.get, headers), strict=True))
    lines: list[str] = [*map(Heading, filter(None, head)), "─" * _width(widths, kept)]
    for first, *cells in rows:
        if len(first) > widths[0]:
            lines.append(first)
            first = ""
        lines.append(form.format(first, *cells).rstrip())
    return Table(lines, [headers[n] for n in kept])


def _fitting(
    headers: Sequence[str], widths: Sequence[int], dispensable: Sequence[str]
) -> list[int]:
    kept = list(range(len(headers)))
    for header in dispensable:
        if _width(widths, kept) > screen_width():
            kept.remove(headers.index(header))
    return kept


def _width(widths: Sequence[int], kept: Sequence[int]) -> int:
    return sum(widths[n] + 2 for n in kept) - 2
