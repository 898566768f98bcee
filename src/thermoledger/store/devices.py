"""The devices that the ledger knows."""

from dataclasses import dataclass

import msgspec

from thermoledger.model.devices import Device
from thermoledger.store.database import Connection
from thermoledger.store.schema import devices

_ALL = "SELECT description, first_s, last_s FROM devices"


@dataclass(frozen=True, slots=True)
class KnownDevice:
    device: Device
    first_s: float
    last_s: float


def load_all(connection: Connection) -> list[KnownDevice]:
    return [_known(*row) for row in connection.execute(_ALL)]


def load(connection: Connection, device_id: str) -> KnownDevice | None:
    row = connection.execute(f"{_ALL} WHERE id = ?", (device_id,)).fetchone()
    return _known(*row) if row else None


def save(connection: Connection, known: KnownDevice) -> None:
    description = msgspec.json.encode(known.device).decode()
    devices.upsert(connection, [(known.device.id, description, known.first_s, known.last_s)])


def _known(description: str, first_s: float, last_s: float) -> KnownDevice:
    return KnownDevice(msgspec.json.decode(description, type=Device), first_s, last_s)
