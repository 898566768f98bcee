"""Holds a sweep's cap on the GPUs, and takes it off however the sweep ends."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from thermoledger.actuators.hardware.base import Control
from thermoledger.actuators.hardware.cap_clock import CLOCK, IDLE_CLOCK_MHZ, CapClock
from thermoledger.actuators.hardware.limit_power import POWER, LimitPower
from thermoledger.actuators.hardware.nvml import open_gpu
from thermoledger.actuators.registry import actuator_of, control_name
from thermoledger.actuators.system.isolated import Isolated
from thermoledger.guard.acting.controls import CALL_TIMEOUT_S
from thermoledger.guard.acting.crash_cleanup import CleanupPlan, CrashCleanup
from thermoledger.guard.acting.restore import release_recorded
from thermoledger.guard.state import locks
from thermoledger.guard.state.clock_lease import ClockLease
from thermoledger.guard.state.journal import FOLDER, Journal
from thermoledger.guard.systemd import units
from thermoledger.measure.tuning.points import Lever
from thermoledger.model.errors import ThermoledgerError

# Under the state directory. It has a journal like a guard's, so `guard --restore` reads it.
OWN_STATE = "tune"
GUARD_POLL_S = 1.5

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Caps:
    lowest: float
    highest: float
    set: Callable[[float | None], None]  # None is as the GPUs were found
    through_guard: bool = False


@contextlib.contextmanager
def holding_caps(
    lever: Lever, uuids: Sequence[str], state_dir: Path, baseline_mhz: int | None
) -> Iterator[Caps]:
    """`baseline_mhz` is a lock that the owner had set, which no driver call reveals."""
    guard_dirs = state_dir, units.installed_state_dir(units.GUARD_UNIT)
    served = [each for each in guard_dirs if each and ClockLease.is_served(each)]
    if lever == "clock_mhz" and served:
        with ClockLease(served[0]) as lease:

            def set_lease(mhz: float | None) -> None:
                lease.set({} if mhz is None else dict.fromkeys(uuids, round(mhz)))
                time.sleep(GUARD_POLL_S)

            highest = _highest_mhz([Control(CLOCK, uuid) for uuid in uuids])
            yield Caps(IDLE_CLOCK_MHZ, highest, set_lease, through_guard=True)
        return
    own_state = state_dir / OWN_STATE
    locks.prepare(own_state)
    with (
        locks.holding(own_state / FOLDER, "another `tune` is running on this machine"),
        contextlib.closing(Journal(own_state)) as journal,
    ):
        _restore(journal, own_state)  # what one left that was killed together with its cleaner
        if lever == "clock_mhz":
            controls = [Control(CLOCK, uuid, baseline_mhz) for uuid in uuids]
            lowest, highest = float(IDLE_CLOCK_MHZ), _highest_mhz(controls)
        else:
            controls = [Control(POWER, uuid, _call(_power_limit_mw, uuid)) for uuid in uuids]
            lowest = max(_call(_lowest_limit_mw, uuid) for uuid in uuids) / 1000
            highest = max(control.baseline or 0 for control in controls) / 1000
        cleanup = CrashCleanup(CleanupPlan(str(own_state), [], None, whole_journal=True))
        try:
            with journal.edit() as record:
                record.controls |= {control.key: control for control in controls}
            if not journal.sync(CALL_TIMEOUT_S):
                raise ThermoledgerError(f"cannot write in {own_state}, so no cap was set")
            _prove(controls, journal)
            yield Caps(lowest, highest, partial(_set, controls))
        finally:
            try:
                _restore(journal, own_state)
            finally:
                cleanup.cancel()


def _prove(controls: Sequence[Control], journal: Journal) -> None:
    """Setting what is already set is the only way to learn that it can be set."""
    for control in controls:
        try:
            _call(actuator_of(control).undo, control)
        except ThermoledgerError as error:
            with journal.edit() as record:
                record.controls.clear()
            raise ThermoledgerError(f"cannot set {control_name(control)}: {error}") from None


def _set(controls: Sequence[Control], setting: float | None) -> None:
    for control in controls:
        actuator = actuator_of(control)
        if setting is None:
            _call(actuator.undo, control)
        else:
            value = round(setting * actuator.values_per_unit)
            _call(actuator.apply, control, min(value, control.baseline or value))


def _restore(journal: Journal, own_state: Path) -> None:
    for key in list(journal.record.controls):
        release_recorded(journal, key)
    if journal.record.controls:
        raise ThermoledgerError(
            "a cap could not be taken off; try again with "
            f"`sudo thermoledger guard --restore --state-dir {own_state}`"
        )


def _highest_mhz(controls: Sequence[Control]) -> float:
    return max(_call(CapClock.harmless_value, control) for control in controls)


def _power_limit_mw(uuid: str) -> int:
    try:
        return LimitPower.observe(Control(POWER, uuid))
    except ThermoledgerError as error:
        raise ThermoledgerError(f"cannot read the power limit: {error}; sweep the clock") from None


def _lowest_limit_mw(uuid: str) -> int:
    with open_gpu(uuid) as call:
        return int(call("nvmlDeviceGetPowerManagementLimitConstraints")[0])


def _call(work: Callable[..., T], *arguments: object) -> T:
    return Isolated().call(partial(work, *arguments), CALL_TIMEOUT_S)
