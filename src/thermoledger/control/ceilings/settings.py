"""The server's [ceilings] section, and the guard's [guard.ceilings]."""

from thermoledger.model.settings import Section

MAX_LEASE_S = 3600.0


class CeilingSettings(Section, frozen=True, kw_only=True):
    margin_k: float = 6.0  # every ceiling is at least this far below the GPU's limit
    depth_k: float = 8.0  # and this much further for the worst debt, position and fatigue
    lease_s: float = 60.0  # a guard that hears nothing for this long lets go

    def __post_init__(self) -> None:
        ranges = {"margin_k": (0, 40), "depth_k": (0, 40), "lease_s": (1, MAX_LEASE_S)}
        for key, (low, high) in ranges.items():
            if not low <= getattr(self, key) <= high:
                raise ValueError(f"`{key}` must be from {low:g} to {high:g}")


class HoldSettings(Section, frozen=True, kw_only=True):
    """`[guard.ceilings]`: a guard's consent to hold the ledger's ceilings, and its bounds."""

    dry_run: bool = True
    min_clock_mhz: int | None = None  # no ceiling takes the clock below this
    lowest_c: float = 60.0  # a lower ceiling counts as this one

    def __post_init__(self) -> None:
        if self.min_clock_mhz is None and not self.dry_run:
            raise ValueError("set `min_clock_mhz`: `thermoledger tune` finds what a clock costs")
        if self.min_clock_mhz is not None and not 100 <= self.min_clock_mhz <= 20_000:
            raise ValueError("`min_clock_mhz` must be from 100 to 20000")
        if not 30 <= self.lowest_c <= 150:
            raise ValueError("`lowest_c` must be from 30 to 150")
