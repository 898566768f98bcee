"""Where each device has sat, and since when. History follows the hardware; this follows moves."""

import msgspec

from thermoledger.model.devices import Device
from thermoledger.store import documents
from thermoledger.store.database import Connection
from thermoledger.store.documents import Document

_KIND = "slot"


class Slot(msgspec.Struct, frozen=True):
    host: str
    index: int | None


def slots(connection: Connection, device_id: str | None = None) -> list[Document[Slot]]:
    """By device id, then in order of arrival."""
    return documents.find(connection, _KIND, Slot, key=device_id)


def note_slot(connection: Connection, device: Device, time_s: float) -> None:
    if device.kind != "gpu" or device.host is None:
        return
    slot = Slot(device.host, device.index)
    known = slots(connection, device.id)
    earlier = [found for found in known if found.time_s <= time_s]
    if earlier and earlier[-1].body == slot:
        return
    later = known[len(earlier) :]
    if later and later[0].body == slot:
        # Older history shows that the device was in that slot sooner than was known.
        since_s = later[0].time_s
        documents.remove(connection, _KIND, key=device.id, since_s=since_s, before_s=since_s + 1e-4)
    documents.put(connection, _KIND, [Document(device.id, time_s, slot)])
