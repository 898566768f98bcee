"""A GPU's temperature as two thermal poles above its inlet, stepped in closed form."""

from dataclasses import dataclass
from math import exp


@dataclass(slots=True)
class Die:
    """The inlet and the resistances may be changed between steps."""

    inlet_c: float
    fast_k_per_w: float
    slow_k_per_w: float
    fast_tau_s: float
    slow_tau_s: float
    fast_k: float = 0.0
    slow_k: float = 0.0

    @property
    def temperature_c(self) -> float:
        return self.inlet_c + self.fast_k + self.slow_k

    def settle(self, power_w: float) -> None:
        self.fast_k = self.fast_k_per_w * power_w
        self.slow_k = self.slow_k_per_w * power_w

    def advance(self, duration_s: float, power_w: float) -> None:
        fast_k, slow_k = self.fast_k_per_w * power_w, self.slow_k_per_w * power_w
        self.fast_k = fast_k + (self.fast_k - fast_k) * exp(-duration_s / self.fast_tau_s)
        self.slow_k = slow_k + (self.slow_k - slow_k) * exp(-duration_s / self.slow_tau_s)
