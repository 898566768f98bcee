"""Which devices and which period to export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from thermoledger.ledger.ledger import Ledger
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError

UTC_TIME = pl.Datetime("us", "UTC")


@dataclass(slots=True)
class Selection:
    devices: list[Device]
    is_whole_fleet: bool
    start_s: float
    end_s: float  # not included
    has_expired_readings: bool = False  # found out as readings are exported


def select(
    ledger: Ledger, names: Sequence[str], start_s: float | None, end_s: float | None
) -> Selection:
    """With no names, every device. What a running server has not folded yet is included."""
    start_s, end_s = start_s or 0.0, math.inf if end_s is None else end_s
    if start_s >= end_s:
        raise ThermoledgerError("--since must be before --until")
    ledger.load_journal()
    if names:
        known = ledger.names()
        devices = {device.id: device for name in names for device in known.devices(name)}
    else:
        devices = {each.device.id: each.device for each in ledger.devices()}
    ordered = sorted(devices.values(), key=lambda d: (d.host or "", d.kind, d.index or 0, d.id))
    return Selection(ordered, not names, start_s, end_s)
