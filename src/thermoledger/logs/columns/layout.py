"""Which of a table's columns give the time, the device and each channel."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from thermoledger.logs.columns import exported
from thermoledger.logs.columns import names as co
from thermoledger.logs.columns.names import Meaning
from thermoledger.logs.options import LogOptions, NoTemperatureError, quoted
from thermoledger.model import channels as ch
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.words import first_few

MAX_COLUMNS = 4096
MAX_LISTED = 12

# What a column's name means, if it is one that a certain tool writes.
Dialect = Callable[[str], Meaning | None]


@dataclass(frozen=True, slots=True)
class Column:
    position: int
    name: str
    meaning: Meaning

    @property
    def key(self) -> str:
        """Its name in a frame, where the file's own could repeat or read as a pattern."""
        return f"c{self.position}"


@dataclass(frozen=True, slots=True)
class Layout:
    names: tuple[str, ...]
    columns: tuple[Column, ...]  # those that were recognised, best first
    left_out: tuple[str, ...] = ()  # they look like a temperature or a power, and are not used
    note: str | None = None

    def first(self, role: str) -> Column | None:
        return next((column for column in self.columns if column.meaning.role == role), None)

    @property
    def measured(self) -> list[Column]:
        return [column for column in self.columns if column.meaning.is_measured]

    @property
    def temperatures(self) -> list[Column]:
        return [column for column in self.columns if column.meaning.is_temperature]

    @property
    def used(self) -> list[Column]:
        unused = (co.IGNORE, co.MARGIN, co.UNCLEAR)
        return [column for column in self.columns if column.meaning.role not in unused]

    @property
    def metric_and_value(self) -> tuple[Column, Column] | None:
        """In a table with one reading a row: the column that names it, and the one that has it."""
        metric, value = self.first(co.METRIC), self.first(co.VALUE)
        if value and not self.temperatures and (metric := metric or self.first(co.NAME)):
            return metric, value
        if metric and len(self.temperatures) == 1:
            return metric, self.temperatures[0]
        return None

    @property
    def has_temperature(self) -> bool:
        return bool(self.temperatures or self.metric_and_value)


class Roles:
    """Recognises columns, with the user's --column flags going first."""

    def __init__(self, options: LogOptions, dialects: Sequence[Dialect] = ()) -> None:
        self._dialects = dialects
        self._stated: dict[str, Meaning] = {}
        self._unmatched: dict[str, str] = {}
        self._layouts = lru_cache(maxsize=64)(self._make_layout)
        for name, role in options.columns:
            meaning = co.stated_meaning(role)
            if meaning is None:
                raise ThermoledgerError(
                    f"--column {name}={role}: {quoted(role)} is not a role; use time, index, uuid, "
                    f"host, name, {', '.join(ch.TEMPERATURES)}, power_w or ignore"
                )
            self._stated[_plain(name)] = meaning
            self._unmatched[_plain(name)] = name

    @property
    def unmatched(self) -> list[str]:
        return list(self._unmatched.values())

    def stated(self, name: str) -> Meaning | None:
        if not self._stated:
            return None
        for spelling in (_plain(name), _plain(name.partition("[")[0])):
            if spelling in self._stated:
                self._unmatched.pop(spelling, None)
                return co.with_details_of(name, self._stated[spelling])
        return None

    def meaning(self, name: str) -> Meaning | None:
        return self.stated(name) or self._recognised(name)

    def _recognised(self, name: str) -> Meaning | None:
        name = unicodedata.normalize("NFKC", name)
        return next(filter(None, (dialect(name) for dialect in self._dialects)), co.recognise(name))

    def layout(self, names: Sequence[str], *, by_position: bool = True) -> Layout:
        return self._layouts(tuple(names), by_position)

    def _make_layout(self, names: tuple[str, ...], by_position: bool) -> Layout:
        is_export = co.LEDGER_ID in map(str.lower, names)
        recognised = []
        for position, name in enumerate(names):
            found = (is_export and exported.meaning_of(name)) or self._recognised(name)
            stated = self.stated(str(position + 1)) if by_position else None
            stated = co.with_details_of(name, stated) if stated else self.stated(name)
            if meaning := _with_owner_of(found, stated) if stated else found:
                recognised.append(Column(position, name, meaning))
        recognised, note = _with_maxima(recognised)
        columns = _without_false_gpus(recognised)
        # Beside a plain `index`, which pandas writes for rows, `gpu` is the better guess.
        columns.sort(key=lambda c: (c.meaning.rank - (_names_gpu_index(c) * 100), c.position))
        columns = _best_temperatures(columns)
        return Layout(names, tuple(columns), _left_out(names, recognised, columns), note)


def check(name: str, layout: Layout) -> None:
    """Refuse a table that has no temperature, or leaves open which column is the one."""
    if not layout.has_temperature:
        raise no_temperature(name, layout)
    seen: dict[tuple[str, co.Owner], Column] = {}
    for column in layout.temperatures:
        meaning = column.meaning
        other = seen.setdefault((meaning.role, meaning.owner), column)
        if other is not column and not meaning.is_series:
            raise ThermoledgerError(
                f"{name}: {quoted(other.name)} and {quoted(column.name)} could both be the "
                f"{meaning.role} temperature; choose with --column NAME={meaning.role}, or give "
                f"each its GPU, as in --column NAME=gpu1_{meaning.role}"
            )


def no_temperature(name: str, layout: Layout) -> NoTemperatureError:
    cause = f"{name}: no temperature column among {listed(list(filter(None, layout.names)))}"
    if margin := layout.first(co.MARGIN):
        cause += f"; {quoted(margin.name)} is a limit or a margin, not a temperature"
    if unclear := layout.first(co.UNCLEAR):
        cause += f"; it is not clear what {quoted(unclear.name)} measures"
    return NoTemperatureError(f"{cause}. If one of them is, name it with --column NAME=die")


def listed(names: Sequence[str]) -> str:
    return first_few([quoted(name) for name in names], MAX_LISTED)


def _with_owner_of(found: Meaning | None, stated: Meaning) -> Meaning:
    """--column gives a series its role. Its labels still say whose it is."""
    if found and found.is_series and stated.is_measured:
        return replace(found, role=stated.role, unit=stated.unit, rank=-1, is_assumed=False)
    return stated


def _with_maxima(columns: list[Column]) -> tuple[list[Column], str | None]:
    """A table of means and maxima is read by its maxima, so that no peak is lost.

    Without a mean beside it, a maximum may as well be a limit.
    """
    if any(column.meaning.role == ch.DIE for column in columns):
        return columns, None
    unclear = [column for column in columns if column.meaning.role == co.UNCLEAR]
    statistics = {column: co.as_statistic(column.name) for column in unclear}
    maxima = {
        column: replace(column, meaning=found[1])
        for column, found in statistics.items()
        if found and found[0] == "max" and ("mean", found[1]) in statistics.values()
    }
    note = (
        f"its temperatures are the maxima in {listed([column.name for column in maxima])}, so "
        "means, minutes above and wear are upper bounds; --column NAME=die takes the means"
    )
    return [maxima.get(column, column) for column in columns], note if maxima else None


def _left_out(
    names: tuple[str, ...], recognised: list[Column], kept: list[Column]
) -> tuple[str, ...]:
    """A second power column fills the first one's holes, so only a full rival counts."""
    unclear = {column.position for column in recognised if column.meaning.role == co.UNCLEAR}
    accounted_for = {column.position for column in kept} - unclear
    powers: dict[tuple[co.Owner, int], Column] = {}
    for column in kept:
        meaning = column.meaning
        is_power = meaning.role == ch.POWER_W and not meaning.is_series
        if is_power and powers.setdefault((meaning.owner, meaning.rank), column) is not column:
            accounted_for.remove(column.position)
    return tuple(
        name
        for position, name in enumerate(names)
        if position in unclear or (position not in accounted_for and co.looks_important(name))
    )


def _without_false_gpus(columns: list[Column]) -> list[Column]:
    """The 1 in `Fan 1 Speed` numbers a fan, unless a GPU 1 has a temperature column."""
    gpus = {None} | {column.meaning.gpu for column in columns if column.meaning.is_temperature}
    return [column for column in columns if column.meaning.gpu in gpus or column.meaning.rank < 0]


def _best_temperatures(columns: list[Column]) -> list[Column]:
    """Drop each temperature column for which there is a better one."""
    best: dict[tuple[str, co.Owner], int] = {}
    return [
        column
        for column in columns
        if not (meaning := column.meaning).is_temperature
        or best.setdefault((meaning.role, meaning.owner), meaning.rank) == meaning.rank
    ]


def _names_gpu_index(column: Column) -> bool:
    meaning = column.meaning
    return meaning.role == co.INDEX and (meaning.rank < 0 or "gpu" in column.name.lower())


def _plain(name: str) -> str:
    return " ".join(name.casefold().split())
