"""The guard itself: it wires sources, the ladder and the actions together, and keeps time."""

import contextlib
import logging
import queue
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from thermoledger.control.guard.ladder import STILL_CRITICAL, Level, Rung, Step
from thermoledger.control.guard.profiles import CHIP_FAMILIES
from thermoledger.control.guard.sensors import Sample, SensorWatch
from thermoledger.guard.acting import restore
from thermoledger.guard.acting.crash_cleanup import CleanupPlan, CrashCleanup
from thermoledger.guard.acting.hardware import Hardware
from thermoledger.guard.acting.publisher import Publisher, zone_of
from thermoledger.guard.acting.runner import Runner
from thermoledger.guard.reporting import plan
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.reporting.status import Snapshot
from thermoledger.guard.sampler import FIRST_LOCAL_READ_S, Sampler
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state import clock_lease, locks, postmortem
from thermoledger.guard.state.journal import Journal
from thermoledger.guard.state.recorder import Recorder
from thermoledger.guard.systemd import service
from thermoledger.model import channels
from thermoledger.model.readings import Reading
from thermoledger.model.text import printable
from thermoledger.sources.base import Source
from thermoledger.sources.files.black_box import CLOCK_CAP_MHZ
from thermoledger.sources.polling.shared_board import SharedBoard

LONGEST_READ_WAIT_S = 0.5
CLEANUP_WAIT_S = 30.0

log = logging.getLogger(__name__)


class Guard:
    """Entering it makes every check and takes over from an earlier run; `run` then polls.

    Leaving it undoes everything. Leaving on an exception keeps the episode for the next start.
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
    ) -> None:
        self._settings = settings
        self._sources = sources
        self._state_dir = state_dir.absolute()
        self._node_locks = node_locks
        self._armed = settings.armed
        self._events = EventLog(host, settings.ledger)
        self._sensors = SensorWatch(settings)
        self._shared_board = SharedBoard()
        self._latest: dict[str, Sample] = {}
        self._rungs: set[Rung] = set()
        self._described_sensors = -1
        self._publisher: Publisher | None = None
        self._stop_requests: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.url: str | None = None

    def __enter__(self) -> "Guard":
        with contextlib.ExitStack() as stack:
            self._open(stack)
            self._begin(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        service.notify("STOPPING=1")
        with self._stack:
            if error_type is None:
                self._end()

    def stop(self) -> None:
        """Safe from a signal handler and from any thread."""
        self._stop_requests.put(None)

    def run(self) -> None:
        interval_s, heartbeat_s = self._settings.interval_s, service.heartbeat_s()
        service.notify("READY=1")
        due_s = self.snapshot.polled_s + interval_s
        while True:
            service.notify("WATCHDOG=1")
            with contextlib.suppress(queue.Empty):
                wait_s = min(max(0.0, due_s - time.monotonic()), heartbeat_s)
                return self._stop_requests.get(timeout=wait_s)
            if time.monotonic() >= due_s:
                samples = self._sampler.poll(min(interval_s / 2, LONGEST_READ_WAIT_S))
                self.poll(time.monotonic(), samples)
                # After a stall, two polls in a rush would take one wild reading for two.
                due_s = max(due_s + interval_s, time.monotonic() + interval_s / 2)

    def poll(self, now_s: float, samples: Sequence[Sample]) -> None:
        """One turn of the loop, at a monotonic time. Nothing in it waits."""
        steps = self._sensors.observe(now_s, samples, self._sampler.silent())
        self._describe_new_sensors()
        for step in steps:
            self._take(step)
        clocks_mhz = {
            sample.reading.device.id: clock_mhz
            for sample in samples
            if (clock_mhz := sample.reading.values.get(channels.SM_CLOCK_MHZ))
        }
        if self._hardware.controls_clocks:
            self._hardware.clocks.leased_caps_mhz = clock_lease.leased_caps_mhz(self._state_dir)
        self._hardware.steer(now_s, self._rungs, clocks_mhz)
        self._show(now_s, samples)

    def _open(self, stack: contextlib.ExitStack) -> None:
        self._settings.check_actions()
        locks.prepare(self._state_dir)
        refusal = "another guard is already running on this node"
        for path in (*self._node_locks, self._state_dir / "guard"):
            stack.enter_context(locks.holding(path, f"{refusal} (it holds the lock on {path})"))
        stack.enter_context(locks.holding_journal(self._state_dir, CLEANUP_WAIT_S))
        stack.callback(self._events.close)
        self._journal = Journal(self._state_dir)
        stack.callback(self._journal.close)
        self._sampler = Sampler(self._sources, self._settings.blind_after_s)
        stack.callback(self._sampler.close)

    def _begin(self, stack: contextlib.ExitStack) -> None:
        settings, journal = self._settings, self._journal
        listener = None
        if settings.listen:
            from thermoledger.guard.reporting.listener import Listener

            listener = Listener(settings.listen, lambda: self.snapshot)
            stack.callback(listener.close)
        samples = self._sampler.poll(FIRST_LOCAL_READ_S)
        self._resume_ladder()
        steps = self._sensors.observe(time.monotonic(), samples)
        self._sensors.check()
        self._hardware = Hardware(settings, self._sensors, journal, self._events)
        if self._sampler.all_answered():
            self._hardware.clocks.check()
        self._describe_new_sensors()
        for line in plan.describe(settings):
            log.info("%s", printable(line))
        self._report_last_run()
        self._take_hardware(stack)
        self._runner = Runner(settings.rung_actions(), journal, self._events)
        self._runner.resume()
        for step in steps:
            self._take(step)
        self.recorder = Recorder(
            self._state_dir,
            host=self._events.host,
            interval_s=settings.interval_s,
            limit_mb=settings.black_box_mb,
        )
        self._show(time.monotonic(), samples)
        if listener:
            listener.start()
            self.url = f"http://{listener.address}"
            log.info("Listening on %s", self.url)

    def _resume_ladder(self) -> None:
        if episode := self._journal.record.episode:
            self._rungs = set(episode.rungs)
            level = Level(("warning" in self._rungs) + ("critical" in self._rungs))
            self._sensors.ladder.resume(level)

    def _report_last_run(self) -> None:
        try:
            found = postmortem.examine(self._state_dir, self._settings)
        except Exception as error:  # No damage to the past may keep the guard from starting.
            log.warning("The black box cannot be read: %s", error)
        else:
            if found:
                self._events.emit(found.step)
                log.warning("The final minutes:\n%s", "\n".join(map(printable, found.table)))
        if episode := self._journal.record.episode:
            reason = f"Going on with the last run's episode ({', '.join(episode.rungs)})."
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
            stack.callback(CrashCleanup(CleanupPlan(str(self._state_dir), fans, zone)).cancel)
        if zone:
            self._publisher = Publisher(zone)
            stack.callback(restore.withdraw_recorded_zone, journal)
            stack.callback(self._publisher.close)
            with journal.edit() as record:
                record.zone = zone
        stack.callback(self._hardware.close)
        self._hardware.start(self._rungs)
        if self._hardware.controls_clocks:
            stack.enter_context(clock_lease.serving(self._state_dir))

    def _end(self) -> None:
        self.recorder.close()
        if self._sensors.ladder.state != "normal" and self._armed:
            reason = f"Nothing guards this node now. {self._sensors.ladder.reason}"
            self._events.emit(Step("unguarded", reason))
        if self._journal.record.episode:
            step = Step("stopped", "The guard is stopping, and undoes what it did.", "recovery")
            self._events.emit(step)
            self._runner.recover(step)
        if not self._runner.finish():
            log.error("Not everything could be undone. The next start or --restore tries again.")

    def _describe_new_sensors(self) -> None:
        sensors = self._sensors
        if sensors.sensor_count != self._described_sensors:
            self._described_sensors = sensors.sensor_count
            gpus = [device.id for device in sensors.devices.values() if device.kind == "gpu"]
            self._events.device_ids = tuple(gpus)
            for line in sensors.describe():
                log.info("%s", printable(line))

    def _take(self, step: Step) -> None:
        if step.rung == "recovery":
            self._rungs.clear()
            self._runner.recover(step)
        elif step.rung:
            self._rungs.add(step.rung)
            if self._armed:
                self._runner.climb(step, step.rung)
        elif step.code == STILL_CRITICAL and self._armed:
            self._runner.repeat_critical(step)
        self._events.emit(step)
        if step.rung and not self._armed:
            log.info("Not armed; would %s", plan.would_do(self._settings, step.rung))
        service.notify(f"STATUS={self._sensors.ladder.state}: {printable(step.reason)}")

    def _show(self, now_s: float, samples: Sequence[Sample]) -> None:
        sensors, ladder, settings = self._sensors, self._sensors.ladder, self._settings
        caps_mhz = self._hardware.clock_caps_mhz()
        merged = _one_per_device(samples, caps_mhz)
        readings = [sample.reading for sample in merged.values()]
        self._shared_board.apply(
            sorted(readings, key=lambda reading: reading.device.kind != "host")
        )
        self.recorder.record(time.time(), now_s, ladder.state, readings)
        if self._publisher:
            self._publisher.show(sensors.hottest_c(settings.zone_sensors))
        self._latest = {
            device_id: sample
            for device_id, sample in (self._latest | merged).items()
            if now_s - sample.seen_s < max(sample.patience_s, 1.5 * settings.interval_s)
        }
        hottest_c = sensors.hottest_c(CHIP_FAMILIES)
        self.snapshot = Snapshot(
            polled_s=now_s,
            host=self._events.host,
            state=ladder.state,
            reason=ladder.reason,
            armed=self._armed,
            profile=sensors.profile.name,
            interval_s=settings.interval_s,
            device_ids=self._events.device_ids,
            hottest_c=hottest_c or max(sensors.samples_c.values(), default=None),
            samples=tuple(self._latest.values()),
            bands={sensor: watch.band for sensor, watch in ladder.watches.items()},
            clock_caps_mhz=caps_mhz,
            counts=self._events.counts(),
            is_recording=not (self.recorder.is_failing or self._journal.is_failing),
        )


def _one_per_device(samples: Sequence[Sample], caps_mhz: dict[str, int]) -> dict[str, Sample]:
    """Copies, with the guard's own cap among each GPU's values."""
    merged: dict[str, Sample] = {}
    for sample in samples:
        reading = sample.reading
        values = dict(reading.values)
        if cap_mhz := caps_mhz.get(reading.device.id):
            values[CLOCK_CAP_MHZ] = cap_mhz
        if other := merged.get(reading.device.id):
            for channel, value in other.reading.values.items():
                values[channel] = max(value, values.get(channel, value))
        copy = Reading(reading.device, reading.time_s, values, reading.resolution_s)
        merged[reading.device.id] = Sample(copy, sample.seen_s, sample.patience_s)
    return merged
