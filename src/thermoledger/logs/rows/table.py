"""Turns rows of text cells into readings. CSV, dmon, JSON and XML all come through here."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from thermoledger.logs.columns import exported, identity, values
from thermoledger.logs.columns import names as co
from thermoledger.logs.columns.clock import Clock
from thermoledger.logs.columns.layout import Column, Layout, check
from thermoledger.logs.columns.names import Meaning, Owner
from thermoledger.logs.gathering.recording import MAX_DEVICES, LogFile
from thermoledger.logs.options import MAX_EXAMPLES, NoTemperatureError, quoted
from thermoledger.model import channels as ch
from thermoledger.model.devices import Device, Limits, host_device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import CLOCK_SKEW_S, Floats
from thermoledger.sources.power_spikes import IMPOSSIBLE_POWER

LINE = "line"
SAMPLE_ROWS = 1000
Mask = NDArray[np.bool_]
Selection = NDArray[np.intp] | slice

_INDEX_CELL = re.compile(identity.INDEX_PATTERN + r"|GPU-C?I|^\s*$")


@dataclass(frozen=True, slots=True)
class Parsed:
    layout: Layout
    cells: pl.DataFrame
    time_s: Floats | None
    numbers: dict[str, Floats]  # by column key
    faults: list[tuple[Mask, Column, str]]

    @property
    def faulty(self) -> Mask:
        faulty = np.zeros(len(self.cells), bool)
        for rows, _, _ in self.faults:
            faulty |= rows
        return faulty

    def why(self, row: int) -> str:
        column, wanted = next((c, wanted) for rows, c, wanted in self.faults if rows[row])
        return f"{quoted(self.cells[column.key][row] or '')} is not {wanted}"


class Table:
    """Frames have a text column for each used column of the layout, and their line numbers."""

    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._clocks: dict[str, Clock] = {}
        self._devices: dict[object, Device] = {}
        self._dated = False
        self._numbered: bool | None = None
        self._names_hosts: bool | None = None
        self._checked_identity = False
        self._checked_units: set[str] = set()

    def adopt(self, layout: Layout) -> None:
        """Refuses a layout that cannot be read, and notes what it leaves out."""
        check(self._file.name, layout)
        for name in layout.left_out:
            self._file.leave_out(name)
        if layout.note:
            self._file.warn(layout.note)

    def take(self, layout: Layout, cells: pl.DataFrame) -> None:
        """Keeps the rows that can be read, and counts the others as skipped."""
        parsed = self.parse(layout, cells, values.read_columns(layout.measured, cells))
        faulty = parsed.faulty
        (rows,) = faulty.nonzero()
        for row in rows[:MAX_EXAMPLES].tolist():
            self._file.skip(cells[LINE][row], parsed.why(row))
        self._file.notes.skipped_rows += len(rows[MAX_EXAMPLES:])
        self.keep(parsed, ~faulty)

    def parse(self, layout: Layout, cells: pl.DataFrame, numbers: dict[str, Floats]) -> Parsed:
        faults = []
        time_s = None
        if time := layout.first(co.TIME) or layout.first(co.DATE):
            time_s = self._times(layout, time, cells)
            faults.append((np.isnan(time_s), time, "a time"))
        if index := layout.first(co.INDEX):
            faults.append((self._bad_indices(cells[index.key]), index, "a GPU's index"))
        for column in layout.temperatures:
            faults.append((numbers[column.key] == values.GARBLED, column, "a temperature"))
        if layout.temperatures and not time:
            faults.append((_is_prose(layout, cells), layout.temperatures[0], "a temperature"))
        return Parsed(layout, cells, time_s, numbers, faults)

    def keep(self, parsed: Parsed, rows: Mask) -> None:
        if not rows.all():
            parsed = _select(parsed, rows)
        for part in self._by_metric(parsed):
            if len(part.cells) and part.layout.measured:
                self._add(part)

    def _times(self, layout: Layout, time: Column, cells: pl.DataFrame) -> Floats:
        file, written = self._file, cells[time.key]
        date = layout.first(co.DATE)
        if date and date is not time and written.str.contains(r"^\s*\d+:").any():
            written = cells[date.key].str.strip_chars() + " " + written.str.strip_chars()
        if time.name not in self._clocks:
            self._clocks[time.name] = Clock(file.name, time.meaning.unit, file.options, file.notes)
        clock = self._clocks[time.name]
        time_s = clock.seconds(written)
        self._dated = bool(clock.dated)
        if clock.dated is False and time.meaning.rank >= 0 and time.name.lower() == "epoch":
            raise ThermoledgerError(
                f"{file.name}: {quoted(time.name)} is too small for Unix time and may count a "
                f"training's epochs; give --column {time.name}=ignore, or =time if it is seconds"
            )
        return time_s

    def _bad_indices(self, cells: pl.Series) -> Mask:
        if self._numbered is None and cells.null_count() < len(cells):
            share = cells.head(SAMPLE_ROWS).str.contains(identity.INDEX_PATTERN).mean()
            self._numbered = isinstance(share, float) and share >= 0.5
        spellings = cells.unique().drop_nulls().to_list() if self._numbered else []
        if bad := [spelling for spelling in spellings if not _INDEX_CELL.search(spelling)]:
            return cells.is_in(bad).fill_null(False).to_numpy()
        return np.zeros(len(cells), bool)

    def _by_metric(self, parsed: Parsed) -> Iterator[Parsed]:
        """Where rows name their own metric, each metric's rows as a table of that column."""
        layout = parsed.layout
        if not (pair := layout.metric_and_value):
            yield parsed
            return
        if parsed.time_s is None:
            raise ThermoledgerError(f"{self._file.name}: a table of metrics needs a time column")
        metric, value = pair
        keys = [metric.key, *(unit.key for unit in [layout.first(co.UNIT)] if unit)]
        others = [c for c in layout.columns if c not in pair and not c.meaning.is_measured]
        for (name, *units), rows in self._groups(parsed.cells, keys):
            meaning = self._metric_meaning(name or "", value, "".join(filter(None, units)))
            if meaning:
                column = Column(value.position, name or "", meaning)
                part = _select(parsed, rows)
                only = Layout(layout.names, (*others, column))
                yield replace(part, layout=only, numbers=values.read_columns([column], part.cells))

    def _metric_meaning(self, name: str, value: Column, unit: str) -> Meaning | None:
        in_degrees = value.meaning.is_temperature
        meaning = self._file.roles.stated(name) or co.recognise(
            f"{name} temp {value.meaning.unit or ''} {unit}" if in_degrees else f"{name} {unit}"
        )
        if meaning is None and name.strip().lower() in ch.TEMPERATURES:
            meaning = co.recognise(f"{name} temp {unit}")
        if meaning.role == co.UNCLEAR if meaning else co.looks_important(f"{name} {unit}"):
            self._file.leave_out(name)
        return meaning if meaning and meaning.is_measured else None

    def _groups(
        self, cells: pl.DataFrame, keys: list[str]
    ) -> list[tuple[tuple[str | None, ...], Selection]]:
        if not keys:
            return [((), slice(None))]
        numbered = cells.select(keys).with_row_index("row")
        groups = numbered.group_by(keys, maintain_order=True).agg("row")
        if len(groups) > MAX_DEVICES:
            raise ThermoledgerError(
                f"{self._file.name}: has more than {MAX_DEVICES:,} devices or metrics; if a "
                "column only numbers the rows, give --column NAME=ignore"
            )
        rows = groups["row"].explode().to_numpy().astype(np.intp)
        each = np.split(rows, groups["row"].list.len().to_numpy().cumsum()[:-1])
        return list(zip(groups.select(keys).rows(), each, strict=False))

    def _add(self, parsed: Parsed) -> None:
        file = self._file
        self._check_units(parsed)
        _note_future(parsed, file)
        by_owner = _channels(parsed, file)
        named = self._naming_columns(parsed)
        groups = self._groups(parsed.cells, [column.key for column in named.values()])
        self._check_identity(parsed, named, groups)
        for key, rows in groups:
            id_cells = dict(zip(named, key, strict=True))
            if identity.is_mig_slice(id_cells):
                file.warn("rows of MIG slices repeat their GPU's readings and are left out")
                continue
            # Without times, each GPU's row repeats the host's reading and is no further tick.
            repeats_host = parsed.time_s is None and key != groups[0][0] and co.HOST not in id_cells
            for owner, channels in by_owner.items():
                if not (owner.is_host and repeats_host):
                    self._add_device(parsed, rows, owner, id_cells, channels)

    def _naming_columns(self, parsed: Parsed) -> dict[str, Column]:
        """The columns that say whose row it is, by role."""
        roles = dict.fromkeys((*co.IDENTITY, co.NAME, *exported.DEVICE_COLUMNS))
        named = {role: column for role in roles if (column := parsed.layout.first(role))}
        if self._names_hosts is None:
            name = named.get(co.NAME)
            may = name and name.name.lower() == "name" and named.keys() <= {co.NAME, co.INDEX}
            self._names_hosts = bool(may and name and identity.are_hosts(parsed.cells[name.key]))
        if self._names_hosts and co.NAME in named and not self._file.options.host:
            named.setdefault(co.HOST, named.pop(co.NAME))
        return named

    def _add_device(
        self,
        parsed: Parsed,
        rows: Selection,
        owner: Owner,
        id_cells: dict[str, str | None],
        channels: dict[str, Floats],
    ) -> None:
        own = {channel: column[rows] for channel, column in channels.items()}
        last_row = -1 if isinstance(rows, slice) else int(rows[-1])
        # A wide fleet's devices come round again in every block of the file.
        key = owner, tuple(id_cells.items()), _limits(parsed, owner, last_row)
        if (device := self._devices.get(key)) is None:
            if len(self._devices) > 2 * MAX_DEVICES:
                self._devices.clear()
            device = self._devices[key] = self._device(owner, id_cells, key[-1])
        if (
            self._numbered
            and co.LEDGER_ID not in id_cells
            and device.kind == "gpu"
            and identity.is_unplaced(device)
        ):
            has_reading = ~np.isnan(list(own.values())).all(axis=0)
            for line in parsed.cells[LINE].to_numpy()[rows][has_reading].tolist():
                self._file.skip(line, "the row does not say which GPU it is")
            return
        time_s = None if parsed.time_s is None else parsed.time_s[rows]
        interval_s = None
        if interval := parsed.layout.first(co.INTERVAL):
            cells = parsed.cells[interval.key][rows]
            interval_s = values.read_columns([interval], cells.to_frame())[interval.key]
        dated = self._dated and time_s is not None
        self._file.add(device, time_s, own, dated=dated, interval_s=interval_s)

    def _device(self, owner: Owner, id_cells: dict[str, str | None], limits: Limits) -> Device:
        host = owner.host or identity.text_of(id_cells.get(co.HOST)) or self._file.options.host
        if owner.is_host:
            return host_device(host)
        if owner.gpu is not None or owner.uuid:
            index = None if owner.gpu is None else str(owner.gpu)
            name = owner.model or id_cells.get(co.NAME)
            id_cells = {co.INDEX: index, co.UUID: owner.uuid, co.NAME: name}
        device = identity.device_of(id_cells, host, limits)
        return exported.device_of(id_cells, device) if co.LEDGER_ID in id_cells else device

    def _check_units(self, parsed: Parsed) -> None:
        for column in parsed.layout.temperatures:
            if column.name not in self._checked_units:
                self._checked_units.add(column.name)
                cells, numbers = parsed.cells[column.key], parsed.numbers[column.key]
                if column.meaning.is_assumed:
                    self._check_assumed(column, numbers)
                if values.may_be_fahrenheit(column, cells, numbers):
                    name = quoted(column.name) if column.name else column.position + 1
                    raise ThermoledgerError(
                        f"{self._file.name}: column {name} states no unit and is too hot for "
                        f"°C; give --column {name}=die_f if it is °F, or =die_c"
                    )

    def _check_assumed(self, column: Column, numbers: Floats) -> None:
        if not values.could_be_die(numbers):
            raise NoTemperatureError(
                f"{self._file.name}: column {column.position + 1} names no metric, and its values "
                "are not those of a die in °C; export the temperature's panel, or say what the "
                "column holds with --column POSITION=ROLE"
            )
        self._file.warn("its series name no metric, so they are taken for die temperatures in °C")

    def _check_identity(
        self,
        parsed: Parsed,
        named: dict[str, Column],
        groups: list[tuple[tuple[str | None, ...], Selection]],
    ) -> None:
        """Refuse to take several GPUs for one, or each row for a GPU."""
        if self._checked_identity:
            return
        self._checked_identity = True
        name, index = self._file.name, named.get(co.INDEX)
        if (
            index
            and co.LEDGER_ID not in named
            and parsed.time_s is not None
            and _numbers_rows(parsed, index)
        ):
            raise ThermoledgerError(
                f"{name}: {quoted(index.name)} seems to number the rows, not the GPUs; "
                f"give --column {quoted(index.name)}=ignore, or =index if it does number GPUs"
            )
        own = [c for c in parsed.layout.temperatures if not c.meaning.of_host]
        if named.keys() - {co.HOST, co.NAME} or parsed.time_s is None or not own:
            return
        hosts = self._groups(parsed.cells, [named[co.HOST].key] if co.HOST in named else [])
        rows = hosts[0][1]
        if burst := identity.rows_per_burst(parsed.time_s[rows], parsed.numbers[own[0].key][rows]):
            raise ThermoledgerError(
                f"{name}: has {burst} rows for each moment, but no column says which GPU each is; "
                "log `index` or `uuid` too, or give --column NAME=index. If it is one GPU read "
                "faster than its clock ticks, give --interval and --column NAME=ignore for the time"
            )


def _is_prose(layout: Layout, cells: pl.DataFrame) -> Mask:
    """Rows with neither a number nor a mark for a missing one, where nothing else tells."""
    reading = r"(?i)^\s*([-+−.\d\[]|gpu|n/?a|null|none|err)"
    numeric = [c for c in layout.used if c.meaning.is_measured or c.meaning.role == co.INDEX]
    signs = (pl.col(c.key).str.contains(reading).fill_null(False) for c in numeric)
    return ~cells.select(pl.any_horizontal(signs)).to_series().to_numpy()


def _select(parsed: Parsed, rows: Mask | Selection) -> Parsed:
    return Parsed(
        parsed.layout,
        parsed.cells[np.arange(len(parsed.cells))[rows]],
        None if parsed.time_s is None else parsed.time_s[rows],
        {key: column[rows] for key, column in parsed.numbers.items()},
        [],
    )


def _channels(parsed: Parsed, file: LogFile) -> dict[Owner, dict[str, Floats]]:
    by_owner: dict[Owner, dict[str, Floats]] = {}
    for column in parsed.layout.measured:
        meaning, written = column.meaning, parsed.numbers[column.key]
        numbers = values.possible(written, meaning.role)
        if meaning.is_temperature and numbers is not written:
            _note_impossible(parsed, column, np.isnan(numbers) & ~np.isnan(written), file)
        if meaning.role == ch.POWER_W and (written[np.isnan(numbers)] > 0).any():
            file.warn(IMPOSSIBLE_POWER)
        channels = by_owner.setdefault(meaning.owner, {})
        if (
            meaning.role == ch.DIE
            and (lost := values.lost_rows(parsed.cells[column.key], written)) is not None
        ):
            channels[ch.LOST] = lost
        for channel, new in values.as_channels(meaning.role, numbers).items():
            channels[channel] = values.combine(channel, channels.get(channel), new)
    return by_owner


def _note_impossible(parsed: Parsed, column: Column, rows: Mask, file: LogFile) -> None:
    if rows.any() and not file.first_impossible:
        row = int(rows.argmax())
        cell = quoted(parsed.cells[column.key][row])
        file.first_impossible = f"{cell} on line {parsed.cells[LINE][row]}"


def _note_future(parsed: Parsed, file: LogFile) -> None:
    if file.options.now_s and parsed.time_s is not None and not file.first_future_line:
        future = parsed.time_s > file.options.now_s + CLOCK_SKEW_S
        if future.any():
            file.first_future_line = parsed.cells[LINE][int(future.argmax())]


def _limits(parsed: Parsed, owner: Owner, row: int) -> Limits:
    limits: dict[str, float] = {}
    for column in parsed.layout.columns:
        meaning = column.meaning
        if meaning.role in co.LIMITS and meaning.gpu in (None, owner.gpu):
            limit = values.number(parsed.cells[column.key][row] or "", meaning)
            if 0 < limit < math.inf:
                limits.setdefault(meaning.role, limit)
    return Limits(**limits)


def _numbers_rows(parsed: Parsed, index: Column) -> bool:
    cells = parsed.cells[index.key].head(SAMPLE_ROWS)
    vague = index.meaning.rank >= 0 and "gpu" not in index.name.lower()
    return vague and len(cells) > 16 and cells.n_unique() == len(cells)
