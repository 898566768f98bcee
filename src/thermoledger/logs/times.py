"""Times as people give them: a date, or a distance from now."""

import re
import time
from datetime import tzinfo

from thermoledger.logs.dates import parse_time
from thermoledger.model.errors import ThermoledgerError

DEFAULT_SPAN_S = 30 * 86_400
MAX_SPAN_S = 3660 * 86_400
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def time_or_age(
    text: str, now_s: float, zone: tzinfo | None = None, *, ahead: bool = False
) -> float:
    """`14d` is two weeks ago or, with `ahead`, two weeks from now."""
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])", text.strip()):
        age_s = float(age[1]) * _UNITS_S[age[2]]
        return now_s + age_s if ahead else max(0.0, now_s - age_s)
    return now_s if text.strip() == "now" else parse_time(text, zone)


def chosen_span(since: str | None, until: str | None, zone: tzinfo | None) -> tuple[float, float]:
    """The start and end that --since and --until ask for."""
    now_s = time.time()
    end_s = now_s if until is None else min(now_s, time_or_age(until, now_s, zone))
    start_s = end_s - DEFAULT_SPAN_S if since is None else time_or_age(since, now_s, zone)
    if start_s >= end_s:
        raise ThermoledgerError("--since must be in the past, and before --until")
    if end_s - start_s > MAX_SPAN_S:
        raise ThermoledgerError("--since may be ten years before --until at most")
    return max(0.0, start_s), end_s
