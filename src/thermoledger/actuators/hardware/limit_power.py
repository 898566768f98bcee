"""Lowers the power limit of NVIDIA GPUs, in milliwatts. It outlives the process that set it."""

from typing import Annotated

import msgspec

from thermoledger.actuators.hardware.base import Control, HardwareActuator
from thermoledger.actuators.hardware.nvml import open_gpu, select_gpus
from thermoledger.control.guard.demands import Conditions, Demand
from thermoledger.control.guard.settings import Trouble
from thermoledger.model.errors import ThermoledgerError

POWER = "power"


class LimitPower(HardwareActuator, frozen=True, kw_only=True, tag="limit_power"):
    kinds = (POWER,)
    noun = "power limit"
    unit = "W"
    values_per_unit = 1000

    gpus: tuple[int | str, ...] = ()  # indices or UUIDs; none is all
    on: Trouble
    watts: Annotated[float, msgspec.Meta(gt=0, le=20_000)]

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
            except ThermoledgerError as error:
                raise ThermoledgerError(f"`limit_power` on {uuid}: {error}") from None
            lowest_w, highest_w = (limit_mw / 1000 for limit_mw in limits_mw)
            if not lowest_w <= self.watts <= highest_w:
                raise ThermoledgerError(f"`watts` must be {lowest_w:g} to {highest_w:g} on {uuid}")
        return [Control(POWER, uuid) for uuid in uuids]

    def demand(self, control: Control, conditions: Conditions) -> Demand:
        return Demand(round(self.watts * 1000), f"the action on {self.on}")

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
