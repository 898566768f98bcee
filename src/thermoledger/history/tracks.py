"""Putting pieces of readings together."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from thermoledger.history.summary import Summary
from thermoledger.model.series import Track, gap_limit_s

Tracks = dict[str, Track]

# Known readings this close together leave no hole, whatever their usual interval.
_MIN_HOLE_S = 2.0
_HOLE_INTERVALS = 1.5


def concatenated(pieces: Iterable[Mapping[str, Track]]) -> Tracks:
    """Pieces in time order as one, less any readings that do not come after the previous piece."""
    by_channel: dict[str, list[Track]] = {}
    for piece in pieces:
        for channel, track in piece.items():
            found = by_channel.setdefault(channel, [])
            later = _after(track, found[-1].time_s[-1]) if found else track
            if len(later):
                found.append(later)
    return {channel: _concatenated(found) for channel, found in by_channel.items()}


def filled_in(known: Mapping[str, Track], new: Mapping[str, Track]) -> Tracks:
    """`known`, with the new readings that fall outside it or in its holes.

    Where both cover a time, the known readings stand: interleaving two loggers of one sensor
    would invent cycles and counter resets.
    """
    tracks = dict(known)
    for channel, track in new.items():
        tracks[channel] = with_holes_filled(known[channel], track) if channel in known else track
    return tracks


def overwritten(known: Track, new: Track, whole: Track) -> Track:
    """`new`, a part of `whole`, with the known readings that lie outside that or in its gaps."""
    bounds_s = np.concatenate([[-np.inf], whole.time_s, [np.inf]])
    place = bounds_s.searchsorted(known.time_s, "right")
    opens_s, closes_s = bounds_s[place - 1], bounds_s[place]
    kept = (closes_s - opens_s > gap_limit_s(whole.interval_s)) & (known.time_s > opens_s)
    return _merged(known.select(kept), new) if kept.any() else new


def found_in(known: Track, new: Track) -> NDArray[np.bool_]:
    """Which of the new readings are among the known, with the same time and value."""
    place = known.time_s.searchsorted(new.time_s).clip(max=len(known) - 1)
    same: NDArray[np.bool_] = known.time_s[place] == new.time_s
    same &= known.values[place] == new.values
    return same


def later_than(summary: Summary, tracks: Mapping[str, Track]) -> Tracks:
    """The readings that come after those in the summary."""
    later = {
        channel: _after(track, summary[channel].last_s if channel in summary else -math.inf)
        for channel, track in tracks.items()
    }
    return {channel: track for channel, track in later.items() if len(track)}


def earlier_than(summary: Summary, tracks: Mapping[str, Track]) -> Tracks:
    """The readings that come before those in the summary, on the channels that it has."""
    earlier = {
        channel: track.select(slice(track.time_s.searchsorted(summary[channel].first_s)))
        for channel, track in tracks.items()
        if channel in summary
    }
    return {channel: track for channel, track in earlier.items() if len(track)}


def value_count(tracks: Mapping[str, Track]) -> int:
    return sum(map(len, tracks.values()))


def _after(track: Track, time_s: float) -> Track:
    return track.select(slice(track.time_s.searchsorted(time_s, "right"), None))


def _concatenated(tracks: list[Track]) -> Track:
    if len(tracks) == 1:
        return tracks[0]
    return Track(
        np.concatenate([track.time_s for track in tracks]),
        np.concatenate([track.values for track in tracks]),
        max(track.interval_s for track in tracks),
    )


def with_holes_filled(
    known: Track, new: Track, before_s: float = -math.inf, after_s: float = math.inf
) -> Track:
    """The times are those of the known readings on either side, which `new` lies between."""
    if new.time_s[0] > known.time_s[-1] and after_s == math.inf:
        return _concatenated([known, new])
    bounds_s = np.concatenate([[before_s], known.time_s, [after_s]])
    place = bounds_s.searchsorted(new.time_s, "right")
    opens_s, closes_s = bounds_s[place - 1], bounds_s[place]
    hole = closes_s - opens_s > max(_MIN_HOLE_S, _HOLE_INTERVALS * known.interval_s)
    wanted = hole & (new.time_s > opens_s)
    return _merged(known, new.select(wanted)) if wanted.any() else known


def _merged(one: Track, other: Track) -> Track:
    both = _concatenated([one, other])
    order = both.time_s.argsort()
    return Track(both.time_s[order], both.values[order], both.interval_s)
