"""Reading one device's tracks at chosen times, in a bounded number of rows."""

from collections.abc import Mapping

import numpy as np

from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.thermal.grid import MAX_ROWS, values_at
from thermoledger.history.summary import increases
from thermoledger.model.series import Floats, Track

Tracks = Mapping[str, Track]


def thinned(track: Track) -> Track:
    """Evenly spaced readings, the last among them."""
    stride = len(track) // MAX_ROWS + 1
    return track.select(slice((len(track) - 1) % stride, None, stride))


def read_at(tracks: Tracks, channel: str, time_s: Floats) -> Floats:
    """NaN where the channel has no reading near that time."""
    track = tracks.get(channel)
    return values_at(track, time_s) if track else np.full(len(time_s), np.nan)


def known_mean(values: Floats) -> float:
    """NaN where none is known."""
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else np.nan


def mean_of(values: Floats) -> float | None:
    """As it is stored."""
    return None if np.isnan(mean := known_mean(values)) else brief(mean)


def counter_steps(counter: Track) -> Floats:
    return increases(counter.values[:-1], counter.values[1:])
