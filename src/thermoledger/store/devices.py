"""The devices that the ledger knows."""

import math
from dataclasses import dataclass

import msgspec

from thermoledger.model.devices import HOST_PREFIX, Device, host_device
from thermoledger.store import damage
from thermoledger.store.database import Connection
from thermoledger.store.schema import devices

_ALL = "SELECT id, description, first_s, last_s FROM devices"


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


def remove(connection: Connection, device_id: str) -> None:
    devices.delete(connection, (device_id,))


def newest_s(connection: Connection) -> float:
    return connection.execute("SELECT max(last_s) FROM devices").fetchone()[0] or -math.inf


def described(device_id: str, description: str) -> Device | None:
    """None if the description is damaged."""
    try:
        device = msgspec.json.decode(description, type=Device)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return device if device.id == device_id else None


def _known(device_id: str, description: str, first_s: float, last_s: float) -> KnownDevice:
    if (device := described(device_id, description)) is None:
        damage.note(devices, device_id)
        host = device_id.removeprefix(HOST_PREFIX)
        device = Device(device_id) if host == device_id else host_device(host or None)
    return KnownDevice(device, first_s, last_s)
