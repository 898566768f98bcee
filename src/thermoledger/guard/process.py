"""The guard itself: it wires sources, the ladder and the actions together, and keeps time."""

import contextlib
import logging
import os
import queue
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import msgspec

from thermoledger.control.guard.engines import Goal
from thermoledger.control.guard.episode import EpisodeRules
from thermoledger.control.guard.group import Group
from thermoledger.control.guard.ladder import STILL_CRITICAL, Step
from thermoledger.control.guard.profiles import CHIP_FAMILIES
from thermoledger.control.guard.sensors import Sample, SensorWatch
from thermoledger.guard.acting import restore
from thermoledger.guard.acting.crash_cleanup import CleanupPlan, CrashCleanup
from thermoledger.guard.acting.engines import Engines
from thermoledger.guard.acting.hardware import Hardware
from thermoledger.guard.acting.publisher import Publisher, zone_of
from thermoledger.guard.acting.runner import Runner
from thermoledger.guard.ceilings import CeilingFollower
from thermoledger.guard.peers import Peers
from thermoledger.guard.reporting import plan
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.reporting.latest import LatestReadings
from thermoledger.guard.reporting.notices import Announcer
from thermoledger.guard.reporting.status import Snapshot
from thermoledger.guard.sampler import FIRST_LOCAL_READ_S, Sampler
from thermoledger.guard.settings import RUNGS, GuardSettings
from thermoledger.guard.state import clock_lease, locks, postmortem
from thermoledger.guard.state.episode_log import EpisodeLog
from thermoledger.guard.state.journal import Journal
from thermoledger.guard.state.recorder import Recorder
from thermoledger.guard.systemd import service
from thermoledger.model import channels
from thermoledger.model.text import printable
from thermoledger.net.guard_status import STALE_INTERVALS, GroupStatus
from thermoledger.sources.base import Source

LONGEST_READ_WAIT_S = 0.5
CLEANUP_WAIT_S = 30.0
IDLE_CHECK_S = 0.1
# A guard that has not polled for this long, or for three intervals, counts as frozen.
FROZEN_AFTER_S = 2.0

log = logging.getLogger(__name__)


class Ending(IntEnum):
    """Why the guard is leaving. Of two, the higher counts."""

    RELOAD = 1  # Nothing is undone, and another guard takes over.
    TERMINATE = 2  # All is undone, but an engine is not started on a hot or unread box.
    INTERRUPT = 3  # All is undone.


@dataclass(frozen=True, slots=True)
class Handover:
    """What a guard with new settings needs from the last one, beside the journal."""

    governed_caps_mhz: dict[str, int]
    addresses: dict[str, str]  # the one that `listen` came to, which differs for port 0


class Guard:
    """Entering it makes every check and takes over from an earlier run; `run` then polls.

    Leaving it acts as its `Ending` says. Leaving on an exception keeps the episode.
    """

    snapshot: Snapshot

    def __init__(
        self,
        settings: GuardSettings,
        sources: Sequence[Source],
        state_dir: Path,
        *,
        host: str,
        node_locks: Sequence[Path] = (),
        endings: queue.SimpleQueue[Ending] | None = None,
        handover: Handover | None = None,
    ) -> None:
        self._settings = settings
        self._sources = sources
        self._state_dir = state_dir.absolute()
        self._node_locks = node_locks
        self._armed = settings.armed
        self._events = EventLog(host, settings.ledger)
        self._sensors = SensorWatch(settings)
        self._latest = LatestReadings(settings.interval_s)
        self._run_id = os.urandom(6).hex()
        self._described_sensors = -1
        self._publisher: Publisher | None = None
        self._cleanup: CrashCleanup | None = None
        self._endings = endings or queue.SimpleQueue()
        self._wake_peers: Callable[[], None] = lambda: None
        self._ending: Ending | None = None
        self._addresses = dict(handover.addresses) if handover else {}
        # Set while the caps belong to the guard before or after this one, and must not be lifted.
        self.handover = handover
        self.left_cleanly = True
        self._ceilings: CeilingFollower | None = None
        self.url: str | None = None

    def __enter__(self) -> "Guard":
        with contextlib.ExitStack() as stack:
            self._open(stack)
            self._begin(stack)
            self._stack = stack.pop_all()
        self.handover = None
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._stack:
            if error_type is None and self._ending is Ending.RELOAD:
                self._hand_over()
                return
            service.notify("STOPPING=1")
            if error_type is None:
                self._end()

    def stop(self) -> None:
        """Safe from a signal handler and from any thread."""
        self._endings.put(Ending.INTERRUPT)

    def emit(self, step: Step) -> None:
        self._events.emit(step)

    def run(self) -> None:
        """Polls until an ending is asked for, and until the commands under way have ended."""
        interval_s, heartbeat_s = self._settings.interval_s, service.heartbeat_s()
        service.notify("READY=1")
        due_s = self.snapshot.polled_s + interval_s
        while not self._may_leave():
            service.notify("WATCHDOG=1")
            longest_s = IDLE_CHECK_S if self._ending else heartbeat_s
            with contextlib.suppress(queue.Empty):
                wait_s = min(max(0.0, due_s - time.monotonic()), longest_s)
                ending = self._endings.get(timeout=wait_s)
                self._ending = max(ending, self._ending or ending)
            if time.monotonic() >= due_s:
                samples = self._sampler.poll(min(interval_s / 2, LONGEST_READ_WAIT_S))
                self.poll(time.monotonic(), samples)
                # After a stall, two polls in a rush would take one wild reading for two.
                due_s = max(due_s + interval_s, time.monotonic() + interval_s / 2)

    def poll(self, now_s: float, samples: Sequence[Sample]) -> None:
        """One turn of the loop, at a monotonic time. Nothing in it waits."""
        steps = self._sensors.observe(now_s, samples, self._sampler.silent())
        self._describe_new_sensors()
        self._act(now_s, steps)
        clocks_mhz = {
            sample.reading.device.id: clock_mhz
            for sample in samples
            if (clock_mhz := sample.reading.values.get(channels.SM_CLOCK_MHZ))
        }
        if self._hardware.controls_clocks:
            self._hardware.clocks.leased_caps_mhz = clock_lease.leased_caps_mhz(self._state_dir)
        if self._settings.share_clock_cap:
            self._hardware.clocks.group_cap = self._group.clock_cap(self._settings.min_clock_mhz)
        if self._ceilings:
            self._hardware.clocks.ceiling_caps = self._ceilings.poll(now_s, samples)
        self._hardware.steer(now_s, self._rules.rungs, clocks_mhz)
        stage = self.snapshot.group.stage
        self._show(now_s, samples)
        if self.snapshot.group.stage != stage:
            self._wake_peers()

    def _may_leave(self) -> bool:
        if self._ending is None or not self._engines.is_idle:
            return False
        return self._ending is not Ending.RELOAD or self._runner.is_idle

    def _open(self, stack: contextlib.ExitStack) -> None:
        locks.prepare(self._state_dir)
        refusal = "another guard is already running on this node"
        for path in (*self._node_locks, self._state_dir / "guard"):
            stack.enter_context(locks.holding(path, f"{refusal} (it holds the lock on {path})"))
        stack.enter_context(locks.holding_journal(self._state_dir, CLEANUP_WAIT_S))
        stack.callback(self._events.close)
        self._announcer = Announcer(self._settings, self._events.host, self._state_dir)
        self._events.listeners.append(self._announcer.hear)
        stack.callback(lambda: self._announcer.close(flush=self.handover is None))
        self._journal = Journal(self._state_dir)
        stack.callback(self._journal.close)
        if self.handover is None:
            # At boot or in an episode, a missing container is no reason to leave the box unguarded.
            record = self._journal.record
            is_attended = not (service.is_managed() or record.episode or record.engines)
            self._settings.check_actions(must_have_engines=is_attended)
        self._sampler = Sampler(self._sources, self._settings.blind_after_s)
        stack.callback(self._sampler.close)

    def _begin(self, stack: contextlib.ExitStack) -> None:
        settings, journal = self._settings, self._journal
        listener = None
        if settings.listen:
            from thermoledger.guard.reporting.listener import Listener

            listener = Listener(
                self._addresses.get(settings.listen, settings.listen), lambda: self.snapshot
            )
            stack.callback(listener.close)
            self._addresses = {settings.listen: str(listener.address)}
        self._join_group(stack)
        self._engines = Engines(settings.engines, journal, self._events)
        self._engines.review()
        samples = self._sampler.poll(FIRST_LOCAL_READ_S)
        self._resume_episode()
        steps = self._sensors.observe(time.monotonic(), samples)
        self._sensors.check()
        self._hardware = Hardware(settings, self._sensors, journal, self._events)
        if self._sampler.all_answered():
            self._hardware.clocks.check()
        self._describe_new_sensors()
        for line in plan.describe(settings):
            log.info("%s", printable(line))
        self._report_last_run()
        if self.handover:
            self._hardware.clocks.resume(self.handover.governed_caps_mhz)
        self._take_hardware(stack)
        if settings.ceilings and settings.ledger:
            self._ceilings = CeilingFollower(settings.ceilings, settings.ledger, self._events)
            stack.callback(self._ceilings.close)
        self._runner = Runner(settings.rung_actions(), journal, self._events)
        self._runner.resume()
        self._act(time.monotonic(), steps)
        self._engines.start(self._rules.goal)
        stack.callback(self._engines.close)
        self.recorder = Recorder(
            self._state_dir,
            host=self._events.host,
            interval_s=settings.interval_s,
            limit_mb=settings.black_box_mb,
        )
        self._show(time.monotonic(), samples)
        if listener:
            listener.start()
            self._wake_peers = listener.wake_peers
            self.url = f"http://{listener.address}"
            log.info("Listening on %s", self.url)

    def _join_group(self, stack: contextlib.ExitStack) -> None:
        settings = self._settings
        timeout_s = max(settings.peer_timeout_s, STALE_INTERVALS * settings.interval_s)
        self._peers = Peers(
            settings.peers, self._run_id, interval_s=settings.interval_s, timeout_s=timeout_s
        )
        stack.callback(self._peers.close)
        self._group = Group(
            self._peers.addresses,
            time.monotonic(),
            timeout_s=timeout_s,
            hold_s=settings.hold_s,
        )

    def _resume_episode(self) -> None:
        settings = self._settings
        self._rules = EpisodeRules(
            self._sensors.ladder, self._group, stop_when_blind=settings.stop_when_blind
        )
        self._episode = EpisodeLog(self._journal, self._sensors, settings.sources)
        self._episode.resume(self._rules, time.monotonic())

    def _report_last_run(self) -> None:
        try:
            found = postmortem.examine(self._state_dir, self._settings)
        except Exception as error:  # No damage to the past may keep the guard from starting.
            log.warning("The black box cannot be read: %s", error)
        else:
            if found:
                self._events.emit(found.step)
                log.warning("The final minutes:\n%s", "\n".join(map(printable, found.table)))
        self._power_off = postmortem.last_power_off(self._state_dir)
        if rungs := [rung for rung in RUNGS if rung in self._rules.rungs]:
            reason = f"Going on with the last run's episode ({', '.join(rungs)})."
            self._events.emit(Step("resumed", reason))

    def _take_hardware(self, stack: contextlib.ExitStack) -> None:
        journal, drivers = self._journal, self._hardware.drivers
        restore.withdraw_recorded_zone(journal)
        for key in journal.record.controls.keys() - drivers.keys():
            restore.release_recorded(journal, key)
        fans = [
            journal.record.controls.get(key)
            or msgspec.structs.replace(
                driver.control, baseline=driver.actuator.observe(driver.control)
            )
            for key, driver in drivers.items()
            if driver.actuator.is_fan
        ]
        zone = zone_of(self._settings)
        if fans or zone:
            frozen_after_s = max(FROZEN_AFTER_S, STALE_INTERVALS * self._settings.interval_s)
            cleanup_plan = CleanupPlan(str(self._state_dir), fans, zone)
            self._cleanup = CrashCleanup(cleanup_plan, frozen_after_s)
            stack.callback(self._cleanup.cancel)
        if zone:
            self._publisher = Publisher(zone)
            stack.callback(restore.withdraw_recorded_zone, journal)
            stack.callback(self._publisher.close)
            with journal.edit() as record:
                record.zone = zone
        stack.callback(lambda: self._hardware.close(keep_caps=self.handover is not None))
        self._hardware.start(self._rules.rungs)
        if self._hardware.controls_clocks:
            stack.enter_context(clock_lease.serving(self._state_dir))

    def _hand_over(self) -> None:
        self.handover = Handover(self._hardware.clocks.governed_caps_mhz(), self._addresses)
        self.recorder.close()
        self._runner.suspend()

    def _end(self) -> None:
        self.recorder.close()
        rules = self._rules
        if rules.state != "normal" and self._armed:
            self._events.emit(Step("unguarded", f"Nothing guards this node now. {rules.reason}"))
        step = Step("stopped", "The guard is stopping.", "recovery")
        if self._journal.record.episode or rules.rungs:
            self._events.emit(self._episode.summed_up(step))
        self._runner.recover(step)
        goal = rules.goal_on_leaving if self._ending is Ending.TERMINATE else Goal.RUNNING
        self.left_cleanly = self._engines.finish(goal) & self._runner.finish()
        if not self._engines.stopped():
            self._episode.end()
        if not self.left_cleanly:
            log.error("Not everything could be done. The next start or --restore tries again.")

    def _describe_new_sensors(self) -> None:
        sensors = self._sensors
        if sensors.sensor_count != self._described_sensors:
            self._described_sensors = sensors.sensor_count
            gpus = [device.id for device in sensors.devices.values() if device.kind == "gpu"]
            self._events.device_ids = tuple(gpus)
            for line in sensors.describe():
                log.info("%s", printable(line))

    def _act(self, now_s: float, own_steps: Sequence[Step]) -> None:
        rules, peers = self._rules, self._peers
        steps = self._group.observe(now_s, peers.answers, peers.problems)
        steps += rules.advance(own_steps, all_read=self._sampler.all_answered())
        if rules.rungs:
            self._episode.update()
        for step in steps:
            self._take(step)
        self._engines.want(goal := rules.goal)
        if goal is Goal.RUNNING:
            self._runner.pay_leftovers()

    def _take(self, step: Step) -> None:
        if step.rung == "recovery":
            step = self._episode.summed_up(step)
            self._episode.end()
            self._runner.recover(step)
        elif step.rung and self._armed:
            self._runner.climb(step, step.rung)
        elif step.code == STILL_CRITICAL and self._armed:
            self._runner.repeat_critical(step)
        self._events.emit(step)
        if step.rung and not self._armed:
            log.info("Not armed; would %s", plan.would_do(self._settings, step.rung))
        service.notify(f"STATUS={self._rules.state}: {printable(step.reason)}")

    def _show(self, now_s: float, samples: Sequence[Sample]) -> None:
        sensors, ladder, settings = self._sensors, self._sensors.ladder, self._settings
        rules, caps_mhz = self._rules, self._hardware.clock_caps_mhz()
        readings = self._latest.update(now_s, samples, caps_mhz)
        self.recorder.record(time.time(), now_s, ladder.state, readings)
        if self._cleanup and self._cleanup.beat() and self._publisher:
            self._publisher.renew()
        if self._publisher:
            self._publisher.show(sensors.hottest_c(settings.zone_sensors))
        owed = (*self._engines.overdue(), *self._runner.overdue())
        state, reason = rules.state_and_reason(owed)
        self._announcer.note_poll(now_s, state)
        own_cap_mhz = self._hardware.own_clock_cap_mhz(rules.rungs)
        hottest_c = sensors.hottest_c(CHIP_FAMILIES)
        self.snapshot = Snapshot(
            polled_s=now_s,
            host=self._events.host,
            state=state,
            reason=reason,
            armed=self._armed,
            profile=sensors.profile.name,
            interval_s=settings.interval_s,
            device_ids=self._events.device_ids,
            hottest_c=hottest_c or max(sensors.samples_c.values(), default=None),
            samples=tuple(self._latest.samples.values()),
            bands={sensor: watch.band for sensor, watch in ladder.watches.items()},
            clock_caps_mhz=caps_mhz,
            counts=self._events.counts(),
            is_recording=not (self.recorder.is_failing or self._journal.is_failing),
            owed=owed,
            stopped_engines=self._engines.stopped(),
            run_id=self._run_id,
            group=GroupStatus(rules.needs_stop, rules.is_ready, own_cap_mhz),
            peers_answering=self._group.answering(),
            engines=self._engines.states(),
            ceiling_c=settings.governed_ceiling_c if self._hardware.controls_clocks else None,
            power_off=self._power_off,
        )
