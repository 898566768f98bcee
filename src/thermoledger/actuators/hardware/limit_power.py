"""Lowers the power limit of NVIDIA GPUs, in milliwatts. It outlives the process that set it."""

from typing import Literal

from thermoledger.actuators.hardware.base import Control, HardwareActuator
from thermoledger.actuators.hardware.nvml import DriverUnavailable, open_gpu, select_gpus
from thermoledger.control.guard.demands import Conditions, Demand
from thermoledger.control.guard.settings import Trouble, Watts
from thermoledger.model.errors import ThermoledgerError

POWER = "power"


class LimitPower(HardwareActuator, frozen=True, kw_only=True, tag="limit_power"):
    kinds = (POWER,)
    noun = "power limit"
    unit = "W"
    values_per_unit = 1000
    reads_back = True

    gpus: tuple[int | str, ...] = ()  # indices or UUIDs; none is all
    on: Trouble | Literal["always"]
    watts: Watts

    @property
    def needs_nvml(self) -> bool:
        return True

    def describe(self) -> str:
        return f"limit the power to {self.watts:g} W"

    def check(self) -> list[Control]:
        uuids = select_gpus(self.gpus)
        for uuid in uuids:
            try:
                with open_gpu(uuid) as call:
                    limits_mw = call("nvmlDeviceGetPowerManagementLimitConstraints")
            except DriverUnavailable:
                raise
            except ThermoledgerError as error:
                raise ThermoledgerError(f"`limit_power` on {uuid}: {error}") from None
            lowest_w, highest_w = (limit_mw / 1000 for limit_mw in limits_mw)
            if not lowest_w <= self.watts <= highest_w:
                raise ThermoledgerError(f"`watts` must be {lowest_w:g} to {highest_w:g} on {uuid}")
        standing = round(self.watts * 1000) if self.on == "always" else None
        return [Control(POWER, uuid, standing=standing) for uuid in uuids]

    def demand(self, control: Control, conditions: Conditions) -> Demand:
        why = "the fixed limit" if self.on == "always" else f"the action on {self.on}"
        return Demand(round(self.watts * 1000), why)

    @classmethod
    def observe(cls, control: Control) -> int:
        with open_gpu(control.target) as call:
            return int(call("nvmlDeviceGetPowerManagementLimit"))

    @classmethod
    def harmless_value(cls, control: Control) -> int:
        return cls.observe(control)

    @classmethod
    def apply(cls, control: Control, value: int) -> None:
        with open_gpu(control.target) as call:
            call("nvmlDeviceSetPowerManagementLimit", value)

    @classmethod
    def undo(cls, control: Control) -> None:
        if control.baseline:
            cls.apply(control, control.baseline)
