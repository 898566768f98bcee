"""A guard's black box. It is a ring that is read in place, so it cannot come from a stream."""

from collections.abc import Iterator
from pathlib import Path

from thermoledger.logs.files.lines import Block
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.rows.snapshots import Snapshots
from thermoledger.model.errors import ThermoledgerError
from thermoledger.sources.files.black_box import MAGIC, read_black_box


def recognises(first: Block) -> bool:
    return MAGIC in first.opening().data


def refuse_packed(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    raise ThermoledgerError(f"{file.name}: is a guard's black box; unpack it and give its path")


def read_path(file: LogFile, path: Path) -> None:
    snapshots = Snapshots(file)
    snapshots.add(read_black_box(path))
    snapshots.flush()
