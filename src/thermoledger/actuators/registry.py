"""The table of the guard's actuators. A class listed here is a `type` of `[[guard.actions]]`."""

import re
from collections.abc import Callable
from functools import partial
from typing import get_args

from thermoledger.actuators.actions.command import Command
from thermoledger.actuators.actions.request import Request
from thermoledger.actuators.actions.stop_unit import StopUnit
from thermoledger.actuators.actions.webhook import Webhook
from thermoledger.actuators.engines.base import Engine
from thermoledger.actuators.engines.container import Container
from thermoledger.actuators.engines.unit import Unit
from thermoledger.actuators.hardware.base import Control, HardwareActuator
from thermoledger.actuators.hardware.cap_clock import CapClock
from thermoledger.actuators.hardware.cap_cpu import CapCpu
from thermoledger.actuators.hardware.fan_curve import FanCurve
from thermoledger.actuators.hardware.limit_power import LimitPower
from thermoledger.model.errors import ThermoledgerError

# Done once when their rung is reached, and undone at recovery.
AnyAction = Command | Request | Webhook | StopUnit
# Held at a value for as long as their rung is in force.
AnyHardware = CapClock | LimitPower | FanCurve | CapCpu
# The KIND of `--engine KIND:NAME`.
ENGINES: dict[str, Callable[[str], Engine]] = {
    "docker": partial(Container, "docker"),
    "podman": partial(Container, "podman"),
    "systemd": Unit,
    "systemd-user": partial(Unit, user=True),
}


def open_engine(spec: str) -> Engine:
    """Runs nothing yet."""
    kind, _, name = spec.partition(":")
    if kind not in ENGINES or not re.fullmatch(r"\w[\w:.@\\-]*", name, re.ASCII):
        forms = ", ".join(f"{kind}:NAME" for kind in ENGINES)
        raise ThermoledgerError(f"{spec!r} is not an engine; give one of {forms}")
    return ENGINES[kind](name)


def actuator_of(control: Control) -> type[HardwareActuator]:
    """The class that sets and restores this control."""
    actuators: tuple[type[HardwareActuator], ...] = get_args(AnyHardware)
    for actuator in actuators:
        if control.kind in actuator.kinds:
            return actuator
    raise ThermoledgerError(f"this release cannot set a control of the kind {control.kind!r}")


def control_name(control: Control) -> str:
    return actuator_of(control).name_of(control)
