"""NVIDIA GPUs through NVML."""

import contextlib
import threading

import pynvml

from thermoledger.model.devices import Device
from thermoledger.model.readings import Reading
from thermoledger.sources.base import RESET_ADVICE, Fault, SourceError
from thermoledger.sources.nvidia.nvml_gpu import NvmlGpu
from thermoledger.sources.settings import SourcesSettings

DETECTION_WAIT_S = 2.0
RESCAN_S = 30.0

_FAULTS: dict[int, tuple[Fault, str, str]] = {
    pynvml.NVML_ERROR_NO_PERMISSION: (
        "forbidden",
        "permission denied",
        "Reading needs access to /dev/nvidia* (often the video group); control needs root",
    ),
    pynvml.NVML_ERROR_OPERATING_SYSTEM: (
        "forbidden",
        "the operating system blocks the GPU",
        "Allow /dev/nvidia* in this container or unit (PrivateDevices=no)",
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "absent",
        "the NVIDIA driver is not loaded",
        "Load it with `sudo modprobe nvidia`",
    ),
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "absent",
        "libnvidia-ml.so.1 is not installed",
        "If this machine has an NVIDIA GPU, install its driver; give a container `--gpus all`",
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "failed",
        "the driver and its library differ in version",
        "Reboot to finish the driver update",
    ),
    pynvml.NVML_ERROR_GPU_IS_LOST: ("lost", "it has fallen off the bus", RESET_ADVICE),
    pynvml.NVML_ERROR_RESET_REQUIRED: ("lost", "it needs a reset", RESET_ADVICE),
    pynvml.NVML_ERROR_TIMEOUT: ("hung", "the driver timed out", RESET_ADVICE),
}


def translate(error: pynvml.NVMLError, subject: str, gpu: Device | None = None) -> SourceError:
    if error.value in _FAULTS:
        fault, cause, fix = _FAULTS[error.value]
        problem = SourceError(fault, f"{subject}: {cause}", fix)
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            problem.fallen_off_bus = gpu
        return problem
    return SourceError("failed", f"{subject}: {error} (NVML error {error.value})")


def library_is_installed() -> bool:
    """True also if the driver is not up yet or hangs: the source will say so, and recover."""
    missing = threading.Event()

    def probe() -> None:
        try:
            pynvml.nvmlInit()
            pynvml.nvmlShutdown()
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                missing.set()

    thread = threading.Thread(target=probe, name="NVML detection", daemon=True)
    thread.start()
    thread.join(DETECTION_WAIT_S)
    return not missing.is_set()


class NvmlSource:
    name = "nvml"
    local = True

    def __init__(self, host: str) -> None:
        self.problems: list[SourceError] = []
        self._host = host
        self._started = False
        self._gpus: dict[str, NvmlGpu] = {}
        self._seen: dict[int, NvmlGpu] = {}  # the last at each index
        self._unreachable: list[SourceError] = []
        self._scanned_s = 0.0

    def read(self, now_s: float) -> list[Reading]:
        try:
            return self._read(now_s)
        except SourceError:
            # Handles do not survive a driver reload or a reset, so the next read starts afresh.
            self.close()
            raise

    def close(self) -> None:
        if self._started:
            self._started = False
            self._gpus = {}
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def _read(self, now_s: float) -> list[Reading]:
        if not self._started or abs(now_s - self._scanned_s) >= RESCAN_S:
            self._scan(now_s)
        readings, problems = [], list(self._unreachable)
        for gpu in self._gpus.values():
            try:
                readings.append(gpu.read(now_s))
            except pynvml.NVMLError as error:
                problems.append(translate(error, gpu.label, gpu.device))
            except SourceError as error:
                problems.append(error)
        self.problems = problems
        if not readings:
            raise problems[0] if problems else SourceError("absent", "NVML lists no GPU")
        return readings

    def _scan(self, now_s: float) -> None:
        """Lists physical GPUs only: MIG instances have no index here, so none is counted."""
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise translate(error, "NVML") from None
        gpus, unreachable = {}, {}
        for index in range(count):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = pynvml.nvmlDeviceGetUUID(handle)
                gpus[uuid] = self._seen[index] = self._gpus.get(uuid) or NvmlGpu(uuid, self._host)
                gpus[uuid].attach(handle, index)
            except pynvml.NVMLError as error:
                last = self._seen[index].device if index in self._seen else None
                known = f" ({last.id})" if last else ""
                unreachable[index] = translate(error, f"GPU {index}{known}", last)
        # A GPU that has left the list renumbers those after it, so it is looked for by UUID.
        for uuid in self._gpus.keys() - gpus.keys():
            if self._gpus[uuid].index not in unreachable:
                gpus[uuid] = self._gpus[uuid]
                gpus[uuid].detach()
        self._gpus, self._unreachable, self._scanned_s = gpus, [*unreachable.values()], now_s


def open_spec(_argument: str, settings: SourcesSettings) -> list[NvmlSource]:
    return [NvmlSource(settings.local_host())]
