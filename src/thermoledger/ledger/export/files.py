"""Writes tables that share their columns as one CSV or Parquet file, in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.text import FORMULA_START

CELLS_PER_BATCH = 1 << 21
_FIRST_COLUMNS = (["time", "ledger_id"], ["start", "id"], ["time", "kind"])


def check_destination(path: Path) -> None:
    """An earlier export is replaced. Any other file may be someone's only copy of a log."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise ThermoledgerError(f"{path}: the name must end in .csv or .parquet")
    if not path.parent.is_dir():
        raise ThermoledgerError(f"{path}: there is no folder {path.parent}")
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        raise ThermoledgerError(f"{path} exists and is not an export, so it is left as it is")


def write_file(tables: Iterable[pl.DataFrame], path: Path) -> int:
    """The file appears only once it is whole. Returns the number of rows."""
    with tempfile.TemporaryDirectory(prefix=".thermoledger-export-", dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        try:
            if path.suffix.lower() == ".csv":
                with draft.open("wb") as file:
                    rows = write_csv(tables, file)
            else:
                rows = _write_parquet(tables, draft)
        except pl.exceptions.ComputeError as error:  # how polars reports a full disk
            raise ThermoledgerError(f"{path}: {error}") from None
        draft.replace(path)
    return rows


def write_csv(tables: Iterable[pl.DataFrame], file: BinaryIO) -> int:
    as_text = pl.col(pl.String).str.replace(f"^({FORMULA_START})", "'${1}")
    rows = 0
    for number, table in enumerate(_batches(tables)):
        text = table.with_columns(as_text).write_csv(
            include_header=not number, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ"
        )
        file.write(text.encode())
        rows += len(table)
    return rows


def _write_parquet(tables: Iterable[pl.DataFrame], path: Path) -> int:
    """polars cannot append to a Parquet file, but it can stream several into one."""
    parts, rows = [], 0
    for number, table in enumerate(_batches(tables)):
        parts.append(path.with_name(f"part{number}"))
        table.write_parquet(parts[-1], compression="lz4")
        rows += len(table)
    pl.scan_parquet(parts, glob=False).sink_parquet(path)
    return rows


def _batches(tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting, cells = [], 0
    for table in tables:
        waiting.append(table)
        cells += table.height * table.width
        if cells >= CELLS_PER_BATCH:
            yield pl.concat(waiting, rechunk=True)
            waiting, cells = [], 0
    if waiting:
        yield pl.concat(waiting, rechunk=True)


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(100)
    if start.startswith(b"PAR1"):
        try:
            return list(pl.read_parquet_schema(path))[:2] in _FIRST_COLUMNS
        except pl.exceptions.PolarsError:
            return False
    return not start or start.decode(errors="replace").split(",")[:2] in _FIRST_COLUMNS
