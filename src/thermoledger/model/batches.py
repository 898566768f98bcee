"""Live readings of many devices, in columns."""

from dataclasses import dataclass

from thermoledger.model.devices import Device
from thermoledger.model.series import Floats


@dataclass(frozen=True, slots=True)
class Batch:
    """Readings that have the same channels, one to a row, in the order of their arrival.

    A device may have several rows. Times and values are rounded as the store keeps them.
    """

    channels: tuple[str, ...]
    devices: list[Device]
    time_s: Floats
    interval_s: Floats  # the usual time between the device's readings
    values: Floats  # a column for each channel
