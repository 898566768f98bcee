"""What a lower clock costs in speed and saves in power. It depends on the work."""

from dataclasses import dataclass

import numpy as np

from thermoledger.model.series import Floats

# What an owner gives up for a cooler GPU, as a share of its speed. It is `tune`'s usual budget.
SPEED_BUDGET = 0.03


@dataclass(frozen=True, slots=True)
class ClockCurve:
    """Shares of the full clock, and of the speed and the power at it. Straight lines join them."""

    clocks: tuple[float, ...]
    speeds: tuple[float, ...]
    powers: tuple[float, ...]

    def speed(self, clock: Floats) -> Floats:
        return np.interp(clock, self.clocks, self.speeds)

    def power(self, clock: Floats) -> Floats:
        return np.interp(clock, self.clocks, self.powers)

    @property
    def lowest_clock(self) -> float:
        """The lowest within the budget."""
        return float(np.interp(1 - SPEED_BUDGET, self.speeds, self.clocks))


CURVES = {
    # After an RTX PRO 6000 that served 32 streams (Light Heart Labs, MMBT).
    "cheap": ClockCurve((0.42, 0.52, 0.65, 1), (0.76, 0.89, 0.97, 1), (0.52, 0.61, 0.7, 1)),
    # After an RTX 5090 with speculative decoding (noonghunna/club-3090).
    "costly": ClockCurve((0.53, 0.69, 0.84, 1), (0.57, 0.75, 0.89, 1), (0.43, 0.56, 0.75, 1)),
}
