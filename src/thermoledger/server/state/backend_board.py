"""The fleet as outside gateways see it: the heat of each backend, by the names of its GPUs."""

import contextlib
import threading
import time
from collections.abc import Container, Iterable, Sequence

import numpy as np

from thermoledger.control.cluster.backend_heat import BackendHeats
from thermoledger.ledger.records import cluster_log
from thermoledger.ledger.records.workloads import load_runs
from thermoledger.model import channels
from thermoledger.model.backend_heat import BackendHeat
from thermoledger.model.workloads import POD_PREFIX, Run, gpus_by_pod
from thermoledger.server.context import Context
from thermoledger.server.state.placement_board import PlacementBoard
from thermoledger.store.database import StoreError

# Every engine of a fleet asks, so one assessment serves them for this long.
ASSESSMENT_KEPT_S = 0.5
PODS_KEPT_S = 2.0
STORED_PODS_PERIOD_S = 15.0
# Longer than another server of a large fleet waits before it stores what it saw.
POD_HOLDS_S = 600.0


class BackendBoard:
    def __init__(self, context: Context, board: PlacementBoard) -> None:
        self._context = context
        self._board = board
        self._lock = threading.Lock()
        self._assessed: tuple[float, BackendHeats] | None = None
        self._pods: dict[str, list[str]] = {}
        self._pods_due_s = self._stored_due_s = 0.0
        self._stored_runs: dict[str, list[Run]] = {}
        self._paused = False

    def follow_store(self) -> None:
        """Call this every second. Questions never wait for the store, or fail with it."""
        database = self._context.ledger.database
        with contextlib.suppress(StoreError):
            self._paused = cluster_log.EVERYWHERE in cluster_log.paused(database)
            # Servers that share a ledger each read only some of the exporters.
            if database.shared and self._pods_due_s > self._stored_due_s:
                self._stored_runs = load_runs(database, time.time() - POD_HOLDS_S, time.time())
                self._stored_due_s = time.monotonic() + STORED_PODS_PERIOD_S

    def heat_of(self, names: Sequence[str]) -> BackendHeat:
        """Of one backend. Its pods' GPUs, where an exporter labels any, outrank its other names."""
        heats = self._heats()
        assessment = heats.assessment
        rows = assessment.heat.names.rows
        ids = [each for each in self._gpus_of_pods(names) if each in rows]
        if not ids:
            lookup = self._board.names(assessment.heat)
            ids = [gpu.id for name in names for gpu in lookup.exact_gpus(name)]
        if not (ids := sorted(set(ids))):
            return BackendHeat(reason="the ledger knows none of its GPUs")
        if self._paused:
            return BackendHeat(reason="an operator has paused steering", device_ids=tuple(ids))
        return heats.of(ids)

    def known_ids(self) -> Container[str]:
        return self._heats().assessment.heat.names.rows

    def hint(self, name: str) -> str:
        """What to tell someone whose name stands for no GPU."""
        if name.startswith(POD_PREFIX):
            return "no exporter labels a GPU with that pod"
        return self._board.names(self._heats().assessment.heat).hint(name)

    def _heats(self) -> BackendHeats:
        with self._lock:
            if self._assessed is None or time.monotonic() > self._assessed[0]:
                fleet = self._context.fleet.columns(time.time())
                rows = np.flatnonzero(fleet.present(channels.GUARD_CRITICAL) > 0).tolist()
                critical = {fleet.devices[row].id for row in rows}
                until_s = time.monotonic() + ASSESSMENT_KEPT_S
                self._assessed = until_s, BackendHeats(self._board.assessment(), critical)
            return self._assessed[1]

    def _gpus_of_pods(self, names: Iterable[str]) -> list[str]:
        if not (pods := [name for name in names if name.startswith(POD_PREFIX)]):
            return []
        sampler = self._context.sampler
        with self._lock:
            if time.monotonic() > self._pods_due_s:
                with sampler.runs_lock:
                    seen = sampler.runs.present()
                self._pods = gpus_by_pod(self._stored_runs | seen, time.time() - POD_HOLDS_S)
                self._pods_due_s = time.monotonic() + PODS_KEPT_S
            return [each for pod in pods for each in self._pods.get(pod, ())]
