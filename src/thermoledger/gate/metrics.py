"""The gate's metrics on the engine's own /metrics page.

An engine schedules in one process and serves that page from others. The values cross in the files
of prometheus_client's multi-process mode, which a thread keeps current. Neither the scheduler nor
a scrape ever waits for them.
"""

import atexit
import logging
import os
import shutil
import tempfile
import threading
import weakref
from typing import NamedTuple

from thermoledger.gate.background import repeat_while_alive
from thermoledger.gate.cost import NEUTRAL, HeatCost
from thermoledger.gate.heat_gate import HeatGate
from thermoledger.gate.settings import PREFIX, variable

ENGINE_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
OWN_FOLDER_VARIABLE = PREFIX + "METRICS_DIR"
WRITE_EVERY_S = 0.25

log = logging.getLogger("thermoledger.gate")


class Values(NamedTuple):
    """Each field is a metric, after `thermoledger_`. The defaults describe no gate at all."""

    gate_live: float = 0
    gate_holding: float = 0
    gate_failed_sensors: float = 0
    gate_waits_total: float = 0
    gate_wait_seconds_total: float = 0
    heat_cost: float = NEUTRAL.cost
    heat_cost_gpus: float = NEUTRAL.gpus


HELP = {
    "gate_live": "1 if the heat gate runs in the scheduler and has bands.",
    "gate_holding": "1 while the heat gate holds work.",
    "gate_failed_sensors": "Sensors that failed at the heat gate's last reading.",
    "gate_waits_total": "Waits that the heat gate began.",
    "gate_wait_seconds_total": "Time for which the heat gate held work.",
    "heat_cost": "The ledger's cost of a request here, from 0 (cool or unknown) to 1.",
    "heat_cost_gpus": "The GPUs that the heat cost stands for. With none, it is neutral.",
}


def expose() -> None:
    """Call in the process that serves /metrics, before it starts the scheduler's process."""
    try:
        _Files(_folder() if ENGINE_FOLDER_VARIABLE in os.environ else _own_folder(), "none")
    except Exception as error:
        _note_failure(error)


def publish(gate: HeatGate, engine: int = 0) -> None:
    """Call once in the scheduler's process, even with the gate off. It lasts as long as the gate.

    Where several engines share a page, each has a number. Their counters add up, and each gauge
    shows the highest.
    """
    if not _folder():
        log.warning("heat gate no_metrics: the engine serves none, or has not loaded our plugin")
        return
    cost = HeatCost()
    try:
        files = _Files(_folder(), str(engine))
        files.write(_values(gate, cost))
    except Exception as error:
        _note_failure(error)
        return
    arguments = (weakref.ref(gate), lambda own: files.write(_values(own, cost)), WRITE_EVERY_S)
    threading.Thread(
        target=repeat_while_alive, args=arguments, name="heat metrics", daemon=True
    ).start()


def _folder() -> str:
    return os.environ.get(ENGINE_FOLDER_VARIABLE) or variable("METRICS_DIR")[1]


def _own_folder() -> str:
    """For an engine with one registry in memory. Its child processes inherit the folder."""
    from prometheus_client import REGISTRY
    from prometheus_client.multiprocess import MultiProcessCollector

    if not os.path.isdir(_folder()):
        os.environ[OWN_FOLDER_VARIABLE] = tempfile.mkdtemp(prefix="thermoledger-metrics-")
        atexit.register(shutil.rmtree, _folder(), ignore_errors=True)
    MultiProcessCollector(REGISTRY, _folder())  # type: ignore[no-untyped-call]
    return _folder()


def _note_failure(error: Exception) -> None:
    log.warning("heat gate no_metrics: they cannot be shared with /metrics: %r", error)


def _values(gate: HeatGate, cost: HeatCost) -> Values:
    current = cost.current()
    values = Values(heat_cost=current.cost, heat_cost_gpus=current.gpus)
    if (stepper := gate._stepper) is None:
        return values
    return values._replace(
        gate_live=1,
        gate_holding=stepper.open_waits > 0,
        gate_failed_sensors=stepper.failed_sensors,
        gate_waits_total=stepper.waits,
        gate_wait_seconds_total=stepper.heat_wait_s,
    )


class _Files:
    """Named by engine and not by process, so that a restart replaces what the last run left."""

    def __init__(self, folder: str, writer: str) -> None:
        from prometheus_client.mmap_dict import MmapedDict

        self._gauges, self._counters = (
            MmapedDict(f"{folder}/{kind}_thermoledger-{writer}.db")  # type: ignore[no-untyped-call]
            for kind in ("gauge_max", "counter")
        )
        self.write(Values())

    def write(self, values: Values) -> None:
        from prometheus_client.mmap_dict import mmap_key

        for field, value in values._asdict().items():
            name = f"thermoledger_{field}"
            key = mmap_key(name.removesuffix("_total"), name, [], [], HELP[field])
            file = self._counters if name.endswith("_total") else self._gauges
            file.write_value(key, value, 0.0)  # type: ignore[no-untyped-call]
