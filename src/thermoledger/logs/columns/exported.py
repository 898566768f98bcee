"""The columns of the readings that `export` writes, which are read back exactly as they are."""

from dataclasses import replace
from urllib.parse import parse_qsl, urlencode

from thermoledger.logs.columns import names as co
from thermoledger.logs.columns.names import Meaning
from thermoledger.model import channels
from thermoledger.model.devices import HOST_PREFIX, Device
from thermoledger.model.text import from_cell, printable

DEVICE_COLUMNS = (co.LEDGER_ID, co.HOST, co.INDEX, co.NAME, co.IDENTIFIED_BY, co.LABELS)
_PLAIN_COLUMNS = (co.TIME, co.INTERVAL, *DEVICE_COLUMNS, *co.LIMITS)


def column_of(channel: str) -> str:
    """A temperature's column has its unit, as the other channels' names do."""
    return f"{channel}_c" if channels.kind(channel) == "temperature" else channel


def meaning_of(name: str) -> Meaning | None:
    """For a table that has the column `ledger_id`."""
    if name.lower() in _PLAIN_COLUMNS:
        return Meaning(name.lower())
    family, slash, part = name.partition("/")
    channel = family.lower() + slash + part
    sensor = channel[:-2] if channel.lower().endswith("_c") else ""
    if channels.kind(sensor) == "temperature":
        return Meaning(sensor, "c")
    is_channel = family.lower() in channels.BY_NAME and channels.kind(channel) != "temperature"
    return Meaning(channel) if is_channel else None


def device_of(cells: dict[str, str | None], guessed: Device) -> Device:
    """`guessed` is the device as any other table's row would name it."""
    texts = {role: printable(from_cell(cell.strip())) for role, cell in cells.items() if cell}
    device_id = texts.get(co.LEDGER_ID)
    if not device_id:
        return guessed
    return replace(
        guessed,
        id=device_id,
        kind="host" if device_id.startswith(HOST_PREFIX) else "gpu",
        host=texts.get(co.HOST),
        name=texts.get(co.NAME),
        identity="position" if texts.get(co.IDENTIFIED_BY) == "position" else "hardware",
        labels=_labels(texts.get(co.LABELS, "")),
    )


def labels_cell(device: Device) -> str | None:
    """As in a URL's query, so that the cell needs no quoting."""
    return urlencode(device.labels) or None


def _labels(cell: str) -> tuple[tuple[str, str], ...]:
    return tuple((printable(key), printable(value)) for key, value in parse_qsl(cell))
