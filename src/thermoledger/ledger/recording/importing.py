"""Adding recorded readings to the ledger."""

import math
from collections.abc import Iterable, Iterator

from thermoledger.ledger.diagnosis.days import day_of, observe_again, stored_observations
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.folding import Folded
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Series
from thermoledger.store.blocks import DAY_S


def import_series(ledger: Ledger, pieces: Iterable[Series], now_s: float) -> Folded:
    """Each piece is its own transaction, so an import that was cut short can simply be rerun."""
    counts = Folded()
    unobserved: dict[int, set[str]] = {}  # devices, by day
    for series in pieces:
        # A day's grace covers a log from another time zone.
        if series.last_s > now_s + DAY_S:
            raise ThermoledgerError(
                f"{series.device.id} has readings dated {(series.last_s - now_s) / DAY_S:.0f} days "
                "from now. Check the log's dates, --start, and this machine's clock."
            )
        ledger.add(series, counts)
        for day in _days_of(series):
            unobserved.setdefault(day, set()).add(series.device.id)
        # An import that resumes does not offer its finished days again, so they cannot wait.
        _observe_before(day_of(series.first_s), ledger, unobserved, counts)
    _observe_before(math.inf, ledger, unobserved, counts)
    ledger.expire(now_s)  # only now, since observing needs the readings
    return counts


def _observe_before(
    end_day: float, ledger: Ledger, unobserved: dict[int, set[str]], counts: Folded
) -> None:
    for day in sorted(day for day in unobserved if day < end_day):
        for device_id in sorted(unobserved.pop(day)):
            known = stored_observations(ledger, device_id, day * DAY_S, (day + 1) * DAY_S)
            if not known or (device_id, day * DAY_S) in counts.changed_days:
                observe_again(ledger, device_id, [day], known)


def _days_of(series: Series) -> Iterator[int]:
    while series.tracks:
        yield (day := day_of(series.first_s))
        series = series.between((day + 1) * DAY_S, math.inf)
