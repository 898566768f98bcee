"""A choice of backend, and why."""

from dataclasses import dataclass

from thermoledger.control.placement.load import Backend

REASONS = {
    "round_robin": "its turn had come",
    "least_loaded": "it had the fewest requests",
    "least_queued": "it had the fewest prompt tokens waiting",
    "lowest_debt": "it had the least thermal debt",
    "load_and_heat": "it had the best balance of load, headroom and history",
    "load_only": "its temperature is unknown, and its load was low",
    "prefix_cached": "it has seen the start of this prompt, and has room",
    "safest": "it was the safest backend with room for a high-priority request",
    "last_resort": "it is cooling down, but no other backend had room",
    "shadow": "shadow mode routes by load alone",
    "no_backend": "no backend is available",
    "no_room": "every backend is at its limit",
    "yielded": "the remaining room is kept for requests of higher priority",
}


@dataclass(slots=True)
class Decision:
    """`backend` is None for a refusal. The sentence is built only if it is asked for."""

    backend: Backend | None
    code: str
    outstanding: int = 0
    headroom_k: float | None = None
    debt_minutes: float | None = None
    cached_tokens: int = 0
    shadow: "Decision | None" = None  # in shadow mode, what the policy would have done

    @property
    def numbers(self) -> dict[str, float]:
        if self.backend is None:
            return {}
        numbers = {
            "outstanding": self.outstanding,
            "headroom_k": self.headroom_k,
            "debt_minutes": self.debt_minutes,
            "cached_tokens": self.cached_tokens or None,
        }
        return {name: round(value, 1) for name, value in numbers.items() if value is not None}

    @property
    def reason(self) -> str:
        """One line of ASCII, so that it can stand in a header."""
        figures = ", ".join(f"{name}={value:g}" for name, value in self.numbers.items())
        return f"{REASONS[self.code]} ({figures})" if figures else REASONS[self.code]


def chosen(backend: Backend, code: str, cached_tokens: int = 0) -> Decision:
    return Decision(
        backend, code, backend.outstanding, backend.headroom_k, backend.debt_minutes, cached_tokens
    )
