"""The options for reading logs, and the notes and warnings that reading gives."""

from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Literal

from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.workloads import RunLog

MAX_EXAMPLES = 10
MAX_WARNINGS = 20
MAX_QUOTED_CHARACTERS = 60


DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True, slots=True)
class LogOptions:
    interval_s: float | None = None
    host: str | None = None  # for readings that name none
    start_s: float | None = None  # the Unix time at which a log without dates began
    # Pairs of a column's name, or its position from 1, and what it holds.
    columns: tuple[tuple[str, str], ...] = ()
    timezone: tzinfo | None = None  # of dates that state none; None is this machine's
    date_order: DateOrder | None = None
    for_storage: bool = False  # refuse to guess a device's identity or a reading's date
    now_s: float | None = None  # if given, a log that is dated later is refused


@dataclass(slots=True)
class LogNotes:
    """Complete once the last piece has been read; all but warnings, before the first."""

    skipped_rows: int = 0
    skipped: list[str] = field(default_factory=list)  # the first few, as "file:line: why"
    warnings: list[str] = field(default_factory=list)
    dated: bool = True  # whether every time is a Unix time
    runs: RunLog = field(default_factory=RunLog, compare=False)  # the pods and jobs that it names
    devices: list[tuple[Device, float, float]] = field(default_factory=list)  # first and last time

    def skip(self, name: str, line: int, why: str) -> None:
        self.skipped_rows += 1
        if len(self.skipped) < MAX_EXAMPLES:
            self.skipped.append(f"{name}:{line}: {why}")

    def lines(self) -> list[str]:
        """What to tell the user."""
        count = f"skipped {self.skipped_rows:,} {'row' if self.skipped_rows == 1 else 'rows'}"
        skipped = [count, *(f"  {each}" for each in self.skipped)] if self.skipped_rows else []
        return [*self.warnings, *skipped]

    def warn(self, warning: str) -> None:
        if len(self.warnings) < MAX_WARNINGS and warning not in self.warnings:
            self.warnings.append(warning)


class NoTemperatureError(ThermoledgerError):
    """The file is no temperature log. Inside an archive, that only skips the member."""


def quoted(text: str) -> str:
    """A file's own text, made short and safe for a terminal."""
    text = text.strip()
    cut = "…" if len(text) > MAX_QUOTED_CHARACTERS else ""
    return repr(text[:MAX_QUOTED_CHARACTERS] + cut)
