"""Which live values are worth storing, where sources repeat themselves or each other.

From a fast source, each value is stored once a second, and so is every change of a temperature or a
throttle flag. Of two sources of one sensor, the quicker is recorded, or else the first to answer,
until it falls silent. If they disagree, the one whose values still change takes over; if both or
neither change, the hotter does. Sources are compared only within one server.
"""

from dataclasses import dataclass, field
from functools import lru_cache

from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.readings import Reading
from thermoledger.model.sensors import main_sensor
from thermoledger.model.words import device_label

_SILENT_INTERVALS = 3
_MIN_SILENCE_S = 15.0
# Two sources that are this far apart for this long cannot both be right.
DISAGREEMENT_K = 10.0
DISAGREEMENT_S = 10.0
# An exporter in good order repeats its values for this long at most.
_LONGEST_REPEAT_S = 65.0


@dataclass(slots=True, eq=False)
class _Feed:
    """One source's readings of one device."""

    source: str
    latest: Reading
    interval_s: float
    silent_at_s: float = 0.0
    changed_s: float = 0.0  # when any of its values last did
    apart_since_s: float | None = None  # from the source that leads
    overruled: bool = False  # it led, and lost that by disagreeing
    dispute: str | None = None
    channels: set[str] = field(default_factory=set)
    kept: dict[str, tuple[int, float]] = field(default_factory=dict)  # its second, and the value


class SourceArbiter:
    """A channel belongs to its quickest source, or its first, until that falls silent or is wrong.

    Two sources that took turns would invent cycles, and resets of counters.
    """

    def __init__(self) -> None:
        self._feeds: dict[str, list[_Feed]] = {}  # by device; the first leads
        self._devices: dict[str, set[str]] = {}  # by source: every one that it has read
        self._disputed: set[str] = set()

    @property
    def device_count(self) -> int:
        return len(self._feeds)

    def devices_of(self, source: str) -> set[str]:
        return {each for each in self._devices.get(source, ()) if source in self.sources_of(each)}

    def sources_of(self, device_id: str) -> set[str]:
        return {feed.source for feed in self._feeds.get(device_id, ())}

    def disagreements(self) -> list[str]:
        """A sentence for each device whose sources are at odds now."""
        found = {
            key: f.dispute for key in self._disputed for f in self._feeds[key][1:] if f.dispute
        }
        self._disputed = set(found)
        return sorted(found.values())

    def sift(
        self, source: str, reading: Reading, interval_s: float
    ) -> tuple[Device, dict[str, float]]:
        """The device as its leading source describes it, and this reading's values to store."""
        feeds = self._feeds.setdefault(reading.device.id, [])
        for feed in feeds:
            if feed.source == source:
                break
        else:
            feed = _Feed(source, reading, interval_s)
            place = sum(other.interval_s <= interval_s for other in feeds)
            feeds.insert(place, feed)
            self._devices.setdefault(source, set()).add(reading.device.id)
        if reading.values != feed.latest.values:
            feed.changed_s = reading.time_s
        feed.latest = reading
        feed.silent_at_s = reading.time_s + max(_MIN_SILENCE_S, _SILENT_INTERVALS * interval_s)
        values = reading.values
        if len(feeds) > 1:
            feeds[:] = [other for other in feeds if other.silent_at_s >= reading.time_s]
            if feed is not feeds[0] and _compare(feeds, feed):
                self._disputed.add(reading.device.id)
            values = _owned_values(feeds, feed)
        return feeds[0].latest.device, _thinned(feed, values) if interval_s < 1 else values


def _compare(feeds: list[_Feed], rival: _Feed) -> bool:
    """Whether the rival and the leader disagree. The lead goes to the live one, else the hotter."""
    leader, now_s = feeds[0], rival.latest.time_s
    shared = leader.latest.values.keys() & rival.latest.values.keys()
    sensor = main_sensor(sorted(name for name in shared if channels.kind(name) == "temperature"))
    if (
        not sensor
        or abs(leader.latest.values[sensor] - rival.latest.values[sensor]) <= DISAGREEMENT_K
    ):
        rival.apart_since_s, rival.dispute, rival.overruled = None, None, False
        return False
    if rival.apart_since_s is None or rival.apart_since_s > now_s:
        rival.apart_since_s = now_s
    since_s = rival.apart_since_s
    if now_s - since_s < DISAGREEMENT_S:
        return False

    def standing(feed: _Feed) -> tuple[bool, float]:
        is_live = feed.changed_s > max(since_s, now_s - _LONGEST_REPEAT_S)
        return is_live, feed.latest.values[sensor]

    if standing(rival) > standing(leader):
        feeds.remove(rival)
        feeds.insert(0, rival)
        rival.apart_since_s, rival.dispute, rival.overruled = None, None, False
        leader.apart_since_s, leader.overruled = since_s, True
        leader, rival = rival, leader
    elif not rival.overruled and now_s - since_s < _LONGEST_REPEAT_S:
        return False  # it may only be slow to renew its values
    rival.dispute = rival.dispute or (
        f"the sources of {device_label(leader.latest.device)} disagree: {rival.source} read "
        f"{rival.latest.values[sensor]:g} °C while {leader.source} read "
        f"{leader.latest.values[sensor]:g} °C. The second is recorded; check the first"
    )
    return True


def _owned_values(feeds: list[_Feed], feed: _Feed) -> dict[str, float]:
    if feed.overruled and feed.changed_s <= (feed.apart_since_s or 0.0):
        return {}  # it is frozen, so the channels that it alone has are stale too
    taken: set[str] = set()
    for other in feeds:
        other.channels.update(other.latest.values)
        if other is feed:
            break
        taken |= other.channels
    return {name: value for name, value in feed.latest.values.items() if name not in taken}


def _thinned(feed: _Feed, values: dict[str, float]) -> dict[str, float]:
    """Each value once a second, and every change of a temperature or a throttle flag.

    A reading holds until the next, so leaving out a repeat changes no figure.
    """
    second = int(feed.latest.time_s)
    kept = {}
    for channel, value in values.items():
        last = feed.kept.get(channel)
        if not last or last[0] != second or (last[1] != value and _every_change_counts(channel)):
            feed.kept[channel] = second, value
            kept[channel] = value
    return kept


@lru_cache(maxsize=1024)
def _every_change_counts(channel: str) -> bool:
    flags = channels.THERMAL_THROTTLE, channels.POWER_THROTTLE
    return channel in flags or channels.kind(channel) == "temperature"
