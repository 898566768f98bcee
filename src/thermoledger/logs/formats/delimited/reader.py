"""Reads a text table block by block, and follows its header when the columns change."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import polars as pl

from thermoledger.logs.files.lines import Block
from thermoledger.logs.formats.delimited import header as headers
from thermoledger.logs.formats.delimited.cells import Cells, cut_cells
from thermoledger.logs.formats.delimited.header import SPACES, Header
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import MAX_EXAMPLES, quoted
from thermoledger.logs.rows.table import Mask, Parsed, Table
from thermoledger.model.errors import ThermoledgerError

CUTTING_THREADS = 2
MAX_FRAME_ROWS = 1 << 17
MAX_FRAME_CELLS = 1 << 21
MAX_HEADER_CHANGES = 200
MAX_HEADER_SPELLINGS = 100  # tried in one block
# Blank lines, rules and comments are not lost rows.
_DECORATION = r"^[\W_]*$|^\s*#|^\s*ID\b[\sA-Za-z%/]*$"


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    DelimitedReader(file).read(first, others)


class DelimitedReader:
    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._table = Table(file)
        self._preamble: set[str] = set()  # titles and headers, which may come again
        self._header: Header
        self._header_changes_left = MAX_HEADER_CHANGES

    def read(self, first: Block, others: Iterable[Block]) -> None:
        lines = first.cut(0, headers.MAX_TITLE_LINES + headers.ROWS_TO_COMPARE).lines()
        header = headers.find_header(self._file.name, lines, self._file.roles)
        self._adopt(header, lines)
        start = headers.first_data_row(header, lines)
        self._preamble.difference_update(
            line.strip() for line in lines[start : header.first_row - 1]
        )
        with ThreadPoolExecutor(CUTTING_THREADS) as pool:
            ahead: deque[tuple[Block, Future[Cells]]] = deque()
            for block in chain([first.cut(start, len(first))], others):
                for part in self._parts(block):
                    ahead.append((part, pool.submit(cut_cells, part, self._header)))
                    if len(ahead) > CUTTING_THREADS:
                        self._finish(*ahead.popleft())
            while ahead:
                self._finish(*ahead.popleft())

    def _adopt(self, header: Header, lines: list[str]) -> None:
        layout = header.layout
        self._table.adopt(layout)
        self._preamble.update(line.strip() for line in lines[: header.first_row])
        below = lines[header.first_row : header.first_row + headers.ROWS_TO_COMPARE]
        if header.first_row and below and not re.search(r"\d", below[0]):
            self._preamble.add(below[0].strip())  # units
        # Some writers leave out empty cells at the end, such as those of a column for notes.
        widths = [len(headers.split(line, header.separator)) for line in below if line.strip()]
        usual = int(np.median(widths)) if widths else 0
        if max(column.position for column in layout.used) < usual < header.fewest_cells:
            header = replace(header, fewest_cells=usual)
        self._header = header

    def _parts(self, block: Block) -> Iterator[Block]:
        columns = len(self._header.layout.used)
        return block.parts(min(MAX_FRAME_ROWS, MAX_FRAME_CELLS // columns))

    def _finish(self, block: Block, cutting: Future[Cells]) -> None:
        cells = cutting.result()
        if cells.header is not self._header:  # it changed while this block was waiting
            cells = cut_cells(block, self._header)
        self._read_part(block, cells, may_change_header=True)

    def _read_part(self, block: Block, cells: Cells, *, may_change_header: bool) -> None:
        parsed, torn = (
            self._table.parse(cells.header.layout, cells.texts, cells.numbers),
            cells.torn,
        )
        unusable = torn | parsed.faulty
        if unusable.any():
            lines = pl.DataFrame({"text": block.lines()}).with_row_index("row").filter(unusable)
            lines = lines.with_columns(pl.col("text").str.strip_chars())
            if may_change_header and (changes := self._header_changes(lines)):
                self._read_sections(block, changes)
                return
            self._count_skipped(block, lines, torn, parsed)
        self._table.keep(parsed, ~unusable)

    def _header_changes(self, lines: pl.DataFrame) -> dict[int, Header]:
        """By row: where a later run was appended with other columns."""
        texts = lines["text"].filter(lines["text"].str.contains(r"(?i)te?mp|time")).unique()
        found = {}
        for text in texts.sort().head(MAX_HEADER_SPELLINGS):
            header = headers.header_at([text], 0, self._file.roles)
            if header and len(header.layout.used) > 1 and self._is_table_header(header):
                found[text] = header
        self._preamble.update(found)
        changes, current = {}, self._header
        for row, text in lines.filter(pl.col("text").is_in(list(found))).iter_rows():
            if not _is_repeat(found[text], current):
                changes[row] = current = found[text]
        self._header_changes_left -= len(changes)
        if self._header_changes_left < 0:
            raise ThermoledgerError(
                f"{self._file.name}: its columns change more than {MAX_HEADER_CHANGES} times"
            )
        return changes

    def _is_table_header(self, header: Header) -> bool:
        """As opposed to a message that happens to mention time and temperature."""
        layout = header.layout
        alike = header.separator == self._header.separator or header.separator != SPACES
        return alike and 3 * len(layout.used) >= len(layout.names)

    def _read_sections(self, block: Block, changes: dict[int, Header]) -> None:
        for row, stop in pairwise([-1, *changes, len(block)]):
            if row in changes:
                if changes[row].layout.has_temperature:
                    self._adopt(changes[row], [block.line(row)])
                else:
                    self._header = changes[row]
            for part in self._parts(block.cut(row + 1, stop)):
                self._read_part(part, cut_cells(part, self._header), may_change_header=False)

    def _count_skipped(self, block: Block, lines: pl.DataFrame, torn: Mask, parsed: Parsed) -> None:
        text = pl.col("text")
        lost = lines.filter(~text.str.contains(_DECORATION), ~text.is_in(list(self._preamble)))
        examples = lost.head(MAX_EXAMPLES).rows()
        for row, line in examples:
            why = self._why_torn(line) if torn[row] else parsed.why(row)
            self._file.skip(block.first_line + row, why)
        self._file.notes.skipped_rows += len(lost) - len(examples)

    def _why_torn(self, line: str) -> str:
        found = len(headers.split(line, self._header.separator))
        wanted = self._header.fewest_cells
        if found == wanted:
            return f"the file ends in the middle of {quoted(line)}"
        return f"{found} field{'s' * (found != 1)} where {wanted} belong, in {quoted(line)}"


def _is_repeat(header: Header, current: Header) -> bool:
    """The same names, though perhaps without the row of units that they had."""
    old, new = current.layout.names, header.layout.names
    if len(old) != len(new) or header.separator != current.separator:
        return False
    return all(
        f"{before} ".startswith(f"{now} ") or not now for before, now in zip(old, new, strict=True)
    )
