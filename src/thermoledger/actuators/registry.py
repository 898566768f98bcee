"""The table of the guard's actuators. A class listed here is a `type` of `[[guard.actions]]`."""

from typing import get_args

from thermoledger.actuators.actions.command import Command
from thermoledger.actuators.actions.request import Request
from thermoledger.actuators.actions.stop_unit import StopUnit
from thermoledger.actuators.actions.webhook import Webhook
from thermoledger.actuators.hardware.base import Control, HardwareActuator
from thermoledger.actuators.hardware.cap_clock import CapClock
from thermoledger.actuators.hardware.fan_curve import FanCurve
from thermoledger.actuators.hardware.limit_power import LimitPower
from thermoledger.model.errors import ThermoledgerError

# Done once when their rung is reached, and undone at recovery.
AnyAction = Command | Request | Webhook | StopUnit
# Held at a value for as long as their rung is in force.
AnyHardware = CapClock | LimitPower | FanCurve


def actuator_of(control: Control) -> type[HardwareActuator]:
    """The class that sets and restores this control."""
    actuators: tuple[type[HardwareActuator], ...] = get_args(AnyHardware)
    for actuator in actuators:
        if control.kind in actuator.kinds:
            return actuator
    raise ThermoledgerError(f"this release cannot set a control of the kind {control.kind!r}")


def control_name(control: Control) -> str:
    return f"the {actuator_of(control).noun} of {control.target}"
