"""Where each device has sat, and since when. History follows the hardware; this follows moves."""

import msgspec

from thermoledger.model.devices import Device
from thermoledger.store import documents
from thermoledger.store.database import Connection
from thermoledger.store.documents import Document

KIND = "slot"


class Slot(msgspec.Struct, frozen=True):
    host: str
    index: int | None


def slots(connection: Connection, device_id: str | None = None) -> list[Document[Slot]]:
    """By device id, then in order of arrival."""
    return documents.find(connection, KIND, Slot, key=device_id)


def forget_slots(
    connection: Connection, device_id: str, since_s: float, until_s: float, goes_on: bool = False
) -> Slot | None:
    """Drop the moves of a period, and return the device's latest slot.

    `goes_on` says that the device has later readings, which were taken where it had moved to.
    """
    known = slots(connection, device_id)
    gone = [found for found in known if since_s <= found.time_s < until_s]
    documents.remove(connection, KIND, key=device_id, since_s=since_s, before_s=until_s)
    if gone and goes_on and all(found.time_s != until_s for found in known):
        documents.put(connection, KIND, [Document(device_id, until_s, gone[-1].body)])
    left = slots(connection, device_id)
    return left[-1].body if left else None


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
        documents.remove(connection, KIND, key=device.id, since_s=since_s, before_s=since_s + 1e-4)
    documents.put(connection, KIND, [Document(device.id, time_s, slot)])
