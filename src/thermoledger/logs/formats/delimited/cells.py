"""Cuts a block of lines into cells. This keeps no state, so blocks can be cut side by side."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from thermoledger.logs.columns.values import read_columns
from thermoledger.logs.files.lines import Block
from thermoledger.logs.formats.delimited import header as headers
from thermoledger.logs.formats.delimited.header import SPACES, Header
from thermoledger.logs.rows.table import LINE, Mask
from thermoledger.model.series import Floats

_UNIT_SEPARATOR = "\x1f"


@dataclass(frozen=True, slots=True)
class Cells:
    header: Header
    texts: pl.DataFrame  # the used columns, with a row for every line
    numbers: dict[str, Floats]
    torn: Mask  # rows with too few or too many cells


def cut_cells(block: Block, header: Header) -> Cells:
    data, separator = _plainly_separated(block, header.separator)
    last, beyond = header.fewest_cells - 1, len(header.layout.names)
    wanted = sorted({last, beyond, *(column.position for column in header.layout.used)})
    # Under a header of our own, polars takes the width from it and not from a torn first line.
    names = separator.join(f"c{position}" for position in range(beyond + 1))
    cells = pl.read_csv(
        f"{names}\n".encode() + data,
        columns=wanted,
        separator=separator,
        quote_char=None,
        infer_schema=False,
        truncate_ragged_lines=True,
    ).with_row_index(LINE, block.first_line)
    torn = np.zeros(len(block), bool)
    if cells[f"c{beyond}"].null_count() < len(cells):
        torn |= (cells[f"c{beyond}"].str.strip_chars().fill_null("") != "").to_numpy()
    if cells[f"c{last}"].null_count():  # empty, or missing?
        characters = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(characters == ord("\n"))
        before = np.flatnonzero(characters == ord(separator)).searchsorted(ends)
        torn |= np.diff(before, prepend=0) < last
    if b"#" in data:
        torn |= [line.startswith("#") for line in block.lines()]
    if block.unfinished and len(cells) > 1:
        is_temperature = any(column.position == last for column in header.layout.temperatures)
        previous, cell = cells[f"c{last}"].tail(2).fill_null("")
        torn[-1] |= _is_cut_short(previous, cell, is_temperature)
    return Cells(header, cells, read_columns(header.layout.measured, cells), torn)


def _is_cut_short(previous: str, cell: str, is_temperature: bool) -> bool:
    """Whether a file's very last cell has lost its unit, or a temperature its second digit."""
    if re.fullmatch(r" *[\d.]+ [A-Za-z%]+", previous):
        return bool(re.fullmatch(r" *[\d.]* ?", cell))
    lone_digit = re.fullmatch(r" *\d", cell) and re.match(r" *([2-9]\d|\d{3})", previous)
    return is_temperature and bool(lone_digit)


def _plainly_separated(block: Block, separator: str) -> tuple[bytes, str]:
    """The same lines, with no quoting and one character between cells."""
    if separator == SPACES:
        rows = (_UNIT_SEPARATOR.join(headers.split(line, SPACES)) + "\n" for line in block.lines())
        return "".join(rows).encode(), _UNIT_SEPARATOR
    if b'"' not in block.data:
        return block.data, separator
    characters = np.frombuffer(block.data, np.uint8).copy()
    is_quote = characters == ord('"')
    # A quote ends with its line at the latest, so that a torn one cannot swallow the rest.
    inside = np.logical_xor.accumulate(is_quote)
    open_at_start = np.append(False, inside[block.ends[:-1]])
    inside ^= np.repeat(open_at_start, np.diff(block.ends, prepend=-1))
    characters[(characters == ord(separator)) & ~inside] = ord(_UNIT_SEPARATOR)
    is_quote[:-1] &= inside[:-1] | ~is_quote[1:]  # within quotes, two stand for one
    return characters[~is_quote].tobytes(), _UNIT_SEPARATOR
