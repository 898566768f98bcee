"""The hottest GPU die on this host."""

import importlib.util
import queue
import threading
from typing import Any

from thermoledger.gate.errors import HeatConfigError, PartlyRead
from thermoledger.model.channels import is_possible_temperature

FIRST_DEADLINE_S = 30.0  # Without persistence mode, starting NVML wakes every GPU.
DEADLINE_S = 0.5


class NvmlReader:
    """NVML can hang on a failing GPU, so it is called from a thread, and from one at a time."""

    def __init__(self) -> None:
        if importlib.util.find_spec("pynvml") is None:
            raise HeatConfigError("the heat gate's sensor nvml needs the package nvidia-ml-py")
        self._deadline_s = FIRST_DEADLINE_S
        self._hung: threading.Thread | None = None
        self._started = False
        self._most_gpus = 0

    def __call__(self) -> float:
        if self._hung and self._hung.is_alive():
            raise TimeoutError("an earlier NVML call has still not returned")
        answers: queue.SimpleQueue[float | Exception] = queue.SimpleQueue()
        thread = threading.Thread(target=self._answer, args=(answers,), daemon=True)
        thread.start()
        deadline_s, self._deadline_s = self._deadline_s, DEADLINE_S
        try:
            answer = answers.get(timeout=deadline_s)
        except queue.Empty:
            self._hung = thread
            raise TimeoutError(f"NVML did not answer in {deadline_s:g} s") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _answer(self, answers: queue.SimpleQueue[float | Exception]) -> None:
        try:
            answers.put(self._hottest_c())
        except Exception as error:
            answers.put(error)

    def _hottest_c(self) -> float:
        import pynvml

        if not self._started:
            pynvml.nvmlInit()
        # If the driver was reloaded the count fails, and the next call starts NVML again.
        self._started = False
        self._most_gpus = max(self._most_gpus, pynvml.nvmlDeviceGetCount())
        self._started = True
        readings_c, problems = [], []
        for index in range(self._most_gpus):
            try:
                readings_c.append(_die_c(pynvml, index))
            except (pynvml.NVMLError, ValueError) as error:
                problems.append(f"GPU {index}: {error}")
        if problems or not readings_c:
            raise PartlyRead("; ".join(problems) or "no GPU", max(readings_c, default=None))
        return max(readings_c)


def _die_c(pynvml: Any, index: int) -> float:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    try:
        die_c = float(pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU))
    except (AttributeError, pynvml.NVMLError):  # Older bindings and drivers lack it.
        die_c = float(pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU))
    if not is_possible_temperature(die_c):
        raise ValueError(f"{die_c:g} °C is no temperature")
    return die_c
