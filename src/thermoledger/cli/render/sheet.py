"""The result of tune, accept, compare or headroom: as text, as JSON, and as a page."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from thermoledger.cli.render.lines import aligned, heading, print_lines, wrapped
from thermoledger.cli.render.output import print_json
from thermoledger.model.text import printable
from thermoledger.pages.sheets.page import page
from thermoledger.pages.sheets.sheet import Sheet
from thermoledger.pages.standalone import check_destination

_MOST_ROWS = 32


def add_sheet_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print every figure as JSON")
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write one printable page with plots"
    )


def check_page(args: argparse.Namespace, inputs: Sequence[object] = ()) -> None:
    """Before the long work."""
    if args.html:
        check_destination(args.html, inputs)


def show(args: argparse.Namespace, document: object, make_sheet: Callable[[], Sheet]) -> None:
    """The result is printed first, so that a page which cannot be written does not lose it."""
    sheet = None if args.json and not args.html else make_sheet()
    if args.json or sheet is None:
        print_json(document)
    else:
        print_lines(_lines(sheet))
    if sheet and args.html:
        args.html.write_text(page(sheet, time.time()), "utf-8", "replace")


def _on_two_lines(header: str) -> str:
    words = header.split()
    splits = [(" ".join(words[:place]), " ".join(words[place:])) for place in range(len(words))]
    return "\n".join(min(splits, key=lambda lines: max(map(len, lines))))


def _lines(sheet: Sheet) -> Iterator[str]:
    yield from heading(sheet.answer)
    for detail in sheet.details:
        yield from wrapped(detail, "")
    if sheet.command:
        yield f"To apply it: {sheet.command}"
    yield ""
    rows = [list(map(printable, row.cells)) for row in sheet.rows[:_MOST_ROWS]]
    headers = list(map(_on_two_lines, sheet.headers))
    yield from aligned(headers, rows, left=headers[: sheet.word_columns]).lines
    if sheet.rows[_MOST_ROWS:]:
        yield f"The table ends after {_MOST_ROWS} rows; --html and --json have more."
    for remark in sheet.remarks:
        yield from wrapped(remark, "")
