"""Caps the CPU's clock through Linux cpufreq, in kHz. The cap outlives the process that set it.

Cores with the same top speed are treated as one, so when the cap is lifted they all get the lowest
limit that any of them had.
"""

from collections import defaultdict
from pathlib import Path
from typing import Literal

from thermoledger.actuators.hardware.base import Control, HardwareActuator
from thermoledger.actuators.hardware.sysfs import read_number, write_number
from thermoledger.control.guard.demands import Conditions, Demand
from thermoledger.control.guard.settings import Megahertz, Trouble
from thermoledger.model.errors import ThermoledgerError

CPU_CLOCK = "cpu_clock"
POLICIES = "devices/system/cpu/cpufreq"


class CapCpu(HardwareActuator, frozen=True, kw_only=True, tag="cap_cpu"):
    """One control stands for all the cores of one speed, as `…/policy{0,1,2}`."""

    kinds = (CPU_CLOCK,)
    noun = "CPU clock cap"
    unit = "MHz"
    values_per_unit = 1000

    # `ceiling` is while a host sensor far above the GPU is past the governor's ceiling.
    on: Trouble | Literal["always", "ceiling"]
    mhz: Megahertz
    root: str = "/sys"

    def describe(self) -> str:
        return f"cap the CPU at {self.mhz} MHz"

    def check(self) -> list[Control]:
        folder = Path(self.root).absolute() / POLICIES
        by_speed: dict[int, list[int]] = defaultdict(list)
        for policy in folder.glob("policy[0-9]*"):
            try:
                lowest_khz = read_number(policy / "cpuinfo_min_freq")
                highest_khz = read_number(policy / "cpuinfo_max_freq")
            except ThermoledgerError:
                continue  # Its cores are offline.
            if self.mhz * 1000 < lowest_khz:
                raise ThermoledgerError(f"this CPU cannot go below {lowest_khz / 1000:g} MHz")
            by_speed[highest_khz].append(int(policy.name.removeprefix("policy")))
        if not by_speed:
            raise ThermoledgerError(f"the CPU's clock cannot be set: {folder} has no policy")
        if self.mhz * 1000 >= max(by_speed):
            raise ThermoledgerError(f"this CPU never passes {max(by_speed) / 1000:g} MHz")
        return [
            Control(CPU_CLOCK, f"{folder}/policy{{{','.join(map(str, sorted(numbers)))}}}")
            for highest_khz, numbers in sorted(by_speed.items())
            if highest_khz > self.mhz * 1000
        ]

    def demand(self, control: Control, conditions: Conditions) -> Demand:
        why = "the heat is not the GPU's" if self.on == "ceiling" else f"the action on {self.on}"
        return Demand(self.mhz * 1000, why)

    @classmethod
    def name_of(cls, control: Control) -> str:
        return f"the {cls.noun} of cpufreq {Path(control.target).name}"

    @classmethod
    def observe(cls, control: Control) -> int:
        return min(map(read_number, _limit_files(control)))

    @classmethod
    def harmless_value(cls, control: Control) -> int:
        return cls.observe(control)

    @classmethod
    def apply(cls, control: Control, value: int) -> None:
        for path in _limit_files(control):
            write_number(path, value)

    @classmethod
    def undo(cls, control: Control) -> None:
        if control.baseline:
            cls.apply(control, control.baseline)


def _limit_files(control: Control) -> list[Path]:
    start, _, numbers = control.target.removesuffix("}").rpartition("{")
    return [Path(start + number, "scaling_max_freq") for number in numbers.split(",")]
