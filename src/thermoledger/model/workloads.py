"""Which pod or Slurm job each GPU ran, and when."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# Runs of one workload that are this close together are one run.
JOIN_S = 60.0
_LONGEST_STEP_S = 7200.0
_GAP_STEPS = 3
POD_PREFIX = "pod:"


class Workload(NamedTuple):
    """An empty field is unknown."""

    job: str = ""  # Slurm's id
    namespace: str = ""
    pod: str = ""

    @property
    def name(self) -> str:
        """A Slurm job is one workload, whatever pods it has."""
        return f"job {self.job}" if self.job else f"{self.namespace}/{self.pod}".lstrip("/")


class Run(NamedTuple):
    workload: Workload
    first_s: float
    last_s: float


def merged(runs: Iterable[Run]) -> list[Run]:
    """The same time with no overlap within a workload, oldest first."""
    found: list[Run] = []
    for run in sorted(runs):
        if (
            found
            and found[-1].workload == run.workload
            and run.first_s <= found[-1].last_s + JOIN_S
        ):
            found[-1] = found[-1]._replace(last_s=max(found[-1].last_s, run.last_s))
        else:
            found.append(run)
    return sorted(found, key=lambda run: run.first_s)


def pod_name(namespace: str, pod: str) -> str:
    """The name that stands for a pod's GPUs."""
    return f"{POD_PREFIX}{namespace}/{pod}"


def gpus_by_pod(runs: Mapping[str, Sequence[Run]], since_s: float) -> dict[str, list[str]]:
    """By `pod_name`, the ids of the GPUs that a pod was the last to run on, at or after a time."""
    found: dict[str, list[str]] = {}
    for device_id, own in runs.items():
        newest_s = max([since_s, *(run.last_s for run in own)])
        for workload, _, last_s in own:
            if workload.pod and last_s == newest_s:
                found.setdefault(pod_name(workload.namespace, workload.pod), []).append(device_id)
    return found


class RunLog:
    """Collects runs by device id. Like a reading, a workload holds until the next reading."""

    def __init__(self) -> None:
        self._spans: dict[str, dict[Workload, list[list[float]]]] = {}
        # For each busy device: its last reading's workloads, its time, and the step before it.
        self._open: dict[str, tuple[tuple[Workload, ...], float, float]] = {}

    def add(self, device_id: str, run: Run) -> None:
        self._extend(device_id, *run)

    def see(self, device_id: str, workloads: tuple[Workload, ...], time_s: float) -> None:
        step_s = 0.0
        if earlier := self._open.pop(device_id, None):
            before, before_s, usual_s = earlier
            step_s = time_s - before_s
            for workload in before if 0 < step_s <= _LONGEST_STEP_S else ():
                if workload in workloads or step_s <= max(JOIN_S, _GAP_STEPS * usual_s):
                    self._extend(device_id, workload, before_s, time_s)
        if workloads:
            self._open[device_id] = workloads, time_s, step_s

    def present(self) -> dict[str, list[Run]]:
        """What each busy device ran at its last reading."""
        return {
            device_id: [Run(workload, time_s, time_s) for workload in workloads]
            for device_id, (workloads, time_s, _) in self._open.items()
        }

    def take(self) -> dict[str, list[Run]]:
        """What has been collected since the last call."""
        spans, self._spans = self._spans, {}
        return {
            device_id: merged(Run(name, *span) for name, own in by_name.items() for span in own)
            for device_id, by_name in spans.items()
        }

    def _extend(self, device_id: str, workload: Workload, first_s: float, last_s: float) -> None:
        spans = self._spans.setdefault(device_id, {}).setdefault(workload, [])
        if spans and spans[-1][0] <= first_s <= spans[-1][1] + JOIN_S:
            spans[-1][1] = max(spans[-1][1], last_s)
        else:
            spans.append([first_s, last_s])
