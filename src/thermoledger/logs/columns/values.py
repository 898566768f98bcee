"""Turns cells into numbers in their channel's unit."""

import math
import re
import unicodedata
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from thermoledger.logs.columns import names as co
from thermoledger.logs.columns.layout import Column
from thermoledger.logs.columns.names import Meaning
from thermoledger.model import channels as ch
from thermoledger.model.series import Floats

# A cell that has digits and yet is no number, as where two lines ran together.
GARBLED = -math.inf
# Conversions are rounded, so that 167 °F is 75 °C and not above a threshold of 75.
DECIMALS = 9

_NUMBER = re.compile(r"([-+]?[\d.,' ]*\d\.?(?:e[-+]?\d+)?) ?[°o\ufffd]? ?([a-z]*)")
_FLAGS = {"active": 1.0, "true": 1.0, "yes": 1.0, "not active": 0.0, "false": 0.0, "no": 0.0}
_FLAG_ROLES = tuple(ch.REASON_BITS)
_LOST_CELL = r"(?i)gpu is lost|gpu requires reset|fallen off the bus"
# Where 1,980 can only mean thousands.
_WHOLE_ROLES = (ch.SM_CLOCK_MHZ, "max_clock_mhz", ch.FREE_MEMORY_MB, ch.FAN_RPM, *ch.ERROR_COUNTERS)
_HIGHEST_REASONS = 0xFFFF
# DCGM writes these, and the next three of each, for a blank.
_BLANKS = (2147483632.0, 140737488355328.0)
# GPUs shut down by 110 °C, which is 230 °F.
_FAHRENHEIT_ONLY = (110, 230)
_FEWEST_TO_JUDGE = 5
_ALWAYS_CELSIUS = re.compile(r"temperature\.gpu|DCGM_|gtemp|TMPTR")


def read_columns(columns: list[Column], cells: pl.DataFrame) -> dict[str, Floats]:
    """By column key. NaN where a cell holds no reading, and GARBLED where it is damaged."""
    if cells.is_empty():
        return {column.key: np.empty(0) for column in columns}
    quick = cells.select(
        _parse_like_sample(column, _sample(cells[column.key])) for column in columns
    )
    return {c.key: _parse_remaining(cells[c.key], quick[c.key], c.meaning) for c in columns}


def _sample(cells: pl.Series) -> str:
    spread = cells.gather_every(len(cells) // 8 + 1)
    return next((cell for cell in spread if cell and re.match(r" ?\d", cell)), "")


def _parse_like_sample(column: Column, sample: str) -> pl.Expr:
    """Reads the cells that are written like the sample. `_parse_remaining` sees to the others."""
    cells, meaning = pl.col(column.key), column.meaning
    if sample.startswith(" "):
        cells = cells.str.strip_prefix(" ")
    written = re.fullmatch(r" ?[\d.]+( ?(?:[A-Za-z]+|%))", sample)
    if written and _conversion(meaning, _unit(written[1])) == _conversion(meaning, ""):
        cells = cells.str.strip_suffix(written[1])
    return cells.cast(pl.Float64, strict=False)


def _parse_remaining(cells: pl.Series, quick: pl.Series, meaning: Meaning) -> Floats:
    scale, offset = _conversion(meaning, "") or (1.0, 0.0)
    values: Floats = quick.to_numpy()
    if meaning.role in ch.COUNTERS:
        values = np.where(_is_blank(values), np.nan, values)
    if (scale, offset) != (1.0, 0.0):
        with np.errstate(over="ignore"):
            values = np.round(values * scale + offset, DECIMALS)
    if quick.null_count() > cells.null_count():
        unread = quick.is_null() & cells.is_not_null()
        odd = cells.filter(unread)
        spellings = odd.unique()
        read = pl.Series([number(cell, meaning) for cell in spellings], dtype=pl.Float64)
        values = values.copy()
        values[unread.to_numpy()] = odd.replace_strict(spellings, read).to_numpy()
    return values


@lru_cache(maxsize=1 << 17)
def number(cell: str, meaning: Meaning) -> float:
    text = _unit(cell).replace("−", "-")
    if meaning.role in _FLAG_ROLES and text in _FLAGS:
        return _FLAGS[text]
    if re.fullmatch(r"0x[0-9a-f]{1,16}", text):
        return float(int(text, 16))
    if text.startswith("[") or not re.search(r"\d", text):
        return math.nan
    written = _NUMBER.fullmatch(text)
    change = written and _conversion(meaning, written[2])
    if not written or not change:
        return GARBLED
    try:
        value = float(_without_grouping(written[1], meaning.role, change[0]))
    except ValueError:
        return GARBLED
    is_blank = value >= ch.MAX_RAW_VALUE or any(0 <= value - blank <= 3 for blank in _BLANKS)
    return math.nan if is_blank else round(value * change[0] + change[1], DECIMALS)


def possible(values: Floats, role: str) -> Floats:
    """The same array if every value can be true, else a copy with NaN for the others."""
    low, high, _ = ch.valid_range(role)
    if role == co.REASONS:
        high = _HIGHEST_REASONS
    if not len(values) or low <= values.min() <= values.max() <= high:
        return values
    return np.where((values >= low) & (values <= high), values, np.nan)


def lost_rows(cells: pl.Series, numbers: Floats) -> Floats | None:
    """1 where a cell says that its GPU is lost, and NaN elsewhere. None if no cell does."""
    if np.count_nonzero(np.isnan(numbers)) == cells.null_count():
        return None
    is_lost = cells.str.contains(_LOST_CELL).fill_null(False).to_numpy()
    return np.where(is_lost, 1.0, np.nan) if is_lost.any() else None


def could_be_die(numbers: Floats) -> bool:
    """A load often sits at 0 or 100, and a power or a clock goes far higher."""
    known = numbers[np.isfinite(numbers)]
    odd = (known < 10) | (known > _FAHRENHEIT_ONLY[0]) | (known == 100)
    return bool(np.count_nonzero(odd) <= len(known) / 50)


def may_be_fahrenheit(column: Column, cells: pl.Series, numbers: Floats) -> bool:
    """Much of a die's time at what only °F makes likely. One stuck value is a fault instead."""
    meaning = column.meaning
    if meaning.role != ch.DIE or meaning.unit or _ALWAYS_CELSIUS.search(column.name):
        return False
    known = numbers[np.isfinite(numbers)]
    hot = known[(known > _FAHRENHEIT_ONLY[0]) & (known <= _FAHRENHEIT_ONLY[1])]
    is_common = len(hot) >= max(_FEWEST_TO_JUDGE, len(known) / 4)
    return is_common and hot.min() < hot.max() and not re.search("[A-Za-z]", _sample(cells))


def _unit(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:200]).strip().lower().replace("%", "pct")


def _conversion(meaning: Meaning, unit_in_cell: str) -> tuple[float, float] | None:
    if unit_in_cell == "rpm" and meaning.role == ch.FAN_RPM:
        return 1.0, 0.0
    return co.conversion(meaning.role, unit_in_cell or meaning.unit)


def _is_blank(values: Floats) -> NDArray[np.bool_]:
    near = [(values >= blank) & (values <= blank + 3) for blank in _BLANKS]
    return near[0] | near[1] | (values >= ch.MAX_RAW_VALUE)


def _without_grouping(text: str, role: str, scale: float) -> str:
    text = re.sub(r"(?<=\d)[' ](?=\d{3}\b)", "", text)
    if text.count(".") > 1 or 0 <= text.find(".") < text.rfind(","):
        return text.replace(".", "").replace(",", ".")
    if "." in text or text.count(",") > 1 or _is_thousands(text, role, scale):
        return text.replace(",", "")
    return text.replace(",", ".")


def _is_thousands(text: str, role: str, scale: float) -> bool:
    """1,980 MHz and 1,200 W, but not 65,500 °C or 299,437 W: only one reading is plausible."""
    if not re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) or scale > 1:
        return False
    if role in (ch.POWER_W, "power_limit_w") and scale == 1:
        return text.startswith(("1,", "2,"))
    return role in _WHOLE_ROLES or scale <= 1e-3


def as_channels(role: str, numbers: Floats) -> dict[str, Floats]:
    if role == co.XID:
        return {ch.LOST: np.where(numbers == ch.XID_FALLEN_OFF_BUS, 1.0, np.nan)}
    if role in _FLAG_ROLES:
        return {role: np.sign(numbers)}
    if role != co.REASONS:
        return {role: numbers}
    bits = np.nan_to_num(numbers).astype(np.int64)
    return {
        channel: np.where(np.isnan(numbers), np.nan, (bits & mask) > 0)
        for channel, mask in ch.REASON_BITS.items()
    }


def combine(channel: str, better: Floats | None, other: Floats) -> Floats:
    if better is None:
        return other
    if channel in (ch.THERMAL_THROTTLE, ch.POWER_THROTTLE, ch.THERMAL_THROTTLE_S):
        return np.fmax(better, other)  # software and hardware slowdowns overlap
    if ch.kind(channel) == "counter":
        return other if np.isnan(better).all() else better  # they count from different zeros
    return np.where(np.isnan(better), other, better)
