"""The devices that a request names. Routes take a name wherever they take an id."""

import time
from collections.abc import Iterable
from typing import Annotated

from fastapi import Query

from thermoledger.control.figures import DeviceFigures
from thermoledger.model.names import Names, UnknownDeviceError
from thermoledger.model.words import device_label
from thermoledger.server.context import Context

MAX_IDS = 10_000  # in one request
DeviceName = Annotated[
    str, Query(alias="id", description="A device's `id`, `HOST/gpuN` or a host's name")
]


def fleet_names(context: Context) -> Names:
    fleet = context.fleet.columns(time.time())
    newest_first = (-fleet.last_seen_s).argsort(kind="stable").tolist()
    return Names(fleet.devices[row] for row in newest_first if row not in fleet.forgotten)


def named_figures(context: Context, name: str, now_s: float) -> DeviceFigures:
    """Raises UnknownDeviceError, which is answered with 404 and the nearest names."""
    fleet = context.fleet
    found = fleet.figures(name, now_s) or fleet.figures(fleet_names(context).one(name).id, now_s)
    if found is None:
        raise UnknownDeviceError(f"{name!r} has just been removed from the ledger")
    return found


def labels_of(context: Context, device_ids: Iterable[str]) -> dict[str, str]:
    """The short names of those that the fleet knows, by id."""
    now_s = time.time()
    known = {key: context.fleet.figures(key, now_s) for key in device_ids}
    return {key: device_label(figures.device) for key, figures in known.items() if figures}


def event_filter(context: Context, name: str | None) -> tuple[str | None, str | None]:
    """The device id and the host by which to find the events of whatever a name stands for."""
    if not name:
        return None, None
    known = context.fleet.figures(name, time.time())
    first, *others = [known.device] if known else fleet_names(context).devices(name)
    is_whole_host = others or (not known and name == first.host)
    return None if is_whole_host else first.id, first.host
