"""What `compare` and `headroom` take from the ledger."""

from collections.abc import Callable, Iterator, Sequence

from thermoledger.diagnosis.daily.digest import MODEL_KEPT_DAYS
from thermoledger.diagnosis.thermal.comparison import coolings_of
from thermoledger.ledger.diagnosis.days import day_of, observations_at, stored_observations
from thermoledger.ledger.ledger import Ledger
from thermoledger.measure.headroom import DAYS_USED, Peak, usual_peak
from thermoledger.measure.pairing import Side
from thermoledger.measure.runs import runs_of
from thermoledger.model.devices import HOST_PREFIX, Device
from thermoledger.model.series import Series
from thermoledger.store.blocks import DAY_S
from thermoledger.store.devices import KnownDevice

Span = tuple[float, float]

# Longer periods are compared by their days, which the ledger has already fitted.
_LONGEST_RUN_S = 3 * DAY_S
# Days that no server or import has fitted yet are fitted here, for this many GPUs at most.
_MOST_FITTED_ANEW = 128


def sides_of_periods(
    ledger: Ledger, gpus: Sequence[Device], spans: Sequence[Span], progress: Callable[[float], None]
) -> list[list[Side]]:
    """For each period, the GPUs that have readings in it. A GPU's periods share one method."""
    known = {found.device.id: found for found in ledger.devices()}
    sides: list[list[Side]] = [[] for _ in spans]
    for done, gpu in enumerate(gpus):
        progress(done / len(gpus))
        own = known[gpu.id]
        kept_from_s = own.last_s - ledger.settings.keep_readings_days * DAY_S
        clipped = [(max(start, own.first_s), min(end, own.last_s + 1)) for start, end in spans]
        by_days = any(a < b and (a < kept_from_s or b - a > _LONGEST_RUN_S) for a, b in clipped)
        ids = [key for key in (gpu.id, HOST_PREFIX + (gpu.host or "")) if key in known]
        for side, (start_s, end_s) in zip(sides, clipped, strict=True):
            if start_s >= end_s:
                continue
            if by_days:
                days = stored_observations(ledger, gpu.id, day_of(start_s) * DAY_S, end_s)
                inside = [day for day in days if start_s <= day.first_s and day.last_s < end_s]
                side.append(Side(gpu, coolings_of(inside)))
            else:
                runs = runs_of(_readings(ledger, ids, start_s, end_s))
                side.append(Side(gpu, [cooling for run in runs if (cooling := run.cooling())]))
    return sides


def present_gpus(ledger: Ledger) -> list[KnownDevice]:
    """Leaves out each GPU whose slot another has taken since."""
    in_slot = {}
    for known in sorted(ledger.devices(), key=lambda known: known.last_s):
        gpu = known.device
        if gpu.kind == "gpu":
            in_slot[(gpu.host, gpu.index) if gpu.host and gpu.index is not None else gpu.id] = known
    return list(in_slot.values())


def usual_peaks(
    ledger: Ledger, gpus: Sequence[KnownDevice], progress: Callable[[float], None]
) -> Iterator[Peak | None]:
    for done, known in enumerate(gpus):
        progress(done / len(gpus))
        if len(gpus) <= _MOST_FITTED_ANEW:
            days = observations_at(ledger, known, known.last_s, 1)
            recent = [day for day in days if day.day > day_of(known.last_s) - MODEL_KEPT_DAYS]
            yield usual_peak(known.device, recent)
        else:
            yield _stored_peak(ledger, known, DAYS_USED) or _stored_peak(
                ledger, known, MODEL_KEPT_DAYS
            )


def _stored_peak(ledger: Ledger, known: KnownDevice, day_count: int) -> Peak | None:
    since_s = (day_of(known.last_s) + 1 - day_count) * DAY_S
    return usual_peak(known.device, stored_observations(ledger, known.device.id, since_s))


def _readings(ledger: Ledger, ids: Sequence[str], start_s: float, end_s: float) -> Iterator[Series]:
    for key in ids:
        with ledger.history(key) as history:
            yield history.readings(start_s, end_s)
