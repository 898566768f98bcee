"""The analysis behind `thermoledger report` and `thermoledger status`, for Python programs.

Both functions return what the command prints with `--json`, and raise `ThermoledgerError` where
it would refuse.
"""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile, default_state_dir

__all__ = ["ThermoledgerError", "report", "status"]

_Path = str | os.PathLike[str]


def report(
    *files: _Path,
    threshold_c: float | Mapping[str, float] | None = None,
    interval_s: float | None = None,
    config: _Path | None = None,
) -> dict[str, Any]:
    """Figures over the whole of these logs. `threshold_c` is the die's, or one for each sensor."""
    from thermoledger.control.figures_json import fleet_json, plain
    from thermoledger.ledger.queries.file_report import report_on
    from thermoledger.logs.options import LogNotes, LogOptions
    from thermoledger.logs.reader import read_logs

    thresholds_c: dict[str | None, float] = {}
    if isinstance(threshold_c, Mapping):
        thresholds_c.update(threshold_c.items())
    elif threshold_c is not None:
        thresholds_c[None] = threshold_c
    notes = LogNotes()
    pieces = read_logs(
        [os.fspath(file) for file in files], LogOptions(interval_s=interval_s), notes
    )
    fleet = report_on(pieces, _settings(config), thresholds_c)
    fleet.skipped_rows = notes.skipped_rows
    return plain(fleet_json(fleet))


def status(
    state_dir: _Path | None = None, *, at_s: float | None = None, config: _Path | None = None
) -> dict[str, Any]:
    """The ledger's figures over the sliding window that ends at a Unix time, by default now."""
    from thermoledger.control.figures_json import fleet_json, plain
    from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
    from thermoledger.ledger.head.status import status_now
    from thermoledger.ledger.ledger import open_ledger
    from thermoledger.ledger.queries.status import fleet_status
    from thermoledger.ledger.settings import LedgerSettings

    settings = _settings(config)
    directory = Path(state_dir) if state_dir else default_state_dir()
    with open_ledger(directory, settings.section("ledger", LedgerSettings), create=False) as ledger:
        setup = diagnosis_setup(settings)
        if at_s is None:
            return plain(fleet_json(status_now(ledger, directory, time.time(), setup)))
        ledger.load_journal()
        return plain(fleet_json(fleet_status(ledger, at_s, setup)))


def _settings(config: _Path | None) -> SettingsFile:
    return SettingsFile(Path(config) if config else None)
