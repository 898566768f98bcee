"""Each GPU's cooling as `accept` measured it, for `compare` to measure a later run against."""

from collections.abc import Iterable

import msgspec

from thermoledger.diagnosis.thermal.comparison import Cooling
from thermoledger.ledger.ledger import Ledger
from thermoledger.measure.pairing import Side
from thermoledger.model.devices import Device
from thermoledger.store import documents
from thermoledger.store.documents import Document

KIND = "baseline"


class Baseline(msgspec.Struct, frozen=True):
    device: Device
    cooling: Cooling


def save_baselines(ledger: Ledger, baselines: Iterable[Baseline], now_s: float) -> None:
    with ledger.database.writing() as connection:
        documents.put(connection, KIND, [Document(b.device.id, now_s, b) for b in baselines])


def latest_baselines(ledger: Ledger) -> list[Side]:
    with ledger.database.reading() as connection:
        latest = {found.key: found.body for found in documents.find(connection, KIND, Baseline)}
    return [Side(baseline.device, [baseline.cooling]) for baseline in latest.values()]
