"""NVLink error rates: which links are getting worse, and how errors go with thermal history."""

import math
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.diagnosis.findings import brief
from thermoledger.model.series import Floats

MIN_WATCHED_S = 3600.0
MIN_DAYS = 6
LATEST_DAYS = 3
WINDOWS_DAYS = (7, 14, 30, 90)
# A GPU has up to 54 counters, each tested daily in four windows, so one test must be strict.
SIGMAS = 4.2
MIN_GROWTH = 2.5
JUMP_GROWTH = 10.0
# A recovery retrains the link, so a handful already matters.
MIN_ERRORS = {"crc": 20, "replay": 20, "recovery": 5}
MIN_DEVICES_TO_CORRELATE = 8
NO_CAUSE = "A correlation is not a cause: busier GPUs are both hotter and send more traffic."
COUNTER_WORDS = {"crc": "CRC errors", "replay": "replays", "recovery": "recoveries"}


class Link(msgspec.Struct, frozen=True):
    link: str | None  # None where the device gives only a total
    counter: str
    per_hour: float
    earlier_per_hour: float | None
    rising: bool


class LinkTrend(msgspec.Struct, frozen=True):
    """A link's rates, with the window of days that shows a rise most surely."""

    link: Link
    sigmas: float
    days: int
    since_s: float
    latest_per_hour: float  # over its last few days


class LinkHistory(msgspec.Struct, frozen=True):
    link: str | None
    counter: str
    time_s: list[float]
    per_hour: list[float]


class Relation(msgspec.Struct, frozen=True):
    """Spearman's correlation across devices, with its 95% interval."""

    history: str
    correlation: float
    interval: tuple[float, float]
    devices: int
    note: str = NO_CAUSE


def link_histories(observations: Sequence[Observation]) -> list[LinkHistory]:
    days = [o for o in observations if o.links_s >= MIN_WATCHED_S]
    return [
        LinkHistory(
            *_link_and_counter(channel),
            [o.first_s for o in days],
            [brief(o.link_errors.get(channel, 0) * 3600 / o.links_s) for o in days],
        )
        for channel in sorted({channel for o in days for channel in o.link_errors})
    ]


def errors_per_hour(observations: Sequence[Observation]) -> float | None:
    watched_s = sum(o.links_s for o in observations)
    errors = sum(sum(o.link_errors.values()) for o in observations)
    return errors * 3600 / watched_s if watched_s >= MIN_WATCHED_S else None


def link_trends(observations: Sequence[Observation]) -> list[LinkTrend]:
    days = [o for o in observations[-WINDOWS_DAYS[-1] :] if o.links_s >= MIN_WATCHED_S]
    day, hours = np.array([o.day for o in days], float), np.array([o.links_s / 3600 for o in days])
    trends = []
    for channel in sorted({channel for o in days for channel in o.link_errors}):
        errors = np.array([o.link_errors.get(channel, 0) for o in days])
        name, counter = _link_and_counter(channel)
        length, sigmas = _strongest_rise(day, errors, hours, MIN_ERRORS[counter])
        earlier, recent = _rates(errors[-length:], hours[-length:])
        link = Link(name, counter, brief(recent), earlier and brief(earlier), sigmas >= SIGMAS)
        latest = float(errors[-LATEST_DAYS:].sum() / hours[-LATEST_DAYS:].sum())
        trends.append(LinkTrend(link, sigmas, length, days[-length].first_s, latest))
    return trends


def relations(errors: Sequence[float], histories: Mapping[str, Sequence[float]]) -> list[Relation]:
    count, found = len(errors), []
    for name, values in histories.items():
        if count >= MIN_DEVICES_TO_CORRELATE and len(set(errors)) > 1 and len(set(values)) > 1:
            correlation = float(np.corrcoef(_ranks(errors), _ranks(values))[0, 1])
            # Fisher's transform, with Bonett and Wright's variance for ranks.
            centre = math.atanh(min(max(correlation, -0.999), 0.999))
            margin = 1.96 * math.sqrt((1 + correlation**2 / 2) / (count - 3))
            interval = (round(math.tanh(centre - margin), 2), round(math.tanh(centre + margin), 2))
            found.append(Relation(name, round(correlation, 2), interval, count))
    return found


def _link_and_counter(channel: str) -> tuple[str | None, str]:
    family, _, link = channel.partition("/")
    return link or None, family.removeprefix("nvlink_")


def _rates(errors: Floats, hours: Floats) -> tuple[float | None, float]:
    """Over the first third of the days, and over the last."""
    third = max(len(errors) // 3, 1)
    earlier = float(errors[:third].sum() / hours[:third].sum()) if len(errors) > 1 else None
    return earlier, float(errors[-third:].sum() / hours[-third:].sum())


def _strongest_rise(day: Floats, errors: Floats, hours: Floats, least: int) -> tuple[int, float]:
    """The window, in days with readings, that shows a rise most surely, and how surely."""
    best = len(day), 0.0
    if len(day) < MIN_DAYS:
        return best
    log_rate = np.log((errors + 0.5) / hours)
    for length in sorted({min(window, len(day)) for window in WINDOWS_DAYS}):
        earlier, recent = _rates(errors[-length:], hours[-length:])
        if recent < MIN_GROWTH * (earlier or 0) or errors[-(length // 3) :].sum() < least:
            continue
        sigmas = _slope_sigmas(day[-length:], log_rate[-length:])
        # A link that breaks overnight has no slope to speak of: two days far exceed all before.
        if errors[-2:].min() >= least and length > 6:
            jumped = log_rate[-2:].min() - log_rate[-length:-2].max() >= math.log(JUMP_GROWTH)
            sigmas = max(sigmas, SIGMAS) if jumped else sigmas
        if sigmas > best[1]:
            best = length, sigmas
    return best


def _slope_sigmas(day: Floats, values: Floats) -> float:
    """Errors come in bursts, so the scatter is measured, not taken to be Poisson's."""
    day, values = day - day.mean(), values - values.mean()
    explained = float(day @ values) ** 2 / float(day @ day * (values @ values) + 1e-12)
    if day @ values <= 0:
        return 0.0
    # Student's t on the normal scale.
    return math.sqrt((len(day) - 2.5) * -math.log(1 - min(explained, 1 - 1e-6)))


def _ranks(values: Sequence[float]) -> Floats:
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2
