"""Adding recorded readings to the ledger.

Where the ledger has other readings for the same time, they stand, because interleaving two logs
would invent cycles. An import that is killed keeps what it had finished. Where readings have
expired, a gap inside such an hour or day can no longer be filled, and `package_reference_cycles` is
approximate at the seam, since the filter's state there is gone.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.diagnosis.daily.observe import observe_all
from thermoledger.history.tracks import value_count
from thermoledger.ledger.diagnosis.days import (
    day_of,
    forget_observations,
    observe_day,
    put_observations,
    stored_observations,
)
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.folding import Folded
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import CLOCK_SKEW_S, Series
from thermoledger.model.words import duration
from thermoledger.store import revisions
from thermoledger.store.blocks import DAY_S

# A commit costs as much as a short piece, but a server must not wait long for its turn to write.
_PIECES_PER_COMMIT = 256
_VALUES_PER_COMMIT = 200_000


def import_series(
    ledger: Ledger, pieces: Iterable[Series], now_s: float, *, replace: bool = False
) -> Folded:
    """It commits as it goes, so an import that was cut short can simply be run again.

    By the time a piece is asked for, the days before the previous piece's first are complete.
    """
    importer, newest_s = _Importer(ledger, replace), 0.0
    for series in pieces:
        if series.last_s > now_s + CLOCK_SKEW_S:
            raise ThermoledgerError(
                f"{series.device.id} has readings {duration(series.last_s - now_s)} in the future. "
                "Check their dates, and this machine's clock."
            )
        newest_s = max(newest_s, series.last_s)
        importer.add(series)
    importer.finish_days_before(math.inf)
    ledger.expire(now_s, vouched_s=newest_s)  # only now, since observing needs the readings
    return importer.counts


class _Importer:
    def __init__(self, ledger: Ledger, replace: bool) -> None:
        self.counts = Folded()
        self._ledger = ledger
        self._replace = replace
        self._waiting: list[Series] = []
        self._waiting_values = 0
        self._unobserved: dict[int, set[str]] = {}  # devices, by day

    def add(self, series: Series) -> None:
        self._waiting.append(series)
        self._waiting_values += value_count(series.tracks)
        for day in _days_of(series):
            self._unobserved.setdefault(day, set()).add(series.device.id)
        if len(self._waiting) >= _PIECES_PER_COMMIT or self._waiting_values >= _VALUES_PER_COMMIT:
            self._store()
        # An import that resumes does not offer its finished days again, so they cannot wait.
        self.finish_days_before(day_of(series.first_s))

    def finish_days_before(self, end_day: float) -> None:
        for day in sorted(day for day in self._unobserved if day < end_day):
            self._store()
            device_ids = sorted(self._unobserved.pop(day))
            for first in range(0, len(device_ids), _PIECES_PER_COMMIT):
                self._observe(day, device_ids[first : first + _PIECES_PER_COMMIT])

    def _store(self) -> None:
        if not self._waiting:
            return
        counts = self.counts
        touched = Counter((day, s.device.id) for s in self._waiting for day in _days_of(s))
        self._ledger.add_all(self._waiting, counts, replace=self._replace)
        self._waiting, self._waiting_values = [], 0
        # A day that is all in one piece need not be read back. A later piece has it observed again.
        days = [(series, day_of(series.first_s)) for series in counts.new_days]
        days = [(series, day) for series, day in days if touched[day, series.device.id] == 1]
        counts.new_days.clear()
        found = zip(days, observe_all(days), strict=True)
        self._keep({(series.device.id, day): new for (series, day), new in found})
        for series, day in days:
            self._unobserved[day].discard(series.device.id)

    def _observe(self, day: int, device_ids: list[str]) -> None:
        ledger, start_s, found = self._ledger, day * DAY_S, {}
        for device_id in device_ids:
            known = stored_observations(ledger, device_id, start_s, start_s + DAY_S)
            if known and (device_id, start_s) not in self.counts.changed_days:
                continue
            new = observe_day(ledger, device_id, day)
            # A day that has lost readings to expiry keeps what was seen while it was whole.
            if self._replace or (new and (not known or new.covered_s >= known[0].covered_s)):
                found[device_id, day] = new
        self._keep(found)

    def _keep(self, found: Mapping[tuple[str, int], Observation | None]) -> None:
        if not found:
            return
        with self._ledger.database.writing() as connection:
            for (device_id, day), new in found.items():
                if new:
                    put_observations(connection, device_id, [new])
                else:
                    forget_observations(connection, device_id, day * DAY_S, (day + 1) * DAY_S)
            # So that a server's findings follow.
            revisions.note(connection, (device_id for device_id, _ in found))


def _days_of(series: Series) -> Iterator[int]:
    while series.tracks:
        yield (day := day_of(series.first_s))
        if series.last_s < (day + 1) * DAY_S:
            return
        series = series.between((day + 1) * DAY_S, math.inf)
