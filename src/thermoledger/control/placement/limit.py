"""How many requests a backend may have at once while its guard warns or is critical."""

from collections.abc import Iterable
from dataclasses import dataclass

PEAK_WINDOW_S = 120.0


def worst_state(states: Iterable[str | None]) -> str:
    found = set(states)
    return "critical" if "critical" in found else "warning" if "warning" in found else "normal"


@dataclass(slots=True)
class GuardLimit:
    """At a warning it is half of the backend's recent peak, and at critical it is 0."""

    state: str = "normal"
    peak: int = 0  # of its outstanding requests; the caller raises it
    _earlier_peak: int = 0
    _peak_since_s: float = 0.0
    _halved: int = 1

    def age_peak(self, outstanding: int, now_s: float) -> None:
        # Under a limit the peak says nothing of demand, and each warning would halve it again.
        if self.state != "normal":
            self._peak_since_s = now_s
        elif now_s - self._peak_since_s > PEAK_WINDOW_S:
            self._earlier_peak, self.peak, self._peak_since_s = self.peak, outstanding, now_s

    def set_state(self, state: str) -> None:
        if self.state == "normal":
            self._halved = max(1, max(self.peak, self._earlier_peak) // 2)
        self.state = state

    def requests(self, usual: int | None, at_warning: int | None) -> int | None:
        """The arguments are the operator's own limits. None is no limit."""
        if self.state == "critical":
            return 0
        if self.state == "warning":
            limit = at_warning or self._halved
            return min(limit, usual or limit)
        return usual
