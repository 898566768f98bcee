"""The pods and Slurm jobs that each GPU ran: one document for each GPU and UTC day."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from thermoledger.model.series import Series
from thermoledger.model.workloads import Run, RunLog, merged
from thermoledger.store import documents
from thermoledger.store.blocks import DAY_S
from thermoledger.store.database import Database
from thermoledger.store.documents import Document

KIND = "workload"
_DEVICES_PER_COMMIT = 256


def store_runs(database: Database, by_device: Mapping[str, Sequence[Run]]) -> None:
    """Runs that are stored already change nothing."""
    device_ids = sorted(by_device)
    for first in range(0, len(device_ids), _DEVICES_PER_COMMIT):
        with database.writing(KIND) as connection:
            changed = []
            for key in device_ids[first : first + _DEVICES_PER_COMMIT]:
                for day_s, new in _by_day(by_device[key]).items():
                    stored = documents.find(
                        connection, KIND, list[Run], key=key, since_s=day_s, before_s=day_s + 1
                    )
                    earlier = stored[0].body if stored else []
                    changed.append(Document(key, day_s, merged([*earlier, *new])))
            documents.put(connection, KIND, changed)


def storing_runs(database: Database, pieces: Iterable[Series], runs: RunLog) -> Iterator[Series]:
    """The same pieces. The runs that came with each are stored first, so an import can resume."""
    for series in pieces:
        store_runs(database, runs.take())
        yield series


def load_runs(
    database: Database, start_s: float, end_s: float, device_id: str | None = None
) -> dict[str, list[Run]]:
    """By device id, those of every day that the period touches."""
    with database.reading() as connection:
        days = documents.find(
            connection, KIND, list[Run], key=device_id, since_s=start_s - DAY_S, before_s=end_s
        )
    found: dict[str, list[Run]] = {}
    for day in days:
        found.setdefault(day.key, []).extend(day.body)
    return {key: merged(runs) for key, runs in found.items()}


def _by_day(runs: Sequence[Run]) -> dict[float, list[Run]]:
    days: dict[float, list[Run]] = {}
    for workload, first_s, last_s in runs:
        for day in range(math.floor(first_s / DAY_S), math.ceil(last_s / DAY_S)):
            day_s = float(day * DAY_S)
            part = Run(workload, max(first_s, day_s), min(last_s, day_s + DAY_S))
            days.setdefault(day_s, []).append(part)
    return days
