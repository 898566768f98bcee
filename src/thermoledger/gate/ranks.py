"""What ranks tell each other. The only collective is an element-wise maximum.

Every list has a fixed length and holds finite numbers, so any transport can carry it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from thermoledger.gate.errors import HeatConfigError
from thermoledger.gate.settings import MODES, TIMEOUT_CHOICES, Settings

Gather = Callable[[list[float]], Iterable[float]]

UNEVEN_BANDS = "the heat gate has bands on some ranks and none on others"

PROTOCOL = 1.0
UNSET = -1000.0  # Below every temperature and duration, so it never wins a maximum.
SHARED_SETTINGS = ("HIGH", "LOW", "mode", "poll_s", "max_wait_s", "on_timeout")


def agree_at_start(
    gather: Gather, settings: Settings | None, refusal: HeatConfigError | None
) -> None:
    """One exchange, after which every rank goes on or every rank raises."""
    own = [PROTOCOL, *_encode(settings)]
    # The maximum of the negated values is the minimum.
    refused, *extremes = map(float, gather([float(bool(refusal)), *own, *(-x for x in own)]))
    if refusal:
        raise refusal
    if refused:
        raise HeatConfigError("the heat gate refused to start on another rank; its log says why")
    highest, lowest = extremes[: len(own)], [-x for x in extremes[len(own) :]]
    if len(lowest) != len(own) or not highest[0] == lowest[0] == PROTOCOL:
        raise HeatConfigError(
            "gather must return the element-wise maximum, and every rank must run the same "
            "version of thermoledger"
        )
    if lowest[1] == UNSET != highest[1]:
        raise HeatConfigError(UNEVEN_BANDS)
    differences = [
        _difference(name, least, most)
        for name, least, most in zip(SHARED_SETTINGS, lowest[1:], highest[1:], strict=True)
        if least != most
    ]
    if differences:
        raise HeatConfigError(f"the heat gate's ranks differ in {', '.join(differences)}")


def _encode(settings: Settings | None) -> list[float]:
    if settings is None:
        return [UNSET] * len(SHARED_SETTINGS)
    return [
        settings.high_c,
        settings.low_c,
        float(MODES.index(settings.mode)),
        settings.poll_s,
        settings.max_wait_s if math.isfinite(settings.max_wait_s) else UNSET,
        float(TIMEOUT_CHOICES.index(settings.on_timeout)),
    ]


def _difference(name: str, least: float, most: float) -> str:
    return f"{name} ({least:g} to {most:g} °C)" if name in ("HIGH", "LOW") else name


class Observation:
    """One rank's view during a wait or, once shared, the view that all of them decide from."""

    __slots__ = ("cancelled", "chunk_s", "early", "hottest_c", "waited_s")

    def __init__(
        self, hottest_c: float | None, early: bool, cancelled: bool, waited_s: float, chunk_s: float
    ) -> None:
        self.hottest_c = hottest_c
        self.early = early  # The pause is not over, so no sensor was read.
        self.cancelled = cancelled
        self.waited_s = waited_s
        self.chunk_s = chunk_s

    def shared(self, gather: Gather) -> Observation:
        own_c = UNSET if self.hottest_c is None else self.hottest_c
        own = [own_c, float(self.early), float(self.cancelled), self.waited_s, self.chunk_s]
        hottest_c, early, cancelled, waited_s, chunk_s = map(float, gather(own))
        known_c = None if hottest_c == UNSET else hottest_c
        return Observation(known_c, bool(early), bool(cancelled), waited_s, chunk_s)
