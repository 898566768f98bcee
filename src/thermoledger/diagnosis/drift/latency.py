"""Slow drift in a backend's time per token, at matched load.

Routers report one `latency` event for each backend, model and hour. Time per token
depends on how many requests share the backend and on how long their prompts are, so each recent
event is compared only with the backend's earliest events at a like load.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass

import numpy as np

from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.findings import HOLD_SHARE
from thermoledger.model.events import Event
from thermoledger.model.series import Floats

LOOKBACK_S = 90 * DAY_S
BASELINE_S = 7 * DAY_S
RECENT_S = 3 * DAY_S
MIN_HISTORY_S = 7 * DAY_S
MIN_MATCHED_EVENTS = 6
MIN_NEIGHBOURS = 3
SIGMAS = 3.0
MAX_EVENTS_COMPARED = 700  # Several routers may report the same backend.
# Loads are alike within these factors; a line through the neighbours takes out what remains.
LIKE_LOAD = np.log([1.2, 1.3])
NUMBERS = ("time_per_token_ms", "concurrency", "prompt_bytes")


@dataclass(frozen=True, slots=True)
class LatencyDrift:
    subject: str
    device_ids: tuple[str, ...]
    reason: str
    numbers: dict[str, float]


def latency_drifts(
    events: Iterable[Event], now_s: float, threshold: float = 0.05, open_ids: Set[str] = frozenset()
) -> list[LatencyDrift]:
    """The backends whose last three days are slower than their first by `threshold` or more.

    `open_ids` are the GPUs that already have this finding. Their backends need less to keep it.
    """
    # Another model or another GPU starts a new history. Whole replies include their prefill, so
    # they have a code, and a history, of their own.
    histories: dict[tuple[str, tuple[str, ...], str], list[list[float]]] = defaultdict(list)
    for event in events:
        numbers = [event.numbers.get(name, 0.0) for name in NUMBERS]
        usable = event.kind == "latency" and all(0 < number < np.inf for number in numbers)
        if usable and now_s - LOOKBACK_S <= event.time_s <= now_s:
            key = (event.subject or "", tuple(sorted(event.device_ids)), event.code)
            histories[key].append([event.time_s, *numbers])
    drifts: dict[tuple[str, tuple[str, ...]], LatencyDrift] = {}
    for (subject, device_ids, _), rows in sorted(histories.items()):
        share = 1.0 if open_ids.isdisjoint(device_ids) else HOLD_SHARE
        found = _slowdown(np.array(sorted(rows)), now_s, share * threshold, share * SIGMAS)
        if found:
            drift = LatencyDrift(subject, device_ids, _reason(subject, found), found)
            drifts.setdefault((subject, device_ids), drift)
    return list(drifts.values())


def _slowdown(
    rows: Floats, now_s: float, threshold: float, sigmas: float
) -> dict[str, float] | None:
    time_s = rows[:, 0]
    history_s = now_s - time_s[0]
    if history_s < MIN_HISTORY_S:
        return None
    # A young history gets a shorter baseline, so that little of the drift is inside it.
    baseline = _thinned(rows[time_s <= time_s[0] + min(BASELINE_S, history_s / 4)])
    recent = _thinned(rows[time_s > now_s - RECENT_S])
    expected_ms = _expected_ms(baseline, recent)
    matched = np.isfinite(expected_ms)
    if matched.sum() < MIN_MATCHED_EVENTS:
        return None
    recent, expected_ms = recent[matched], expected_ms[matched]
    excess = recent[:, 1] / expected_ms - 1
    slowdown = float(np.median(excess))
    if slowdown < threshold or not _persists(recent[:, 0], excess, threshold):
        return None
    if slowdown < sigmas * _standard_error(excess, len(baseline)):
        return None
    usual_ms = float(np.median(expected_ms))
    return {
        "slowdown_pct": 100 * slowdown,
        "baseline_ms": usual_ms,
        "recent_ms": usual_ms * (1 + slowdown),
        "days": float(np.median(recent[:, 0]) - np.median(baseline[:, 0])) / DAY_S,
    }


def _thinned(rows: Floats) -> Floats:
    return rows[:: len(rows) // MAX_EVENTS_COMPARED + 1]


def _expected_ms(baseline: Floats, recent: Floats) -> Floats:
    """What the baseline took at each recent load, or NaN where it never met such a load."""
    baseline_load, baseline_log_ms = np.log(baseline[:, 2:]), np.log(baseline[:, 1])
    expected_ms = np.full(len(recent), np.nan)
    for row, load in enumerate(np.log(recent[:, 2:])):
        offsets = (baseline_load - load) / LIKE_LOAD
        alike = (np.abs(offsets) <= 1).all(axis=1)
        if alike.sum() < MIN_NEIGHBOURS:
            continue
        offsets, log_ms = offsets[alike], baseline_log_ms[alike]
        # A load beyond every neighbour's would be a guess; allow only a tenth of the tolerance.
        if (offsets.min(axis=0) > 0.1).any() or (offsets.max(axis=0) < -0.1).any():
            continue
        centre = offsets.mean(axis=0)
        spread = offsets - centre
        # The ridge keeps the slopes at zero where the load never varied.
        slopes = np.linalg.solve(spread.T @ spread + 0.1 * np.eye(2), spread.T @ log_ms)
        expected_ms[row] = np.exp(np.median(log_ms - offsets @ slopes))
    return expected_ms


def _persists(time_s: Floats, excess: Floats, threshold: float) -> bool:
    """One bad day is no drift: it must show on two days or more, and on every day with data."""
    day = (time_s[-1] - time_s) // DAY_S
    daily = [np.median(excess[day == each]) for each in np.unique(day)]
    return len(daily) >= 2 and bool(min(daily) >= threshold / 2)


def _standard_error(excess: Floats, baseline_count: int) -> float:
    """Of the difference between two medians, from the median absolute deviation."""
    sigma = 1.4826 * np.median(np.abs(excess - np.median(excess)))
    return float(1.2533 * sigma * np.sqrt(1 / len(excess) + 1 / baseline_count))


def _reason(subject: str, numbers: dict[str, float]) -> str:
    return (
        f"{subject} takes {numbers['slowdown_pct']:.0f}% longer per token than "
        f"{numbers['days']:.0f} days ago at the same load "
        f"({numbers['recent_ms']:.1f} ms against {numbers['baseline_ms']:.1f} ms)."
    )
