"""Drives the fans of NVIDIA GPUs, or a Linux hwmon PWM output, by a curve. Values are percent.

A fan runs at full speed while the guard is critical or blind. A PWM fan that was in manual mode is
left at full speed afterwards.
"""

import contextlib
import logging
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from thermoledger.actuators.hardware.base import Control, HardwareActuator
from thermoledger.actuators.hardware.nvml import open_gpu, select_gpus
from thermoledger.actuators.hardware.sysfs import (
    lasting_path,
    present_path,
    read_number,
    write_number,
)
from thermoledger.control.guard.demands import Conditions, Demand, fan_demand
from thermoledger.control.guard.settings import Celsius, Trouble
from thermoledger.model.errors import ThermoledgerError

GPU_FAN, PWM_FAN = "gpu_fan", "pwm_fan"
FULL_DUTY = 255
MANUAL_MODE = 1  # of pwmN_enable: 0 is full speed, and 2 or more is automatic

log = logging.getLogger(__name__)

Percent = Annotated[int, msgspec.Meta(ge=0, le=100)]


class FanCurve(HardwareActuator, frozen=True, kw_only=True, tag="fan_curve"):
    kinds = (GPU_FAN, PWM_FAN)
    noun = "fan"
    unit = "%"
    is_fan = True

    gpus: tuple[int | str, ...] = ()  # indices or UUIDs; none is all
    curve: Annotated[tuple[tuple[Celsius, Percent], ...], msgspec.Meta(min_length=1)]
    on: Trouble | Literal["always"] = "always"
    # A hwmon output such as /sys/class/hwmon/nct6798/pwm1. Without it, the GPUs' own fans.
    pwm: str | None = None

    def __post_init__(self) -> None:
        for (low_c, low_pct), (high_c, high_pct) in pairwise(self.curve):
            if high_c <= low_c or high_pct < low_pct:
                raise ValueError("`curve` must rise: give [°C, percent] pairs, coolest first")

    @property
    def needs_nvml(self) -> bool:
        return not self.pwm

    def describe(self) -> str:
        return f"apply a fan curve to {self.pwm or 'the GPU fans'}"

    def check(self) -> list[Control]:
        if self.pwm:
            given = Path(self.pwm).absolute()
            lasting = lasting_path(given)
            if lasting != given and given.exists():
                log.warning("hwmon numbers change between boots: set `pwm` to %s", lasting)
            return [Control(PWM_FAN, str(lasting))]
        return [Control(GPU_FAN, uuid) for uuid in select_gpus(self.gpus)]

    def demand(self, control: Control, conditions: Conditions) -> Demand:
        return fan_demand(self.curve, None if self.pwm else control.target, conditions)

    @classmethod
    def observe(cls, control: Control) -> int | None:
        """The mode of a PWM output. A GPU's fans simply go back to the driver."""
        if control.kind == GPU_FAN:
            return None
        return read_number(_mode_file(control))

    @classmethod
    def harmless_value(cls, control: Control) -> int:
        return 100

    @classmethod
    def apply(cls, control: Control, value: int) -> None:
        if control.kind == PWM_FAN:
            _set_duty(control, round(value * FULL_DUTY / 100))
            return
        with open_gpu(control.target) as call:
            if not (count := call("nvmlDeviceGetNumFans")):
                raise ThermoledgerError("this GPU has no fan of its own")
            lowest_pct = 0
            with contextlib.suppress(ThermoledgerError):
                lowest_pct, _ = call("nvmlDeviceGetMinMaxFanSpeed")
            for fan in range(count):
                call("nvmlDeviceSetFanSpeed_v2", fan, max(value, lowest_pct))

    @classmethod
    def undo(cls, control: Control) -> None:
        if control.kind == GPU_FAN:
            with open_gpu(control.target) as call:
                for fan in range(call("nvmlDeviceGetNumFans")):
                    call("nvmlDeviceSetDefaultFanSpeed_v2", fan)
            return
        try:
            # Full speed comes first, so that a fan which stays manual is not left low.
            if cls.observe(control) == MANUAL_MODE:
                write_number(present_path(Path(control.target)), FULL_DUTY)
        finally:
            if control.baseline is not None:
                write_number(_mode_file(control), control.baseline)


def _mode_file(control: Control) -> Path:
    return Path(f"{present_path(Path(control.target))}_enable")


def _set_duty(control: Control, duty: int) -> None:
    mode_file = _mode_file(control)
    write_number(mode_file, MANUAL_MODE)
    # Some drivers take the write and stay automatic. Others show a full duty as mode 0.
    if read_number(mode_file) > MANUAL_MODE:
        raise ThermoledgerError("its driver refuses manual control, as on Radeons since RDNA 3")
    write_number(present_path(Path(control.target)), duty)
