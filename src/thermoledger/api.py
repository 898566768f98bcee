"""thermoledger's figures and readings, for Python programs and notebooks.

`report` and `status` return what those commands print with `--json`. `readings` and `figures`
return polars DataFrames. Each raises `ThermoledgerError` where a command would refuse, and logs
a command's notes as warnings.
"""

import logging
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from thermoledger.logs.dates import parse_time, parse_zone
from thermoledger.logs.options import DateOrder, LogNotes, LogOptions
from thermoledger.logs.times import chosen_span, time_or_age
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile, default_state_dir

# numpy, polars and the database load with the first call, so that importing this stays quick.
if TYPE_CHECKING:
    import polars as pl

    from thermoledger.ledger.ledger import Ledger
    from thermoledger.model.series import Series

__all__ = ["ThermoledgerError", "figures", "readings", "report", "status"]

_log = logging.getLogger(__name__)
_Path = str | os.PathLike[str]
_Time = str | float | datetime
_PROMETHEUS = "prometheus:"


class _OtherOptions(TypedDict, total=False):
    host: str | None
    start: _Time | None
    columns: Mapping[str, str] | Mapping[int, str] | None
    timezone: str | tzinfo | None
    date_order: DateOrder | None
    since: _Time | None
    until: _Time | None
    state_dir: _Path | None
    store: str | None


class _Options(_OtherOptions, total=False):
    """The flags of `thermoledger report` that say what to read."""

    interval_s: float | None
    config: _Path | None


def report(
    *files: object,
    threshold_c: float | Mapping[str, float] | None = None,
    interval_s: float | None = None,
    config: _Path | None = None,
    html: _Path | None = None,
    price: float | None = None,
    **others: Unpack[_OtherOptions],
) -> dict[str, Any]:
    """Figures over the whole of these logs: paths, file objects or DataFrames.

    `threshold_c` is the die's, or one for each sensor. `html` also writes the page. The other
    options are named after the command's flags: `interval_s`, `host`, `start`, `columns` (a
    mapping of name or position to role), `timezone`, `date_order`, and `config`. `since` and
    `until` make it a review of that period: with no log, of the ledger in `state_dir` or `store`.
    `price` is that of a GPU-hour, for a review.
    """
    from thermoledger.control.figures_json import fleet_json, plain
    from thermoledger.control.review.review import Span
    from thermoledger.control.review.settings import ReviewSettings
    from thermoledger.reporting import Inputs, make_report

    options: _Options = {**others, "interval_s": interval_s, "config": config}
    _check(options)
    thresholds_c: dict[str | None, float] = {}
    if isinstance(threshold_c, Mapping):
        thresholds_c.update(threshold_c.items())
    elif threshold_c is not None:
        thresholds_c[None] = threshold_c
    notes = LogNotes()
    since, until = _as_text(options.get("since")), _as_text(options.get("until"))
    span = Span(*chosen_span(since, until, _zone(options))) if since or until else None
    if span is None and not files:
        raise ThermoledgerError('give a log, or review the ledger with since, such as since="30d"')
    names = [os.fspath(f) if isinstance(f, str | os.PathLike) else type(f).__name__ for f in files]
    settings = _settings(options.get("config"))
    prices = settings.section("review", ReviewSettings, gpu_hour_price=price)
    read = partial(_read, files, options, notes)
    inputs = Inputs(names, read, notes, partial(_open, options, thresholds_c))
    fleet = make_report(inputs, settings, thresholds_c, span, prices, Path(html) if html else None)
    return plain(fleet_json(fleet))


def readings(
    *files: object, devices: str | Sequence[str] = (), **options: Unpack[_Options]
) -> "pl.DataFrame":
    """A row for each device and moment, with the columns that `thermoledger export` writes.

    Logs are given as to `report`. With none, it reads the ledger in `state_dir` or `store`, from
    `since` to `until`. `devices` are names such as "node-1/gpu3".
    """
    import polars as pl

    from thermoledger.ledger.export.readings import all_readings, stored_readings
    from thermoledger.ledger.export.selection import select
    from thermoledger.model.names import Names

    _check(options)
    names = [devices] if isinstance(devices, str) else devices
    if not files:
        start_s, end_s = (
            None if text is None else time_or_age(text, time.time(), _zone(options))
            for text in (_as_text(options.get("since")), _as_text(options.get("until")))
        )
        with _open(options) as ledger:
            selection = select(ledger, names, start_s, end_s)
            table = pl.concat(stored_readings(ledger, selection))
        if selection.has_expired_readings:
            _log.warning("the readings of some days in this period have expired")
        return table
    notes = LogNotes()
    pieces = list(_read(files, options, notes))
    known = Names(series.device for series in pieces)
    chosen = {device.id for name in names for device in known.devices(name)}
    table = all_readings(each for each in pieces if not names or each.device.id in chosen)
    is_dated = notes.dated or options.get("start") is not None
    return (
        table if is_dated else table.with_columns(pl.col("time").cast(pl.Int64).cast(pl.Duration))
    )


def figures(result: Mapping[str, Any]) -> "pl.DataFrame":
    """What `report` or `status` returned, with a row for each device, worst first."""
    from thermoledger.ledger.export.figures import device_table

    return device_table(result)


def status(
    state_dir: _Path | None = None, *, at_s: float | None = None, config: _Path | None = None
) -> dict[str, Any]:
    """The ledger's figures over the sliding window that ends at a Unix time, by default now."""
    from thermoledger.control.figures_json import fleet_json, plain
    from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
    from thermoledger.ledger.head.status import status_now
    from thermoledger.ledger.queries.status import fleet_status

    settings = _settings(config)
    directory = Path(state_dir) if state_dir else default_state_dir()
    with _open({"state_dir": directory, "config": config}) as ledger:
        setup = diagnosis_setup(settings)
        if at_s is None:
            return plain(fleet_json(status_now(ledger, directory, time.time(), setup)))
        ledger.load_journal()
        return plain(fleet_json(fleet_status(ledger, at_s, setup)))


def _settings(config: _Path | None) -> SettingsFile:
    return SettingsFile(Path(config) if config else None)


def _open(options: _Options, thresholds_c: Mapping[str | None, float] | None = None) -> "Ledger":
    from thermoledger.ledger.ledger import open_ledger
    from thermoledger.ledger.settings import with_options

    file = _settings(options.get("config"))
    settings = with_options(file, options.get("store"), thresholds_c or {})
    directory = Path(options.get("state_dir") or default_state_dir())
    return open_ledger(directory, settings, create=False)


def _read(
    files: Sequence[object],
    options: _Options,
    notes: LogNotes,
    span_s: tuple[float, float] | None = None,
) -> Iterator["Series"]:
    """`span_s` is what to ask Prometheus for, from a caller that cuts a period out by itself."""
    from thermoledger.logs.reader import read_logs
    from thermoledger.sources.prometheus.history import read_history

    since, until = _as_text(options.get("since")), _as_text(options.get("until"))
    urls = [each for each in files if isinstance(each, str) and each.startswith(_PROMETHEUS)]
    if urls and len(files) > 1:
        raise ThermoledgerError("give prometheus:URL by itself, not beside other inputs")
    if urls:
        span_s = span_s or chosen_span(since, until, _zone(options))
        url, settings = urls[0].removeprefix(_PROMETHEUS), _settings(options.get("config"))
        yield from read_history(url, *span_s, settings, runs=notes.runs)
    elif (since or until) and not span_s:
        raise ThermoledgerError("since and until are not for a file, which is read whole")
    else:
        yield from read_logs(files, _log_options(options), notes)
    for line in notes.lines():
        _log.warning("%s", line)


def _check(options: _Options) -> None:
    for name in sorted(options.keys() - _Options.__optional_keys__):
        known = ", ".join(_Options.__annotations__)
        raise TypeError(f"there is no option {name!r}; the options are {known}")
    interval_s = options.get("interval_s")
    if interval_s is not None and not 0 < interval_s < math.inf:
        raise ThermoledgerError("interval_s must be above 0")
    if options.get("date_order") not in (None, "dmy", "mdy"):
        raise ThermoledgerError('date_order must be "dmy" or "mdy"')


def _log_options(options: _Options) -> LogOptions:
    start, zone = _as_text(options.get("start")), _zone(options)
    return LogOptions(
        interval_s=options.get("interval_s"),
        host=options.get("host"),
        start_s=None if start is None else parse_time(start, zone),
        columns=tuple((str(name), role) for name, role in (options.get("columns") or {}).items()),
        timezone=zone,
        date_order=options.get("date_order"),
    )


def _zone(options: _Options) -> tzinfo | None:
    zone = options.get("timezone")
    return parse_zone(zone) if isinstance(zone, str) else zone


def _as_text(moment: _Time | None) -> str | None:
    return None if moment is None else str(moment)
