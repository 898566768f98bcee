"""The fleet at one moment, as arrays with a row for each device."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np

from thermoledger.model.devices import Device
from thermoledger.model.series import Floats


@dataclass(frozen=True, slots=True)
class FleetColumns:
    """NaN is unknown. A device keeps its row for as long as the process runs.

    `devices` is the same object as before until a device is added or described anew.
    """

    at_s: float
    devices: Sequence[Device]
    rows: Mapping[str, int]  # by device id
    last_seen_s: Floats
    resolution_s: Floats
    debt_minutes: Floats
    # Present values by channel, without counters. A value is NaN once it no longer holds, or
    # while every source of its device is lost.
    now: Mapping[str, Floats]
    forgotten: Set[int] = frozenset()  # the rows of devices that the ledger no longer has

    def present(self, channel: str) -> Floats:
        found = self.now.get(channel)
        return np.full(len(self.devices), np.nan) if found is None else found
