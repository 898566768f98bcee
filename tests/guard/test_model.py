"""Seeded runs of heat, lost sensors, slow and failing commands, owners, signals and crashes.

The shipped guard and its journal run in simulated time, against a model of a container daemon.
MODEL_SEEDS sets how many seeds are tried.
"""

import os
import queue
import random
from collections import Counter, deque
from types import SimpleNamespace
from unittest import mock

import pytest

from thermoledger.actuators import registry
from thermoledger.actuators.system.processes import CommandTimedOut
from thermoledger.control.guard.engines import EngineState, Observation
from thermoledger.control.guard.sensors import Sample
from thermoledger.guard import process
from thermoledger.guard.acting import engines
from thermoledger.guard.acting.restore import restore
from thermoledger.guard.process import Ending, Guard
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state import episode_log, journal
from thermoledger.model.devices import host_device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading

SEEDS = int(os.environ.get("MODEL_SEEDS", 40))
COOL_C, HOT_C = 60, 99
SETTINGS = GuardSettings(engines=("docker:vllm",), hold_s=8)
TROUBLE_S, SETTLING_S = 400, 250
# Two polls confirm heat or a loss, and one more may pass before the next look at the engine.
NOTICE_S = 3
HAPPENINGS = {
    "heat": 12, "sensor": 3, "owner stops": 3, "owner starts": 4, "signal": 4, "crash": 2,
    "power cut": 1, "nothing": 200,
}  # fmt: skip


class Crash(BaseException):
    pass


class World:
    """It is also the guard's clock, its sampler, its engine and that engine's thread."""

    title = "the container vllm"
    is_busy = False

    def __init__(self, seed, state_dir):
        self.chance, self.state_dir = random.Random(seed), state_dir
        self.now_s = self.boots = 0
        self.temp_c, self.is_read, self.unsafe_polls = COOL_C, True, 0
        self.is_running = True
        self.owner_wants = True  # None where the owner's stop could not be told from the guard's
        self.daemon = deque()  # (when it takes effect, running), in the order of asking
        self.guard = self.driver = self.signal = None
        self.is_leaving = self.is_forced = False
        self.seen, self.wrongs = Counter(), []
        self.wake = SimpleNamespace(set=lambda: None)

    def time(self):
        return self.now_s

    monotonic = time

    def sleep(self, duration_s):
        for _ in range(round(duration_s)):
            self.tick()

    def poll(self, _wait_s):
        self.unsafe_polls = self.unsafe_polls + 1 if self.temp_c >= 90 or not self.is_read else 0
        values = {"board/TSOC": self.temp_c} if self.is_read else {}
        return [Sample(Reading(host_device("box"), self.now_s, values), self.now_s, 1.5)]

    def silent(self):
        return []

    def all_answered(self):
        return True

    def follow(self, driver):
        self.driver = driver
        return self

    def check(self):
        pass

    close = check

    def observe(self):
        if self.is_troubled() and self.chance.random() < 0.05:
            self.sleep(self.chance.randrange(4))
            if self.chance.random() < 0.5:
                raise ThermoledgerError("the daemon is down")
        return Observation(EngineState.RUNNING if self.is_running else EngineState.STOPPED)

    def stop(self):
        self.command(running=False)

    def start(self):
        # Not asserted here, since the guard survives any exception from an engine.
        if self.owner_wants is False:
            self.wrongs.append(f"at {self.now_s} s it started what the owner had stopped")
        if self.unsafe_polls >= NOTICE_S and not self.is_forced:
            self.wrongs.append(f"at {self.now_s} s it started on a hot or unread box")
        self.command(running=True)

    def command(self, running):
        outcomes = ("quick", "quick", "slow", "fails", "fails", "times out")
        outcome = self.chance.choice(outcomes) if self.is_troubled() else "quick"
        self.seen[running, outcome] += 1
        if outcome == "fails":
            raise ThermoledgerError("the daemon refuses")
        takes_s = {"quick": 1, "slow": self.chance.randrange(2, 20), "times out": 80}[outcome]
        done_s = max(self.now_s + takes_s, self.daemon[-1][0] if self.daemon else 0)
        self.daemon.append((done_s, running))
        self.sleep(min(done_s - self.now_s, 60))
        if self.now_s < done_s:
            raise CommandTimedOut("it took too long")

    def is_troubled(self):
        return self.now_s < TROUBLE_S

    def tick(self):
        self.now_s += 1
        while self.daemon and self.daemon[0][0] <= self.now_s:
            self.is_running = self.daemon.popleft()[1]
        if self.is_troubled():
            self.happen(*self.chance.choices(list(HAPPENINGS), list(HAPPENINGS.values())))
        elif self.now_s == TROUBLE_S:
            self.temp_c, self.is_read = self.chance.choice((COOL_C, HOT_C)), True
        if self.guard and not self.is_leaving:
            self.guard.poll(self.now_s, self.poll(0))

    def happen(self, what):
        if what == "heat":
            self.temp_c = self.chance.choice((COOL_C, COOL_C, COOL_C, 88, 91, HOT_C, HOT_C))
        elif what == "sensor":
            self.is_read = not self.is_read or self.chance.random() < 0.5
        elif what == "owner stops" and self.is_running and not self.daemon:
            self.is_running, self.owner_wants = False, None if self.is_start_owed() else False
        elif what == "owner starts" and not self.daemon:
            self.is_running = self.owner_wants = True
        elif what == "signal":
            self.signal = self.chance.choice(list(Ending))
        elif what in ("crash", "power cut"):
            if what == "power cut":
                self.boots += 1
                self.daemon.clear()
            raise Crash

    def is_start_owed(self):
        kept = journal.Journal(self.state_dir)
        kept.close()
        return bool(kept.record.engines)

    def run_a_guard(self, handover):
        endings, self.unsafe_polls, self.signal = queue.SimpleQueue(), 0, None
        options = {"host": "box", "endings": endings, "handover": handover}
        with Guard(SETTINGS, [], self.state_dir, **options) as self.guard:
            while not self.signal and self.now_s < TROUBLE_S + SETTLING_S:
                self.tick()
                self.driver.reconcile()
            self.seen[self.signal] += 1
            endings.put(self.signal or Ending.RELOAD)
            self.guard.run()
            self.is_leaving, self.is_forced = True, self.signal is Ending.INTERRUPT
        return self.guard.handover

    def live(self):
        handover = None
        while self.now_s < TROUBLE_S + SETTLING_S:
            self.guard, self.is_leaving, self.is_forced = None, False, False
            try:
                if handover is None:
                    self.sleep(self.chance.randrange(10))
                    if self.is_troubled() and self.chance.random() < 0.1:
                        self.is_forced = True
                        restore(self.state_dir, everything=True)
                        self.is_forced = False
                handover = self.run_a_guard(handover)
            except Crash:
                handover = None
                self.seen["crash"] += 1


def lived(seed, state_dir):
    world = World(seed, state_dir)
    recorder = SimpleNamespace(record=lambda *_: None, close=lambda: None, is_failing=False)
    with (
        mock.patch.multiple(
            process, time=world, Sampler=lambda *_: world, Recorder=lambda *_, **__: recorder
        ),
        mock.patch.multiple(engines, time=world, _DriverThread=world.follow),
        mock.patch.object(episode_log, "time", world),
        mock.patch.object(journal, "boot_id", lambda: str(world.boots)),
        mock.patch.multiple(os, fsync=lambda _: None, fdatasync=lambda _: None),
        mock.patch.dict(registry.ENGINES, docker=lambda _: world),
    ):
        world.live()
    return world


@pytest.mark.timeout(3600)
def test_the_engine_ends_stopped_if_hot_and_as_its_owner_left_it_if_cool(tmp_path, caplog):
    caplog.set_level("CRITICAL")
    seen = Counter()
    for seed in range(SEEDS):
        world = lived(seed, tmp_path / str(seed))
        wanted = False if world.temp_c == HOT_C else world.owner_wants
        assert (world.wrongs, wanted in (None, world.is_running)) == ([], True), f"seed {seed}"
        seen += world.seen + Counter([(world.temp_c, world.owner_wants)])
    commands = [(run, how) for run in (False, True) for how in ("slow", "fails", "times out")]
    ends = [(temp_c, wants) for temp_c in (COOL_C, HOT_C) for wants in (False, True)]
    assert min(seen[each] for each in (*commands, *ends, *Ending, "crash")) >= 2, seen
    assert seen[COOL_C, None] < SEEDS / 5
