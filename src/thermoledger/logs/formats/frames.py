"""Tables whose columns have types: Parquet files, and pandas and polars DataFrames."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from thermoledger.logs.columns import names as co
from thermoledger.logs.columns.layout import MAX_COLUMNS, Column, Layout
from thermoledger.logs.files.archives import MAX_EXPANSION, Readable, seekable_copy
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import quoted
from thermoledger.logs.rows.table import LINE, Table
from thermoledger.model.errors import ThermoledgerError

PARQUET_MAGIC = b"PAR1"
CELLS_PER_BATCH = 1 << 20
FREELY_READ_ROWS = 1 << 22


def is_frame(source: object) -> bool:
    """Told without importing pandas, which is not a dependency."""
    is_pandas = hasattr(source, "reset_index") and hasattr(source, "columns")
    return is_pandas or isinstance(source, pl.DataFrame | pl.LazyFrame)


def read_frame(file: LogFile, frame: Any) -> None:
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame = _from_pandas(frame)
    _read(file, frame.lazy().collect().lazy())


def read_parquet(file: LogFile, stream: Readable) -> None:
    with seekable_copy(stream) as copy:
        size = copy.tell()
        try:
            # By name, so that polars reads one part at a time.
            table = pl.scan_parquet(copy.name, glob=False)
            if _row_count(table) > max(FREELY_READ_ROWS, MAX_EXPANSION * size):
                raise ThermoledgerError(
                    f"{file.name}: has over {MAX_EXPANSION} rows for each of its bytes; "
                    "if that is right, save it as CSV"
                )
            _read(file, table)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            cause = quoted(str(error))
            raise ThermoledgerError(f"{file.name}: the Parquet file is damaged: {cause}") from None


def _read(file: LogFile, frame: pl.LazyFrame) -> None:
    schema = frame.collect_schema()
    if len(schema) > MAX_COLUMNS:
        raise ThermoledgerError(f"{file.name}: a table may have {MAX_COLUMNS:,} columns at most")
    layout, table = _layout(file, schema), Table(file)
    table.adopt(layout)
    types = schema.dtypes()
    texts = [_as_text(file, column, types[column.position]) for column in layout.used]
    rows = CELLS_PER_BATCH // len(texts)
    for first in range(0, _row_count(frame), rows):
        cells = frame.slice(first, rows).select(texts).collect()
        table.take(layout, cells.with_row_index(LINE, first + 1))


def _row_count(frame: pl.LazyFrame) -> int:
    return int(frame.select(pl.len()).collect().item())


def _layout(file: LogFile, schema: pl.Schema) -> Layout:
    """Where no column is named as the time, the only one that holds times is."""
    names = [name.strip() for name in schema]
    layout = file.roles.layout(names)
    timed = [n for n, kind in enumerate(schema.dtypes()) if kind in (pl.Datetime, pl.Duration)]
    if len(timed) == 1 and not layout.first(co.TIME) and not file.roles.stated(names[timed[0]]):
        names[timed[0]] = co.TIME
    return file.roles.layout(names)


def _as_text(file: LogFile, column: Column, kind: pl.DataType) -> pl.Expr:
    """The cells as a CSV would have them, so that both are read by the same rules."""
    cells = pl.nth(column.position)
    if kind.is_nested() or kind in (pl.Object, pl.Binary):
        raise ThermoledgerError(
            f"{file.name}: {quoted(column.name)} holds {kind.base_type()} values; give each GPU "
            "a row or a column of its own"
        )
    if isinstance(kind, pl.Datetime):
        cells = cells.dt.convert_time_zone("UTC") if kind.time_zone else cells
        cells = cells.dt.strftime("%Y-%m-%d %H:%M:%S%.6f" + "Z" * bool(kind.time_zone))
    elif kind == pl.Duration:
        cells = cells.dt.total_microseconds() / 1e6 / co.SECONDS.get(column.meaning.unit or "", 1)
    elif kind.is_float():
        cells = cells.fill_nan(None)
    return cells.cast(pl.String).alias(column.key)


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, since polars' own conversion needs pyarrow."""
    index = frame.index
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    named = [
        (each.name, each.to_series()) for each in levels if each.name or each.dtype.kind in "mM"
    ]
    columns: dict[str, pl.Series] = {}
    for label, cells in [*frame.items(), *named]:
        name = _name(label) or "index time"
        while name in columns:
            name += " "
        columns[name] = _from_pandas_column(cells)
    return pl.DataFrame(columns)


def _name(label: object) -> str:
    """A pivoted frame's ("temp", 3) is `temp 3`."""
    parts: Iterable[object] = label if isinstance(label, tuple) else [label]
    return " ".join(str(part) for part in parts if part is not None)


def _from_pandas_column(cells: Any) -> pl.Series:
    kind = cells.dtype.kind
    if kind == "M" and cells.dt.tz is not None:
        in_utc = cells.dt.tz_convert(None).to_numpy("datetime64[us]")
        return pl.Series(in_utc).dt.replace_time_zone("UTC")
    if kind in "mM":
        return pl.Series(cells.to_numpy("datetime64[us]" if kind == "M" else "timedelta64[us]"))
    if kind in "iuf" and (numbers := cells.to_numpy()).dtype.kind in "iuf":
        return pl.Series(numbers)
    missing = cells.isna().tolist()
    texts = [None if absent else str(cell) for cell, absent in zip(cells, missing, strict=True)]
    return pl.Series(texts, dtype=pl.String)
