"""Which pods and Slurm jobs heat hit, and what their other GPUs lost by waiting.

A job's GPUs are taken to work in step, so that in every ten minutes each loses as much as the
slowest. A job of independent tasks waits less. A Slurm job counts as one across hosts, but each pod
counts alone. Where the readings have expired, an hour's throttling is spread evenly over that hour,
so a little may go to the job before or after.
"""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from thermoledger.control.review.slowdowns import Slowdown
from thermoledger.model.devices import Device
from thermoledger.model.series import Floats
from thermoledger.model.words import device_label
from thermoledger.model.workloads import Run, Workload, merged

# Within this time, a job's GPUs are taken to keep the pace of the slowest.
_STEP_S = 600.0
_MOST_STEPS = 5000
_LEAST_LOST_S = 60.0

Runs = Mapping[str, Sequence[Run]]  # by device id


class HitJob(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    job: str | None  # Slurm's id
    namespace: str | None
    pod: str | None
    first_s: float
    last_s: float
    gpu_count: int
    gpu_hours: float
    lost_gpu_hours: float  # by its own slowed GPUs
    slowest_id: str
    slowest: str
    slowest_lost_hours: float
    estimated_waited_gpu_hours: float  # by the others, if all its GPUs work in step


def by_job(runs: Runs, start_s: float, end_s: float) -> dict[str, dict[str, list[Run]]]:
    """Each job's runs on each GPU, cut to the period."""
    jobs: dict[str, dict[str, list[Run]]] = {}
    for device_id, own in runs.items():
        for workload, first_s, last_s in own:
            if first_s < end_s and start_s < last_s:
                cut = Run(workload, max(first_s, start_s), min(last_s, end_s))
                jobs.setdefault(workload.name, {}).setdefault(device_id, []).append(cut)
    return jobs


def hit_jobs(
    jobs: Mapping[str, Runs], slowdowns: Mapping[str, Slowdown], devices: Mapping[str, Device]
) -> list[HitJob]:
    """Costliest first."""
    slowed = (runs for runs in jobs.values() if not slowdowns.keys().isdisjoint(runs))
    hit = filter(None, (_hit(runs, slowdowns, devices) for runs in slowed))
    return sorted(hit, key=lambda j: (-j.lost_gpu_hours - j.estimated_waited_gpu_hours, j.name))


def _hit(
    runs: Runs, slowdowns: Mapping[str, Slowdown], devices: Mapping[str, Device]
) -> HitJob | None:
    every = [run for own in runs.values() for run in own]
    first_s, last_s = min(run.first_s for run in every), max(run.last_s for run in every)
    steps = min(int((last_s - first_s) // _STEP_S) + 1, _MOST_STEPS)
    edges_s, ids = np.linspace(first_s, last_s, steps + 1), sorted(runs)
    ran_s, lost_s = np.zeros((2, len(ids), steps))
    for row, key in enumerate(ids):
        for run in merged(each._replace(workload=Workload()) for each in runs[key]):
            within_s: Floats = edges_s.clip(run.first_s, run.last_s)
            ran_s[row] += np.diff(within_s)
            if slowdown := slowdowns.get(key):
                lost_s[row] += np.diff(np.interp(within_s, slowdown.time_s, slowdown.lost_s))
    if lost_s.sum() < _LEAST_LOST_S:
        return None
    pace = (lost_s / np.maximum(ran_s, 1e-9)).max(axis=0)
    waited_s = (np.minimum(pace * ran_s, lost_s.max(axis=0)) - lost_s).clip(min=0).sum()
    slowest, workload = int(lost_s.sum(axis=1).argmax()), every[0].workload
    return HitJob(
        name=workload.name,
        job=workload.job or None,
        namespace=workload.namespace or None,
        pod=workload.pod or None,
        first_s=first_s,
        last_s=last_s,
        gpu_count=len(ids),
        gpu_hours=hours(ran_s.sum()),
        lost_gpu_hours=hours(lost_s.sum()),
        slowest_id=ids[slowest],
        slowest=device_label(devices[ids[slowest]]),
        slowest_lost_hours=hours(lost_s[slowest].sum()),
        estimated_waited_gpu_hours=hours(waited_s),
    )


def hours(seconds: float) -> float:
    return round(float(seconds) / 3600, 3)
