"""A guard's side of the ledger's ceiling for one GPU, with a simulated clock in place of NVML."""

import asyncio
import contextlib
import time
from pathlib import Path

from thermoledger.actuators.hardware.base import Control
from thermoledger.actuators.hardware.cap_clock import CLOCK, CapClock
from thermoledger.control.ceilings.settings import HoldSettings
from thermoledger.control.guard.sensors import Sample
from thermoledger.demo.rack import Rack, Sensors
from thermoledger.guard.acting.controls import ControlDriver
from thermoledger.guard.ceilings import CeilingFollower
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.state import locks
from thermoledger.guard.state.journal import Journal

_SETTINGS = HoldSettings(dry_run=False, min_clock_mhz=900)
_INTERVAL_S = 1.0


async def hold_ceiling(rack: Rack, device_id: str, state_dir: Path, ledger_url: str) -> None:
    """Until cancelled."""

    class SimulatedClock(CapClock, frozen=True, kw_only=True):
        @classmethod
        def apply(cls, control: Control, value: int) -> None:
            rack.cap_clock(control.target, value)

        @classmethod
        def undo(cls, control: Control) -> None:
            rack.cap_clock(control.target, None)

    gpu = rack.gpus[rack.slot_of(device_id)].device
    sensors, events = Sensors(rack, gpu.host), EventLog(gpu.host or "", ledger_url)
    events.device_ids = (gpu.id,)
    locks.prepare(state_dir)
    stack = contextlib.ExitStack()
    stack.callback(events.close)
    journal = stack.enter_context(contextlib.closing(Journal(state_dir)))
    driver = ControlDriver(Control(CLOCK, gpu.id), journal, events)
    driver.actuator = SimulatedClock
    driver.start_following(None)
    stack.callback(driver.close)
    follower = CeilingFollower(_SETTINGS, ledger_url, events)
    stack.callback(follower.close)
    try:
        while True:
            now_s = time.monotonic()
            samples = [Sample(each, now_s, _INTERVAL_S) for each in sensors.read(time.time())]
            driver.want(follower.poll(now_s, samples).get(gpu.id))
            await asyncio.sleep(_INTERVAL_S)
    finally:
        await asyncio.to_thread(stack.close)
