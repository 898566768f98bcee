"""Reading a log into plain lists, checking the reader's promises on the way."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from thermoledger.logs.reader import LogNotes, LogOptions, read_logs
from thermoledger.model.errors import ThermoledgerError


@dataclass
class Log:
    notes: LogNotes = field(default_factory=LogNotes)
    devices: dict = field(default_factory=dict)
    readings: dict = field(default_factory=dict)  # (device id, channel) → [(time, value)]
    intervals: dict = field(default_factory=dict)
    piece_rows: list = field(default_factory=list)

    def values(self, channel="die", device="gpu0"):
        return [value for _, value in self.readings[device, channel]]

    def times(self, channel="die", device="gpu0"):
        return [time_s for time_s, _ in self.readings[device, channel]]

    def channels(self, device="gpu0"):
        return {channel for owner, channel in self.readings if owner == device}


def read(*paths, **options):
    log = Log()
    for series in read_logs(list(map(str, paths)), LogOptions(**options), log.notes):
        log.devices[series.device.id] = series.device
        log.piece_rows.append(max(map(len, series.tracks.values())))
        for channel, track in series.tracks.items():
            key = series.device.id, channel
            assert len(track) and np.isfinite(track.values).all()
            assert log.intervals.setdefault(key, track.interval_s) == track.interval_s
            pairs = zip(track.time_s.tolist(), track.values.tolist(), strict=True)
            log.readings.setdefault(key, []).extend(pairs)
    for device, channel in log.readings:
        assert (np.diff(log.times(channel, device)) > 0).all()
    return log


def refusal(*paths, **options):
    """The message, which must come before any piece."""
    with pytest.raises(ThermoledgerError) as caught:
        next(read_logs(list(map(str, paths)), LogOptions(**options), LogNotes()))
    return str(caught.value)
