"""Caps the clock of NVIDIA GPUs, in MHz. The cap outlives the process that set it."""

from thermoledger.actuators.hardware.base import Control, HardwareActuator
from thermoledger.actuators.hardware.nvml import open_gpu, select_gpus
from thermoledger.control.guard.demands import Conditions, Demand
from thermoledger.control.guard.settings import Megahertz, Trouble

CLOCK = "clock"
# The lower end of a lock. Owners of the GB10 report this one working.
IDLE_CLOCK_MHZ = 300
_NVML_CLOCK_SM = 1


class CapClock(HardwareActuator, frozen=True, kw_only=True, tag="cap_clock"):
    kinds = (CLOCK,)
    noun = "clock cap"
    unit = "MHz"

    gpus: tuple[int | str, ...] = ()  # indices or UUIDs; none is all
    on: Trouble
    mhz: Megahertz

    @property
    def needs_nvml(self) -> bool:
        return True

    def describe(self) -> str:
        return f"cap the clock at {self.mhz} MHz"

    def check(self) -> list[Control]:
        return [Control(CLOCK, uuid) for uuid in select_gpus(self.gpus)]

    def demand(self, control: Control, conditions: Conditions) -> Demand:
        return Demand(self.mhz, f"the action on {self.on}")

    @classmethod
    def observe(cls, control: Control) -> int | None:
        """NVML cannot say what lock is in place, so the baseline comes from the settings."""
        return control.baseline

    @classmethod
    def harmless_value(cls, control: Control) -> int:
        """The highest clock that the GPU may have."""
        if control.baseline:
            return control.baseline
        with open_gpu(control.target) as call:
            return int(call("nvmlDeviceGetMaxClockInfo", _NVML_CLOCK_SM))

    @classmethod
    def apply(cls, control: Control, value: int) -> None:
        with open_gpu(control.target) as call:
            call("nvmlDeviceSetGpuLockedClocks", min(IDLE_CLOCK_MHZ, value), value)

    @classmethod
    def undo(cls, control: Control) -> None:
        if control.baseline:
            cls.apply(control, control.baseline)
            return
        with open_gpu(control.target) as call:
            call("nvmlDeviceResetGpuLockedClocks")
