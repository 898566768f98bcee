"""Cut a stream of pieces into days and observe each, holding at most a day of each device."""

import numpy as np

from thermoledger.diagnosis.daily.observation import DAY_S, Observation
from thermoledger.diagnosis.daily.observe import is_observed, observe_all
from thermoledger.model.series import Series, Track

# About 30 MB. Past it, the devices heard from longest ago are taken to have ended their day.
# Should one go on, its day is represented by the longer part.
MAX_HELD_READINGS = 2_000_000
# Short days wait for one another, since they are far quicker to observe together.
READINGS_AT_ONCE = 20_000


class DayObserver:
    """Each device's pieces must come in the order of time."""

    def __init__(self, origin_s: float | None = None) -> None:
        """Days count from `origin_s`, or from the first reading, so no short log is cut in two."""
        self._origin_s = origin_s
        self._open: dict[str, tuple[int, list[Series]]] = {}
        self._held = 0
        self._ended: list[tuple[Series, int]] = []
        self._ended_readings = 0
        self._observed: dict[str, dict[int, Observation]] = {}

    def add(self, series: Series) -> None:
        tracks = {name: track for name, track in series.tracks.items() if is_observed(name)}
        rest = Series(series.device, tracks)
        while rest.tracks:
            if self._origin_s is None:
                # A minute early, because devices are read one after another.
                self._origin_s = rest.first_s - 60
            day = int((rest.first_s - self._origin_s) // DAY_S)
            end_s = max(self._origin_s + (day + 1) * DAY_S, np.nextafter(rest.first_s, np.inf))
            if rest.last_s < end_s:
                self._hold(day, rest)
                break
            self._hold(day, rest.between(-np.inf, end_s))
            rest = rest.between(end_s, np.inf)
        while self._held > MAX_HELD_READINGS and len(self._open) > 1:
            self._close(next(iter(self._open)))

    def finish(self) -> dict[str, list[Observation]]:
        for key in list(self._open):
            self._close(key)
        self._observe_ended()
        return {key: [days[day] for day in sorted(days)] for key, days in self._observed.items()}

    def _hold(self, day: int, piece: Series) -> None:
        key = piece.device.id
        if key in self._open and self._open[key][0] != day:
            self._close(key)
        _, pieces = self._open.pop(key, (day, []))
        self._open[key] = day, [*pieces, piece]
        self._held += _readings(piece)

    def _close(self, key: str) -> None:
        day, pieces = self._open.pop(key)
        readings = sum(map(_readings, pieces))
        self._held -= readings
        self._ended.append((joined(pieces), day))
        self._ended_readings += readings
        if self._ended_readings >= READINGS_AT_ONCE:
            self._observe_ended()

    def _observe_ended(self) -> None:
        for (series, day), new in zip(self._ended, observe_all(self._ended), strict=True):
            days = self._observed.setdefault(series.device.id, {})
            if day not in days or new.covered_s >= days[day].covered_s:
                days[day] = new
        self._ended, self._ended_readings = [], 0


def joined(pieces: list[Series]) -> Series:
    if len(pieces) == 1:
        return pieces[0]
    parts: dict[str, list[Track]] = {}
    for piece in pieces:
        for name, track in piece.tracks.items():
            parts.setdefault(name, []).append(track)
    tracks = {}
    for name, found in parts.items():
        time_s = np.concatenate([track.time_s for track in found])
        values = np.concatenate([track.values for track in found])
        tracks[name] = Track(time_s, values, max(track.interval_s for track in found))
    return Series(pieces[-1].device, tracks)


def _readings(series: Series) -> int:
    return sum(map(len, series.tracks.values()))
