"""Records the GPUs while the operator's own burn-in runs."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from thermoledger.actuators.system.processes import status_words
from thermoledger.measure.acceptance import Check
from thermoledger.model.devices import Device
from thermoledger.model.words import duration
from thermoledger.trials.command import run_load
from thermoledger.trials.recorder import HotSensor, Recorder

PROGRESS_S = 30.0
_LONGEST_AFTER_S = 30.0
_FAULTY = re.compile(r"GPU (\d+): FAULTY")  # gpu-burn's word for wrong results


class _Stopped(Exception):
    def __init__(self, sensor: HotSensor) -> None:
        self.sensor = sensor


@dataclass(frozen=True, slots=True)
class BurnIn:
    """How it ended."""

    trouble: str | None  # why it did not run to a good end
    faulty_indices: set[int]
    lost_ids: set[str]
    overheated_id: str | None

    def checks(self, gpu: Device) -> list[Check]:
        found = []
        if gpu.id in self.lost_ids:
            found.append(Check("missing", "fail", "It stopped answering during the burn-in."))
        if gpu.index in self.faulty_indices:
            found.append(Check("results", "fail", "The burn-in says that its results were wrong."))
        if gpu.id == self.overheated_id:
            found.append(Check("burn_in", "fail", f"{self.trouble}."))
        elif self.trouble:
            found.append(Check("burn_in", "inconclusive", f"{self.trouble}. Run it again."))
        return found


def burn_in(
    words: Sequence[str], recorder: Recorder, idle_s: float, tell: Callable[[str], None]
) -> BurnIn:
    """It records `idle_s` first, since the step from idle is what shows the cooler."""
    tell(f"recording {duration(idle_s)} of idle first")
    time.sleep(idle_s)
    started_s = told_s = time.monotonic()

    def check() -> None:
        nonlocal told_s
        if reading := recorder.too_hot():
            raise _Stopped(reading)
        if time.monotonic() - told_s >= PROGRESS_S:
            told_s = time.monotonic()
            tell(f"{duration(told_s - started_s)} into the burn-in; {recorder.hottest_die()}")

    trouble, output, overheated_id = None, "", None
    try:
        status, output = run_load(words, check, show_output=True)
        trouble = f"The burn-in {status_words(status)}" if status else None
    except _Stopped as stop:
        trouble = f"The burn-in was stopped, because {stop.sensor}"
        overheated_id = stop.sensor.device.id
        tell(trouble)
    except KeyboardInterrupt:
        trouble = "The burn-in was interrupted"
    if not trouble:
        # Cooling down shows the heatsink a second time.
        time.sleep(min(_LONGEST_AFTER_S, (time.monotonic() - started_s) / 10))
    lost_ids = {gpu.id for gpu in recorder.silent_gpus()}
    faulty_indices = {int(index) for index in _FAULTY.findall(output)}
    return BurnIn(trouble, faulty_indices, lost_ids, overheated_id)
