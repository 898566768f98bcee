"""Each device's daily observations, which the ledger keeps for good."""

import math
from collections.abc import Iterable

import msgspec

from thermoledger.diagnosis.daily.observation import FORMAT, Observation
from thermoledger.diagnosis.daily.observe import observe
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.slots import slots
from thermoledger.model.errors import ThermoledgerError
from thermoledger.store import documents
from thermoledger.store.blocks import DAY_S
from thermoledger.store.database import Connection
from thermoledger.store.devices import KnownDevice
from thermoledger.store.documents import Document

KIND = "observation"
# The store keeps milliseconds.
_INSTANT_S = 1e-3


def day_of(time_s: float) -> int:
    return int(time_s // DAY_S)


def stored_observations(
    ledger: Ledger, device_id: str, since_s: float | None = None, before_s: float | None = None
) -> list[Observation]:
    with ledger.database.reading() as connection:
        rows = documents.find(
            connection, KIND, Observation, key=device_id, since_s=since_s, before_s=before_s
        )
    found = [row.body for row in rows]
    if any(observation.format > FORMAT for observation in found):
        raise ThermoledgerError(f"{ledger.database.name} was written by a newer thermoledger")
    return found


def store_observations(ledger: Ledger, device_id: str, new: Iterable[Observation]) -> None:
    if observations := list(new):
        with ledger.database.writing() as connection:
            put_observations(connection, device_id, observations)


def put_observations(connection: Connection, device_id: str, new: Iterable[Observation]) -> None:
    documents.put(connection, KIND, [Document(device_id, float(o.day * DAY_S), o) for o in new])


def forget_observations(
    connection: Connection, device_id: str, since_s: float, before_s: float
) -> None:
    """Of the days that begin in this period."""
    documents.remove(connection, KIND, key=device_id, since_s=since_s, before_s=before_s)


def observe_day(
    ledger: Ledger, device_id: str, day: int, until_s: float = math.inf
) -> Observation | None:
    """From the readings that have not expired, if there are any."""
    with ledger.history(device_id) as history:
        series = history.readings(day * DAY_S, min((day + 1) * DAY_S, until_s + _INSTANT_S / 2))
    if not series.tracks:
        return None
    observation = observe(series, day)
    if day < day_of(history.last_s):  # it may have sat elsewhere then
        with ledger.database.reading() as connection:
            earlier = [s.body for s in slots(connection, device_id) if s.time_s <= series.last_s]
        if earlier:
            return msgspec.structs.replace(
                observation, host=earlier[-1].host, index=earlier[-1].index
            )
    return observation


def observe_again(
    ledger: Ledger, device_id: str, days: Iterable[int], known: Iterable[Observation]
) -> list[Observation]:
    """Observe and store these days. Returns all the device's observations."""
    by_day, new = {o.day: o for o in known}, []
    for day in days:
        found = observe_day(ledger, device_id, day)
        # A day that has lost readings to expiry keeps what was seen while it was whole.
        if found and (day not in by_day or found.covered_s >= by_day[day].covered_s):
            by_day[day] = found
            new.append(found)
    store_observations(ledger, device_id, new)
    return [by_day[day] for day in sorted(by_day)]


def unobserved_days(ledger: Ledger, device: KnownDevice, known: list[Observation]) -> range:
    """The days, from its last observation on, that have readings which none has seen."""
    if known and known[-1].last_s >= device.last_s - _INSTANT_S:
        return range(0)
    kept_from_s = device.last_s - (ledger.settings.keep_readings_days + 1) * DAY_S
    first = known[-1].day if known else day_of(device.first_s)
    return range(max(first, day_of(kept_from_s)), day_of(device.last_s) + 1)


def observations_at(
    ledger: Ledger, device: KnownDevice, at_s: float, fresh_days: int
) -> list[Observation]:
    """What was known at a time, with up to `fresh_days` read anew. It stores nothing."""
    stored = stored_observations(ledger, device.device.id)
    known = {o.day: o for o in stored if o.last_s <= at_s + _INSTANT_S}
    until = KnownDevice(device.device, device.first_s, min(device.last_s, at_s))
    for day in unobserved_days(ledger, until, list(known.values()))[::-1][:fresh_days]:
        if found := observe_day(ledger, device.device.id, day, at_s):
            known[day] = found
    return [known[day] for day in sorted(known)]
