"""Takes rows whose cells each come with their name, as in JSON and XML."""

import polars as pl

from thermoledger.logs.columns.layout import MAX_COLUMNS, Layout, no_temperature
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.rows.table import LINE, Table
from thermoledger.model.errors import ThermoledgerError

CELLS_PER_BATCH = 200_000
RECORDS_PER_BATCH = 10_000

Record = dict[str, str | None]


class Records:
    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._table = Table(file)
        self._names: dict[str, None] = {}  # all so far, so that a key may be absent from a batch
        self._batch: list[tuple[int, Record]] = []

    def add(self, line: int, record: Record) -> None:
        self._names.update(dict.fromkeys(record))
        if len(self._names) > MAX_COLUMNS:
            raise ThermoledgerError(f"{self._file.name}:{line}: more than {MAX_COLUMNS:,} keys")
        self._batch.append((line, record))
        if len(self._batch) >= min(RECORDS_PER_BATCH, CELLS_PER_BATCH // (len(self._names) + 1)):
            self.flush()

    def finish(self) -> None:
        self.flush()
        if self._names and not self._layout().has_temperature:
            raise no_temperature(self._file.name, self._layout())

    def _layout(self) -> Layout:
        return self._file.roles.layout(list(self._names), by_position=False)

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        layout = self._layout()
        # In a dump that is sorted by metric, the temperatures may still be to come.
        if not batch or not (layout.has_temperature or layout.measured):
            return
        if layout.has_temperature:
            self._table.adopt(layout)
        cells = pl.DataFrame(
            [
                pl.Series(LINE, [line for line, _ in batch]),
                *(
                    pl.Series(c.key, [record.get(c.name) for _, record in batch], pl.String)
                    for c in layout.used
                ),
            ]
        )
        self._table.take(layout, cells)
