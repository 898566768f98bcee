"""Clock locks, power limits and fans of NVIDIA GPUs. They outlive the process that set them."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pynvml

from thermoledger.model.errors import ThermoledgerError

# The lower end of a lock. Owners of the GB10 report this one working.
IDLE_CLOCK_MHZ = 300

_CAUSES = {
    pynvml.NVML_ERROR_NO_PERMISSION: "it needs root",
    pynvml.NVML_ERROR_NOT_SUPPORTED: "this GPU does not support it",
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "this driver does not support it",
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "it needs an NVIDIA driver, and there is none",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
}


@dataclass(frozen=True, slots=True)
class Gpu:
    uuid: str
    index: int


@contextlib.contextmanager
def _session() -> Iterator[None]:
    # NVML counts its users, so this costs little while a source has it open, and a control
    # survives a driver reload.
    try:
        pynvml.nvmlInit()
        try:
            yield
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise ThermoledgerError(_CAUSES.get(error.value, f"NVML says: {error}")) from None


def list_gpus() -> list[Gpu]:
    """The GPUs that answer. One that has left the bus must not keep the others unguarded."""
    gpus = []
    with _session():
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                gpus.append(Gpu(pynvml.nvmlDeviceGetUUID(handle), index))
    if not gpus:
        raise ThermoledgerError("NVML lists no GPU")
    return gpus


class _GpuControl:
    def __init__(self, uuid: str) -> None:
        self._uuid = uuid

    @contextlib.contextmanager
    def _handle(self) -> Iterator[Any]:
        with _session():
            yield pynvml.nvmlDeviceGetHandleByUUID(self._uuid)


class ClockLock(_GpuControl):
    """In MHz. NVML cannot say what lock is in place, so the baseline has to be given."""

    def __init__(self, uuid: str, baseline_mhz: int | None = None) -> None:
        super().__init__(uuid)
        self._baseline_mhz = baseline_mhz

    def highest_mhz(self) -> int:
        with self._handle() as handle:
            return int(pynvml.nvmlDeviceGetMaxClockInfo(handle, pynvml.NVML_CLOCK_SM))

    def harmless(self) -> int:
        return self._baseline_mhz or self.highest_mhz()

    def baseline(self) -> int | None:
        return self._baseline_mhz

    def set(self, value: int) -> None:
        with self._handle() as handle:
            pynvml.nvmlDeviceSetGpuLockedClocks(handle, min(IDLE_CLOCK_MHZ, value), value)

    def restore(self, baseline: int | None) -> None:
        if baseline:
            self.set(baseline)
            return
        with self._handle() as handle:
            pynvml.nvmlDeviceResetGpuLockedClocks(handle)


class PowerLimit(_GpuControl):
    """In milliwatts."""

    def range_mw(self) -> tuple[int, int]:
        with self._handle() as handle:
            lowest_mw, highest_mw = pynvml.nvmlDeviceGetPowerManagementLimitConstraints(handle)
        return lowest_mw, highest_mw

    def harmless(self) -> int:
        with self._handle() as handle:
            return int(pynvml.nvmlDeviceGetPowerManagementLimit(handle))

    def baseline(self) -> int | None:
        return self.harmless()

    def set(self, value: int) -> None:
        with self._handle() as handle:
            pynvml.nvmlDeviceSetPowerManagementLimit(handle, value)

    def restore(self, baseline: int | None) -> None:
        if baseline:
            self.set(baseline)


class GpuFans(_GpuControl):
    """In percent, for every fan of the card. Restoring gives them back to the driver."""

    def harmless(self) -> int:
        return 100

    def baseline(self) -> int | None:
        return None

    def set(self, value: int) -> None:
        with self._handle() as handle:
            count = pynvml.nvmlDeviceGetNumFans(handle)
            if not count:
                raise ThermoledgerError("this GPU has no fan of its own")
            lowest_pct = 0
            with contextlib.suppress(pynvml.NVMLError):
                lowest_pct, _ = pynvml.nvmlDeviceGetMinMaxFanSpeed(handle)
            for fan in range(count):
                pynvml.nvmlDeviceSetFanSpeed_v2(handle, fan, max(value, lowest_pct))

    def restore(self, baseline: int | None) -> None:
        with self._handle() as handle:
            for fan in range(pynvml.nvmlDeviceGetNumFans(handle)):
                pynvml.nvmlDeviceSetDefaultFanSpeed_v2(handle, fan)
