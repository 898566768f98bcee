"""A run: one GPU's readings over a test, from a recorder, a log or the ledger."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thermoledger.diagnosis.daily.observation import RESPONSE_BINS
from thermoledger.diagnosis.daily.observe import curve_of, observe
from thermoledger.diagnosis.daily.sampling import known_mean, read_at
from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.thermal.comparison import Cooling, coolings_of
from thermoledger.history.tracks import Tracks, filled_in
from thermoledger.measure.run_fit import RunFit, fit_run
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.series import Floats, Series, Track

# More than this is thinned, so that the soak test of a whole delivery fits in memory.
MAX_READINGS = 40_000
# From here on the room and the fans matter more than settling, and diagnosis fits those better.
_LIKE_A_DAY_S = 3 * 3600.0
_AIR_OR_COOLANT = channels.INLET, channels.COOLANT
_KEPT = channels.DIE, channels.POWER_W, channels.UTILIZATION_PCT, channels.SM_CLOCK_MHZ


@dataclass(frozen=True)
class Run:
    device: Device
    tracks: Tracks  # with its host's inlet, where it has none of its own

    @cached_property
    def fit(self) -> RunFit | None:
        return fit_run(Series(self.device, self.tracks))

    def mean(self, channel: str, time_s: Floats) -> float | None:
        """Of the readings nearest to these times."""
        mean = known_mean(read_at(self.tracks, channel, time_s))
        return None if math.isnan(mean) else mean

    def inlet_c(self, time_s: Floats) -> float | None:
        """Measured: the coolant's temperature where there is one, else the air's."""
        coolant_c = self.mean(channels.COOLANT, time_s)
        return self.mean(channels.INLET, time_s) if coolant_c is None else coolant_c

    def cooling(self) -> Cooling | None:
        fit = self.fit
        if fit is None:
            return None
        resistance, inlet_c = fit.resistance, self.inlet_c(fit.grid.time_s)
        if fit.grid.covered_s >= _LIKE_A_DAY_S:
            (cooling,) = coolings_of([observe(Series(self.device, self.tracks), 0)])
            if cooling.resistance_k_per_w:
                return cooling
        return Cooling(
            curve_of(fit.effective_w, fit.steadied_c, RESPONSE_BINS),
            brief(fit.effective_w.max()),
            brief(resistance.value) if fit.is_identified else None,
            brief(resistance.error / resistance.value) if fit.is_identified else 0.0,
            None if inlet_c is None else round(inlet_c, 2),
        )


class RunCollector:
    """Gathers pieces of readings, in any order, into one run for each GPU."""

    def __init__(self) -> None:
        self._devices: dict[str, Device] = {}
        self._tracks: dict[str, Tracks] = {}

    def watching(self, pieces: Iterable[Series]) -> Iterator[Series]:
        for series in pieces:
            self.add(series)
            yield series

    def add(self, series: Series) -> None:
        key = series.device.id
        self._devices[key] = series.device
        new = {n: t for n, t in series.tracks.items() if n in _KEPT or n in _AIR_OR_COOLANT}
        whole = filled_in(self._tracks.get(key, {}), new)
        self._tracks[key] = {name: _thinned(track) for name, track in whole.items()}

    def runs(self) -> list[Run]:
        """In the order of host and index."""
        hosts = {d.host: self._tracks[d.id] for d in self._devices.values() if d.kind == "host"}
        gpus = [device for device in self._devices.values() if device.kind == "gpu"]
        return [
            Run(gpu, _air_of(hosts.get(gpu.host, {})) | self._tracks[gpu.id])
            for gpu in sorted(gpus, key=lambda gpu: (gpu.host or "", gpu.index or 0, gpu.id))
        ]


def runs_of(pieces: Iterable[Series]) -> list[Run]:
    collector = RunCollector()
    for series in pieces:
        collector.add(series)
    return collector.runs()


def _air_of(tracks: Tracks) -> Tracks:
    return {name: tracks[name] for name in _AIR_OR_COOLANT if name in tracks}


def _thinned(track: Track) -> Track:
    if len(track) <= MAX_READINGS:
        return track
    # A power of two, so that what was thinned before falls on the same grid.
    spacing_s = 2.0 ** math.ceil(math.log2((track.time_s[-1] - track.time_s[0]) / MAX_READINGS))
    kept = np.diff(track.time_s // spacing_s, prepend=-np.inf) > 0
    return Track(track.time_s[kept], track.values[kept], max(track.interval_s, spacing_s))
