"""The settled temperature, projected from the first third of every real heat-up.

A heat-up is a log's first rise of 15 K or more under a load that then lasts five minutes. The
truth is the median of the fifth minute. The peer is the last reading of that first third.
It needs the recordings under REAL_DATA_DIR.
"""

import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.components import DATA_DIR
from thermoledger.logs.options import LogNotes, LogOptions
from thermoledger.logs.reader import read_logs
from thermoledger.measure.run_fit import Estimate, fit_run
from thermoledger.measure.runs import runs_of
from thermoledger.model.series import Series

LOAD_S = 300.0
ARCHIVES = {
    "RTX PRO 6000": ("sweeps/rtxpro6000-power-sweep.tar.xz", "power_*.csv"),
    "H100": ("nvidia-smi-csv/h100-18-runs.tar.xz", "*.csv"),
    "GB10": ("custom-csv/gb10-88-runs.tar.xz", "*.csv"),
}
LATE_FANS = "custom-csv/h100x8-dcgm-10hz-77C.csv.xz"
_SWEEP_COLUMNS = (("1", "time"), ("2", "index"), ("3", "power_w"), ("4", "die"))


class HeatUp(NamedTuple):
    series: Series
    start_s: float
    length_s: float  # until ten seconds of readings first reach the truth
    truth_c: float


class Trial(NamedTuple):
    projected: Estimate
    last_c: float
    truth_c: float


def read_gpus(path: Path) -> list[Series]:
    options = LogOptions(columns=_SWEEP_COLUMNS if path.name.startswith("power_") else ())
    runs = runs_of(read_logs([str(path)], options, LogNotes()))
    return [Series(run.device, run.tracks) for run in runs]


def archived_logs(archive: Path, pattern: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
        yield from sorted(Path(folder).rglob(pattern))


def heat_up_of(series: Series) -> HeatUp | None:
    time_s, power_w = series.tracks["power_w"].time_s, series.tracks["power_w"].values
    low_w, high_w = power_w.min(), np.quantile(power_w, 0.97)
    loaded = (power_w > (low_w + high_w) / 2) & (high_w >= 2 * low_w)
    for row in np.flatnonzero(loaded & (time_s <= time_s[-1] - LOAD_S + 20)):
        start_s = time_s[row]
        if min(loaded[row : time_s.searchsorted(start_s + s)].mean() for s in (20, LOAD_S)) >= 0.9:
            break
    else:
        return None

    def values(channel: str, from_s: float, to_s: float) -> np.ndarray:
        return series.between(start_s + from_s, start_s + to_s).tracks[channel].values

    truth_c = float(np.median(values("die", LOAD_S - 60, LOAD_S)))
    early_w, late_w = (np.median(values("power_w", *span)) for span in ((0, 100), (240, 300)))
    if truth_c - values("die", -30, 0.01).min() < 15 or abs(late_w / early_w - 1) > 0.1:
        return None
    die = series.between(start_s, start_s + LOAD_S).tracks["die"]
    rows = max(1, round(10 / np.median(np.diff(die.time_s))))
    smooth_c = np.median(np.lib.stride_tricks.sliding_window_view(die.values, rows), axis=1)
    reached_s = die.time_s[rows - 1 :][(smooth_c >= truth_c).argmax()]
    return HeatUp(series, start_s, reached_s - start_s, truth_c)


def trial(heat_up: HeatUp, length_s: float) -> Trial | None:
    seen = heat_up.series.between(heat_up.start_s - 60, heat_up.start_s + length_s / 3)
    if (fit := fit_run(seen)) is None:
        return None
    last_quarter = fit.grid.time_s >= fit.grid.time_s[-1] - length_s / 12
    projected = fit.settled_c(float(np.median(fit.power_w[last_quarter])), last_quarter)
    return Trial(projected, seen.tracks["die"].values[-1], heat_up.truth_c)


def scores(trials: list[Trial]) -> tuple[float, float, float]:
    """The mean errors of the projection and of the last reading, and the share in the range."""
    rows = [(abs(p.value - c), abs(last - c), p.low <= c <= p.high) for p, last, c in trials]
    return tuple(np.mean(rows, axis=0).tolist())


def main() -> None:
    logs = {name: archived_logs(DATA_DIR / path, glob) for name, (path, glob) in ARCHIVES.items()}
    logs["H100 whose fans start late"] = [DATA_DIR / LATE_FANS]
    found = {
        name: [each for path in paths for gpu in read_gpus(path) if (each := heat_up_of(gpu))]
        for name, paths in logs.items()
    }
    found["all"] = [each for own in found.values() for each in own]
    for title, length_s in (("its time to settle", None), ("five minutes", LOAD_S)):
        print(f"From the first third of {title}: projection, last reading, in range")
        for name, own in found.items():
            trials = [t for each in own if (t := trial(each, length_s or each.length_s))]
            ours_k, last_k, covered = scores(trials)
            print(f"  {name:<28}{len(trials):>4}{ours_k:6.2f} K{last_k:6.2f} K{covered:6.0%}")


if __name__ == "__main__":
    main()
