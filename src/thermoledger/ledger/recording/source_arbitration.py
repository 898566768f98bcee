"""Which live values are worth storing."""

from dataclasses import dataclass, field
from functools import lru_cache

from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.readings import Reading

_SILENT_INTERVALS = 3
_MIN_SILENCE_S = 15.0


@dataclass(slots=True)
class _Feed:
    """One source's readings of one device."""

    latest: Reading
    interval_s: float
    silent_at_s: float = 0.0
    channels: set[str] = field(default_factory=set)
    kept: dict[str, tuple[int, float]] = field(default_factory=dict)  # its second, and the value


class SourceArbiter:
    def __init__(self) -> None:
        self._feeds: dict[str, dict[str, _Feed]] = {}  # by device, then by source
        self._devices: dict[str, set[str]] = {}  # by source: every one that it has read

    @property
    def device_count(self) -> int:
        return len(self._feeds)

    def devices_of(self, source: str) -> set[str]:
        return {each for each in self._devices.get(source, ()) if source in self._feeds[each]}

    def sources_of(self, device_id: str) -> set[str]:
        return set(self._feeds.get(device_id, ()))

    def sift(
        self, source: str, reading: Reading, interval_s: float
    ) -> tuple[Device, dict[str, float]]:
        """The device as its quickest source describes it, and this reading's values to store."""
        feeds = self._feeds.setdefault(reading.device.id, {})
        if source not in feeds:
            feeds[source] = _Feed(reading, interval_s)
            self._devices.setdefault(source, set()).add(reading.device.id)
            quickest_first = sorted(feeds.items(), key=lambda item: item[1].interval_s)
            feeds = self._feeds[reading.device.id] = dict(quickest_first)
        feed = feeds[source]
        feed.latest = reading
        feed.silent_at_s = reading.time_s + max(_MIN_SILENCE_S, _SILENT_INTERVALS * interval_s)
        device, values = reading.device, reading.values
        if len(feeds) > 1:
            values = _owned_channels(feeds, feed)
            device = next(iter(feeds.values())).latest.device
        return device, _thinned(feed, values) if interval_s < 1 else values


def _owned_channels(feeds: dict[str, _Feed], feed: _Feed) -> dict[str, float]:
    """A channel belongs to its quickest source, or its first, until that falls silent.

    Two sources that took turns would invent cycles, and resets of counters.
    """
    now_s = feed.latest.time_s
    for source in [name for name, other in feeds.items() if other.silent_at_s < now_s]:
        del feeds[source]
    taken: set[str] = set()
    for other in feeds.values():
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
