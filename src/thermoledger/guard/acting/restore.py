"""Puts back what a dead guard left, from its journal alone."""

import logging
import socket
from functools import partial
from pathlib import Path

import msgspec

from thermoledger.actuators.hardware.base import Control
from thermoledger.actuators.registry import actuator_of, control_name
from thermoledger.actuators.system.heat_zone import HeatZone
from thermoledger.actuators.system.isolated import Isolated
from thermoledger.control.guard.engines import Goal
from thermoledger.control.guard.ladder import Step
from thermoledger.guard.acting.controls import CALL_TIMEOUT_S
from thermoledger.guard.acting.engines import Engines
from thermoledger.guard.acting.runner import Runner
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.state.journal import FOLDER, Journal, Zone
from thermoledger.guard.state.locks import holding_journal
from thermoledger.model.errors import ThermoledgerError

LOCK_WAIT_S = 3.0

log = logging.getLogger(__name__)


def restore(state_dir: Path, *, everything: bool) -> bool:
    """Returns whether all was put back.

    Short of `everything`, a fixed cap stays, and so does an episode with the load that it shed,
    for the next guard to go on with.
    """
    if not (state_dir / FOLDER).is_dir():
        log.info("No guard has left anything in %s", state_dir)
        return True
    with holding_journal(state_dir, LOCK_WAIT_S):
        journal = Journal(state_dir)
        succeeded = withdraw_recorded_zone(journal)
        for key, control in list(journal.record.controls.items()):
            if control.standing and not everything:
                succeeded &= put_back(control, keep_fixed_cap=True)
            else:
                succeeded &= release_recorded(journal, key)
        if everything:
            events = EventLog(socket.gethostname())
            runner = Runner([], journal, events)
            runner.recover(Step("restore", "The operator asked for a restore.", "recovery"))
            succeeded &= runner.finish()
            succeeded &= Engines([], journal, events).finish(Goal.RUNNING)
            with journal.edit() as record:
                record.summary = None
        journal.close()
    return succeeded


def put_back(control: Control, *, keep_fixed_cap: bool = False) -> bool:
    wanted = (
        msgspec.structs.replace(control, baseline=control.standing) if keep_fixed_cap else control
    )
    try:
        Isolated().call(partial(actuator_of(control).undo, wanted), CALL_TIMEOUT_S)
    except ThermoledgerError as error:
        log.error("[action_failed] Cannot restore %s: %s.", control_name(control), error)
        return False
    log.info("[%s_restored] Restored %s.", control.kind, control_name(control))
    return True


def release_recorded(journal: Journal, key: str) -> bool:
    if not put_back(journal.record.controls[key]):
        return False
    with journal.edit() as record:
        del record.controls[key]
    return True


def open_zone(zone: Zone) -> HeatZone:
    return HeatZone(Path(zone.folder), [Path(folder) for folder in zone.real_zones])


def withdraw(zone: Zone) -> bool:
    try:
        open_zone(zone).withdraw()
    except FileNotFoundError:
        pass  # It was under /run, and a reboot has taken it.
    except OSError as error:
        log.error(
            "[action_failed] Cannot withdraw the zone in %s: %s.", zone.folder, error.strerror
        )
        return False
    return True


def withdraw_recorded_zone(journal: Journal) -> bool:
    if journal.record.zone and not withdraw(journal.record.zone):
        return False
    with journal.edit() as record:
        record.zone = None
    return True
