"""Plain lines for a terminal. A table library takes half a minute over 10,000 GPUs."""

import os
import shutil
import sys
import textwrap
from collections.abc import Container, Iterable, Sequence

from thermoledger.model.text import printable

_WIDEST_TEXT = 110
_PIPED_WIDTH = 160


class Heading(str):
    """A line that a terminal shows in bold."""


def print_lines(lines: Iterable[str]) -> None:
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        lines = (f"\x1b[1m{line}\x1b[0m" if isinstance(line, Heading) else line for line in lines)
    text = "".join([f"{line}\n" for line in lines])
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "replace").decode(encoding))


def screen_width() -> int:
    return shutil.get_terminal_size((_PIPED_WIDTH, 24)).columns


def wrapped(text: str, indent: str = "  ") -> list[str]:
    width = min(max(screen_width(), 40), _WIDEST_TEXT)
    return textwrap.wrap(
        printable(text), width, initial_indent=indent, subsequent_indent=" " * len(indent)
    )


def aligned(
    headers: Sequence[str], rows: Sequence[Sequence[str]], left: Container[str]
) -> list[str]:
    """A table. A header may have two lines, and columns not in `left` are set to the right."""
    top, bottom = zip(*(header.rpartition("\n")[::2] for header in headers), strict=True)
    widths = [max(map(len, column)) for column in zip(top, bottom, *rows, strict=True)]
    sides = ("<" if header in left else ">" for header in headers)
    form = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    head = [Heading(form.format(*cells).rstrip()) for cells in (top, bottom) if any(cells)]
    rule = "─" * (sum(widths) + 2 * len(widths) - 2)
    return [*head, rule, *(form.format(*cells).rstrip() for cells in rows)]
