"""The guards' side of a run: the shipped leases and governor hold each GPU's ceiling."""

import math

import numpy as np

from thermoledger.control.ceilings.lease import Ceiling, Ceilings, Leases
from thermoledger.control.ceilings.settings import HoldSettings
from thermoledger.model.series import Floats
from thermoledger.sim.plant import Plant


class Guards:
    """Their owner allows a clock as low as the speed budget does, and no lower."""

    def __init__(self, plant: Plant, lease_s: float) -> None:
        self._plant, self._lease_s = plant, lease_s
        lowest = plant.scenario.clock_curve.lowest_clock
        self._guards = [
            (
                gpu.id,
                top_mhz,
                Leases(HoldSettings(dry_run=False, min_clock_mhz=round(lowest * top_mhz))),
            )
            for gpu in plant.scenario.gpus
            for top_mhz in [gpu.hardware.max_clock_mhz]
        ]

    def lease(self, ceilings_c: Floats, now_s: float) -> None:
        for (name, _, leases), ceiling_c in zip(self._guards, ceilings_c.tolist(), strict=True):
            if not math.isnan(ceiling_c):
                leases.renew(Ceilings(self._lease_s, [Ceiling(name, ceiling_c)]), now_s)
            leases.expire(now_s)

    def steer(self, now_s: float, readings_c: Floats) -> None:
        clocks = []
        for (name, top_mhz, leases), read_c in zip(self._guards, readings_c.tolist(), strict=True):
            leases.observe(name, now_s, read_c, None, top_mhz)
            demand = leases.demands().get(name)
            clocks.append(demand.value / top_mhz if demand else 1.0)
        self._plant.set_clocks(np.array(clocks))
