"""Cutting history at the edges of a period, where a reading from outside may hold into it."""

from collections.abc import Sequence
from dataclasses import dataclass

from thermoledger.history.summary import Summary, held_until, join, latest_parts, lone_reading


@dataclass(frozen=True, slots=True)
class Period:
    """A summary, and the time that it should cover: whatever it does not is a gap."""

    summary: Summary
    start_s: float | None = None  # None where no reading came before
    end_s: float | None = None  # None where none has come since


def period_between(
    start_s: float,
    end_s: float,
    inside: Sequence[Summary],
    before: Summary,
    after: Summary,
    rearm_k: float,
) -> Period:
    """The parts `inside` as one, with the time from each edge to its nearest reading."""
    opening = {
        channel: lone_reading(channel, start_s, earlier.last_value, earlier.last_interval_s)
        for channel, part in latest_parts(reversed(inside)).items()
        if (earlier := before.get(channel))
        and start_s < part.first_s
        and earlier.holds_until(part.first_s)
    }
    closing = {
        channel: held_until(channel, part, end_s)
        for channel, part in latest_parts(inside).items()
        if (later := after.get(channel)) and part.last_s < end_s and part.holds_until(later.first_s)
    }
    whole = join([opening, *inside, closing], rearm_k)
    return Period(whole, start_s if before else None, end_s if after else None)
