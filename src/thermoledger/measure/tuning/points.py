"""What each setting of a sweep gave, and which one to choose."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import msgspec

Lever = Literal["clock_mhz", "power_limit_w"]
UNITS: dict[Lever, str] = {"clock_mhz": "MHz", "power_limit_w": "W"}
DEFAULT_BUDGET_PCT = 3.0
# A cap that saves less than both of these is not worth having.
_LEAST_SAVING_PCT, _LEAST_COOLER_K = 3.0, 2.0


class Result(msgspec.Struct, kw_only=True):
    """One setting under one kind of work. An error is one standard error; None is unknown."""

    speed: float  # tokens a second, or runs of a command
    speed_error: float | None = None
    power_w: float
    power_error_w: float | None = None
    settled_c: float | None = None  # of the hottest GPU
    settled_range_c: tuple[float, float] | None = None


class Point(msgspec.Struct, kw_only=True):
    setting: float
    result: Result  # of decoding, where the two are measured apart
    prefill: Result | None = None
    clock_mhz: float | None = None  # as read under load
    visits: int = 1


class Choice(msgspec.Struct, kw_only=True):
    """A point, against the highest setting that was measured."""

    point: Point
    is_cap: bool
    speed_change_pct: float
    speed_change_error_pct: float | None
    prefill_speed_change_pct: float | None
    power_change_pct: float
    cooler_k: float | None


class Sweep(msgspec.Struct, kw_only=True):
    lever: Lever
    points: list[Point]  # the highest setting first
    counts_tokens: bool = True
    too_hot: list[float] = []  # settings that had to be given up
    notes: list[str] = []


def against_highest(sweep: Sweep, point: Point) -> Choice:
    top = sweep.points[0]
    own, highest, error_pct, cooler_k = point.result, top.result, None, None
    if own.speed_error is not None and highest.speed_error is not None and point is not top:
        shares = own.speed_error / own.speed, highest.speed_error / highest.speed
        error_pct = round(100 * own.speed / highest.speed * sum(s**2 for s in shares) ** 0.5, 2)
    if own.settled_c is not None and highest.settled_c is not None:
        cooler_k = round(highest.settled_c - own.settled_c, 1)
    prefill_pct = None
    if point.prefill and top.prefill:
        prefill_pct = _change_pct(point.prefill.speed, top.prefill.speed)
    return Choice(
        point=point,
        is_cap=point is not top or bool(sweep.too_hot),
        speed_change_pct=_change_pct(own.speed, highest.speed),
        speed_change_error_pct=error_pct,
        prefill_speed_change_pct=prefill_pct,
        power_change_pct=_change_pct(own.power_w, highest.power_w),
        cooler_k=cooler_k,
    )


def recommend(sweep: Sweep, budget_pct: float) -> Choice:
    """The coolest setting that keeps every kind of work within the budget.

    Power says which is coolest. A temperature also depends on how warm the box was just then.
    """
    choices = [against_highest(sweep, point) for point in sweep.points]
    worthwhile = [
        choice
        for choice in choices[1:]
        if min(choice.speed_change_pct, choice.prefill_speed_change_pct or 0) >= -budget_pct
        and _saves(sweep.points[0], choice)
    ]
    return min(worthwhile, key=lambda choice: _total_w(choice.point), default=choices[0])


def unsettled_steps(points: Sequence[Point]) -> list[float]:
    """The settings that read cooler than a lower one which drew less power."""
    return [
        higher.setting
        for higher, lower in pairwise(points)
        if higher.result.power_w > lower.result.power_w
        and None not in (higher.result.settled_c, lower.result.settled_c)
        and (higher.result.settled_c or 0) < (lower.result.settled_c or 0) - 1
    ]


def _saves(top: Point, choice: Choice) -> bool:
    saving_pct = -_change_pct(_total_w(choice.point), _total_w(top))
    return saving_pct >= _LEAST_SAVING_PCT or (
        saving_pct > 0 and (choice.cooler_k or 0) >= _LEAST_COOLER_K
    )


def _total_w(point: Point) -> float:
    return point.result.power_w + (point.prefill.power_w if point.prefill else 0.0)


def _change_pct(value: float, reference: float) -> float:
    return round(100 * (value / reference - 1), 2) + 0.0
