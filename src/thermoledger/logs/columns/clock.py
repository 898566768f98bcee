"""A time column as seconds: dates, Unix times in any unit, elapsed time or the time of day."""

import math
import re
from functools import lru_cache

import numpy as np
import polars as pl

from thermoledger.logs.columns.names import SECONDS
from thermoledger.logs.dates import EARLIEST_S, LATEST_S, Minute, parse_minute
from thermoledger.logs.options import DateOrder, LogNotes, LogOptions, quoted
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Floats

DAY_S = 86400.0
SAMPLE_ROWS = 200
GROUPING_ROWS = 20_000

_PARTS = r"^(.{0,40}?\d:\d\d)(?::(\d\d(?:[.,]\d+)?))?(\D.{0,40})?$"
_REGULAR = re.compile(r"( ?\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:\d\d:)\d\d(?:\.\d+)?(Z|[-+][\d:]+|)")
# As in file names: 20260421_205420 and 2026-04-21_20-54-20.
_COMPACT = r"^(20\d\d)-?([01]\d)-?([0-3]\d)[T_ -]?([0-2]\d)-?([0-5]\d)-?([0-5]\d)"
_SPREADSHEET_DAYS = (36526, 73050)


class Clock:
    """Learns how a file writes its times from the first that it can read."""

    def __init__(self, name: str, unit: str | None, options: LogOptions, notes: LogNotes) -> None:
        self._name, self._unit, self._options, self._notes = name, unit, options, notes
        self.dated: bool | None = None  # None until a time has been read
        self._scale: float | None = None  # for times written as numbers
        self._order: DateOrder | None = options.date_order
        self._thousands_mark: str | None = None
        self._previous_s = math.nan
        self._first_s = math.nan
        self._minute = lru_cache(maxsize=1 << 17)(self._parse_minute)

    def seconds(self, cells: pl.Series) -> Floats:
        """NaN where a cell is not a time of the file's kind."""
        if self.dated is None:
            self._learn(cells.drop_nulls())
        if self.dated is None:
            return np.full(len(cells), np.nan)
        if self._scale is None:
            time_s = self._from_text(cells)
        else:
            time_s = _as_numbers(cells, self._thousands_mark) / (1 / self._scale)
        low_s, high_s = (EARLIEST_S, LATEST_S) if self.dated else (-EARLIEST_S, EARLIEST_S)
        time_s[(time_s < low_s) | (time_s > high_s)] = np.nan
        if not self.dated and self._options.start_s is not None:
            time_s += self._options.start_s - (0.0 if self._scale else self._first_s)
        # Whole microseconds, so that one instant is one number however it was written.
        return np.round(time_s, 6)

    def _learn(self, cells: pl.Series) -> None:
        sample = cells.gather_every(max(1, len(cells) // SAMPLE_ROWS))
        self._thousands_mark = _thousands_mark(cells.head(GROUPING_ROWS))
        numbers = _as_numbers(sample, self._thousands_mark)
        numbers = numbers[np.isfinite(numbers)]
        texts = _split(sample)["minute"].drop_nulls()
        if len(numbers) > len(texts):
            self._learn_numbers(numbers)
        elif len(texts):
            if self._needs_order(texts):
                self._settle_order(cells)
            minutes = [minute for minute in map(self._minute, texts) if minute]
            if minutes:
                self.dated = 2 * sum(minute.dated for minute in minutes) >= len(minutes)
                if not self.dated and not sample.str.contains(":.*:").any():
                    example = quoted(texts[-1].rstrip(":"))
                    self._notes.warn(f"{self._name}: {example} is read as hours and minutes")
                first = _split(cells.head(SAMPLE_ROWS)).drop_nulls().head(1).rows()
                if first and (minute := self._minute(first[0][0])):
                    self._first_s = minute.start_s + first[0][1]
                else:
                    self._first_s = minutes[0].start_s

    def _learn_numbers(self, numbers: Floats) -> None:
        usual = float(np.median(numbers))
        if self._unit:
            self._scale = SECONDS[self._unit]
        else:
            fitting = (s for s in (1e-3, 1e-6, 1e-9) if EARLIEST_S <= usual * s <= LATEST_S)
            self._scale = next(fitting, 1.0)
            if _SPREADSHEET_DAYS[0] < usual < _SPREADSHEET_DAYS[1] and _steps_like_days(numbers):
                raise ThermoledgerError(
                    f"{self._name}: times such as {usual:.5f} may be a spreadsheet's days or "
                    "seconds; save them as dates, or give the unit: --column NAME=elapsed_days"
                )
        self.dated = usual * self._scale >= EARLIEST_S

    def _needs_order(self, texts: pl.Series) -> bool:
        def count(order: DateOrder | None) -> int:
            return sum(
                parse_minute(text, self._options.timezone, order) is not None for text in texts
            )

        return self._order is None and 2 * count(None) < max(count("dmy"), count("mdy"))

    def _settle_order(self, cells: pl.Series) -> None:
        texts = _split(cells)["minute"].drop_nulls().unique(maintain_order=True)
        zone = self._options.timezone
        day_first = sum(parse_minute(text, zone, "dmy") is not None for text in texts)
        month_first = sum(parse_minute(text, zone, "mdy") is not None for text in texts)
        if day_first == month_first and not re.match(r"\d+\.", texts[0]):
            raise ThermoledgerError(
                f"{self._name}: the date in {quoted(texts[0].rstrip(':'))} may have the day or "
                "the month first; give --date-order dmy or --date-order mdy"
            )
        self._order = "dmy" if day_first >= month_first else "mdy"

    def _parse_minute(self, text: str | None) -> Minute | None:
        return parse_minute(text, self._options.timezone, self._order) if text else None

    def _from_text(self, cells: pl.Series) -> Floats:
        """Parsing a date is slow, so it is done once a minute and the seconds are added."""
        parts = _split_regular(cells)
        runs = parts["minute"].rle().struct.unnest()
        starts_s = self._minute_starts(runs["value"].to_list())
        second: Floats = parts["second"].to_numpy()
        time_s = np.repeat(starts_s, runs["len"].to_numpy()) + second
        time_s[(second < 0) | (second >= 61)] = np.nan
        return time_s

    def _minute_starts(self, texts: list[str | None]) -> Floats:
        starts_s = np.full(len(texts), np.nan)
        for row, minute in enumerate(map(self._minute, texts)):
            if minute and minute.dated == self.dated:
                starts_s[row] = self._previous_s = self._nearest(minute)
        steps_s = np.diff(starts_s)
        back_s = steps_s[steps_s < 0]
        if self.dated and len(back_s) == 1 and -3600 <= back_s[0] <= -3540:
            self._notes.warn(
                f"{self._name}: its clock goes back an hour; if summer time ended there, "
                "give the log's --timezone"
            )
        return starts_s

    def _nearest(self, minute: Minute) -> float:
        """Of the instants that a time can mean, the one nearest to the row before."""
        if math.isnan(self._previous_s):
            return minute.start_s
        if not minute.dated:
            return minute.start_s + DAY_S * round((self._previous_s - minute.start_s) / DAY_S)
        if minute.repeat_s <= minute.start_s:
            return minute.start_s
        return min(minute.start_s, minute.repeat_s, key=lambda s: abs(s - self._previous_s))


def _thousands_mark(cells: pl.Series) -> str | None:
    """1,000 follows 990 where commas group digits, and 0,990 where they mark decimals."""
    for mark, decimal in (",.", ".,"):
        has_mark = cells.str.contains(mark, literal=True)
        marked = cells.filter(has_mark).str.strip_chars()
        grouped = rf"^[1-9]\d{{0,2}}(\{mark}\d{{3}})+([{decimal}]\d+)?$"
        if len(marked) and marked.str.contains(grouped).all():
            has_two_marks = marked.str.contains("[.,].*[.,]").any()
            passes_a_thousand = cells.filter(~has_mark).str.contains(r"^\s*\d{3}\b").any()
            if has_two_marks or (passes_a_thousand and marked.str.contains(r"^\d\D").any()):
                return mark
    return None


def _as_numbers(cells: pl.Series, thousands_mark: str | None) -> Floats:
    if thousands_mark:
        cells = cells.str.replace_all(thousands_mark, "", literal=True)
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        plain = cells.str.normalize("NFKC").str.strip_chars(" \ts").str.replace(",", ".")
        spaced = plain.str.contains(r"^\d{1,3}([ ']\d{3})+(\.\d+)?$")
        plain = plain.str.replace_all("[ ']", "").zip_with(spaced, plain)
        numbers = plain.cast(pl.Float64, strict=False)
    return numbers.to_numpy()


def _steps_like_days(numbers: Floats) -> bool:
    steps = np.diff(np.unique(numbers))
    step = float(np.median(steps)) if len(steps) else 1.0
    # An hour is 0.041667 days, and no logger waits that many seconds.
    is_odd = abs(step - round(step, 2)) > 1e-4 and abs(step * 48 - round(step * 48)) < 1e-3
    return step < 0.02 or is_odd


def _split(cells: pl.Series) -> pl.DataFrame:
    """Each timestamp's seconds, and its text without them."""
    plain = cells.str.strip_chars().str.replace(_COMPACT, "${1}-${2}-${3} ${4}:${5}:${6}")
    # HWiNFO writes 8:0:5 for 08:00:05.
    plain = plain.str.replace(r"(\d):(\d):", "${1}:0${2}:")
    plain = plain.str.replace(r"^([^:]*\d:\d\d):(\d)(\D|$)", "${1}:0${2}${3}")
    before, second, after = pl.col("1"), pl.col("2"), pl.col("3")
    return (
        plain.str.extract_groups(_PARTS)
        .struct.unnest()
        .select(
            minute=before + ":" + after.fill_null(""),
            second=second.str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0.0),
        )
    )


def _split_regular(cells: pl.Series) -> pl.DataFrame:
    """As `_split`, but several times faster on the usual fixed-width forms."""
    regular = _REGULAR.fullmatch(cells[len(cells) // 2] or "")
    if not regular:
        return _split(cells)
    width, zone = len(regular[1]), regular[2]
    cell = pl.first()
    minute, second = cell.str.head(width), cell.str.slice(width)
    if zone:
        minute = minute + zone
        second = pl.when(second.str.ends_with(zone)).then(second.str.strip_suffix(zone))
    parts = cells.to_frame().select(minute=minute, second=second.cast(pl.Float64, strict=False))
    odd = parts["second"].is_null().arg_true()
    if len(odd):
        others = _split(cells.gather(odd))
        parts = pl.DataFrame([part.scatter(odd, others[part.name]) for part in parts])
    return parts
