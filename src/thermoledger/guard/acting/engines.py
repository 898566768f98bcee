"""Keeps each engine in the state that is wanted, from a thread of its own."""

import threading
import time
from collections.abc import Sequence

from msgspec.structs import replace

from thermoledger.actuators.engines.base import Engine
from thermoledger.actuators.registry import open_engine
from thermoledger.actuators.system.processes import CommandTimedOut
from thermoledger.control.guard.engines import (
    EngineState,
    Goal,
    Move,
    Observation,
    OwedStart,
    next_move,
)
from thermoledger.control.guard.ladder import Step
from thermoledger.guard.reporting.events import EventLog, owed_words
from thermoledger.guard.state.journal import Journal
from thermoledger.model.errors import ThermoledgerError, cause_of
from thermoledger.model.words import duration

# How often an engine is looked at while it is held stopped or a start is owed.
OBSERVE_EVERY_S = 2.0
SLOWEST_RETRY_S = 30.0
REPORTED_FAILURES = 3
TRIES_ON_LEAVING = 3
PAUSE_ON_LEAVING_S = 1.0


class EngineDriver:
    """A command is never cut short: its daemon would go on, and the next one could overtake it."""

    def __init__(self, spec: str, engine: Engine, journal: Journal, events: EventLog) -> None:
        self.spec = spec
        self.engine = engine
        self.goal = Goal.UNCHANGED
        self.failures = 0  # in a row, towards this goal
        self._journal = journal
        self._events = events
        self._seen_under: Goal | None = None
        self._started_it = False

    @property
    def owed(self) -> OwedStart | None:
        return self._journal.record.engines.get(self.spec)

    @property
    def is_overdue(self) -> bool:
        return self.goal is Goal.RUNNING and bool(self.owed) and self.failures >= REPORTED_FAILURES

    @property
    def state(self) -> str:
        """What the guard has made of it. An engine that it leaves alone is not looked at."""
        owed = self.owed
        if self.failures and self.goal is Goal.STOPPED:
            return "stop_failed"
        if owed is None:
            return "left_alone"
        if self.failures and self.goal is Goal.RUNNING:
            return "start_failed"
        return "stopping" if owed.stopped_s is None else "stopped"

    def reconcile(self, *, leaving: bool = False) -> None:
        """Looks at the engine, gives at most one stop and one start, and records what it sees."""
        goal, given = self.goal, set[Move]()
        if goal is not self._seen_under:
            self.failures = 0
        try:
            while self.goal is Goal.STOPPED or self.owed:
                seen = self.engine.observe()
                if self.goal is not goal:  # A look or a command can take long enough for that.
                    goal, given, self.failures = self.goal, set(), 0
                move = next_move(goal, seen, self.owed, time.time(), leaving=leaving)
                if move in given:
                    now = "still running" if move is Move.STOP else "not running"
                    raise ThermoledgerError(f"the command worked, but it is {now}")
                if move is Move.NONE:
                    self._note_left_alone(seen)
                    break
                given.add(move)
                self._make(move, seen)
        except Exception as error:  # A fault of any kind may pass, so the guard keeps trying.
            self._note_failure(goal, error)
        else:
            if goal is not Goal.RUNNING or not self.owed:
                self.failures = 0
        self._seen_under = goal

    def announce_owed(self, reason: str) -> None:
        if owed := self.owed:
            self._record(replace(owed, announced=True))
            self._emit("action_owed", reason)

    def _make(self, move: Move, seen: Observation) -> None:
        owed, title, now_s = self.owed, self.engine.title, time.time()
        if move is Move.STOP:
            self._stop(seen)
        elif move is Move.START:
            self._started_it = True
            self.engine.start()
        elif owed is None:
            return
        elif move is Move.NOTE_STOPPED:
            self._record(replace(owed, stopped_s=now_s))
            self._journal.note_outcome(f"stop {title}", worked=True)
            again = " again, since something had started it" if owed.earlier_down_s else ""
            took_s = round(now_s - owed.asked_s, 1)
            self._emit("engine_stopped", f"Stopped {title}{again}.", took_s=took_s)
        else:
            self._settle(owed, is_gone=move is Move.FORGET)

    def _stop(self, seen: Observation) -> None:
        before, now_s = self.owed, time.time()
        down_s, announced = (before.down_s(now_s), before.announced) if before else (0.0, False)
        self._started_it = False
        self._record(OwedStart(seen.identity, now_s, None, down_s, announced))
        try:
            self.engine.stop()
        except CommandTimedOut:
            raise
        except ThermoledgerError:
            if self.engine.observe().state in (EngineState.RUNNING, EngineState.STARTING):
                # This try stopped nothing. If its owner now stops it, it has to stay stopped.
                self._record(before if before and before.in_doubt(now_s) else None)
                raise

    def _settle(self, owed: OwedStart, *, is_gone: bool) -> None:
        self._record(None)
        title, down_s = self.engine.title, round(owed.down_s(time.time()), 1)
        if is_gone:
            self._emit("engine_gone", f"Not starting {title}: it has been removed or replaced.")
        elif owed.stopped_s is None:
            self._emit("action_skipped", f"Not starting {title}: it never stopped.")
        elif self._started_it:
            reason = f"Started {title}. It was down for {duration(down_s)}."
            self._emit("engine_started", reason, down_s=down_s)
        else:
            self._emit("action_skipped", f"Not starting {title}: something else already has.")
        if owed.announced:
            self._emit("action_paid", f"The start of {title} is no longer owed.")

    def _note_left_alone(self, seen: Observation) -> None:
        if self.goal is Goal.STOPPED and self._seen_under is not Goal.STOPPED and not self.owed:
            state, title = seen.state.name.lower(), self.engine.title
            self._emit("action_skipped", f"Leaving {title} alone: it is already {state}.")

    def _note_failure(self, goal: Goal, error: Exception) -> None:
        self.failures += 1
        verb = {Goal.STOPPED: "stop", Goal.RUNNING: "start", Goal.UNCHANGED: "look at"}[goal]
        what = f"{verb} {self.engine.title}"
        cause = cause_of(error)
        if self.failures <= REPORTED_FAILURES:
            self._emit("action_failed", f"Try {self.failures} to {what} failed: {cause}.")
        if goal is Goal.STOPPED and self.failures == 1:
            self._journal.note_outcome(what, worked=False)
        if goal is Goal.RUNNING and self.failures == REPORTED_FAILURES:
            self.announce_owed(owed_words(what, cause))

    def _record(self, owed: OwedStart | None) -> None:
        with self._journal.edit() as record:
            if owed:
                record.engines[self.spec] = owed
            else:
                record.engines.pop(self.spec, None)
        self._journal.sync()

    def _emit(self, code: str, reason: str, **numbers: float) -> None:
        self._events.emit(Step(code, reason, numbers=numbers, subject=self.spec))


class Engines:
    """The configured engines, and any other to which the journal still owes a start."""

    def __init__(self, configured: Sequence[str], journal: Journal, events: EventLog) -> None:
        self._configured = configured
        self._journal = journal
        self._drivers = [
            EngineDriver(spec, open_engine(spec), journal, events)
            for spec in dict.fromkeys((*configured, *journal.record.engines))
        ]
        self._threads: list[_DriverThread] = []

    @property
    def is_idle(self) -> bool:
        return not any(thread.is_busy for thread in self._threads)

    def stopped(self) -> tuple[str, ...]:
        return tuple(driver.spec for driver in self._drivers if driver.owed)

    def states(self) -> dict[str, str]:
        return {driver.spec: driver.state for driver in self._drivers}

    def overdue(self) -> list[str]:
        return [f"start {driver.engine.title}" for driver in self._drivers if driver.is_overdue]

    def review(self) -> None:
        """Drops the starts that someone else has made while no guard ran."""
        for driver in self._drivers:
            driver.reconcile()

    def start(self, goal: Goal) -> None:
        self.want(goal)
        self._threads = [_DriverThread(driver) for driver in self._drivers]

    def want(self, goal: Goal) -> None:
        changed = False
        for driver in self._drivers:
            may_stop = driver.spec in self._configured
            own_goal = goal if may_stop or goal is not Goal.STOPPED else Goal.UNCHANGED
            changed |= own_goal is not driver.goal
            driver.goal = own_goal
        for thread in self._threads if changed else ():
            thread.wake.set()

    def close(self) -> None:
        while self._threads:
            self._threads.pop().close()

    def finish(self, goal: Goal) -> bool:
        """The last tries before the guard exits. False if the goal was not reached."""
        self.close()
        self.want(goal)
        return all([self._finish(driver) for driver in self._drivers])  # noqa: C419

    def _finish(self, driver: EngineDriver) -> bool:
        for number in range(TRIES_ON_LEAVING):
            time.sleep(PAUSE_ON_LEAVING_S if number else 0)
            driver.reconcile(leaving=True)
            reached = not (driver.owed if driver.goal is Goal.RUNNING else driver.failures)
            if reached:
                break
        why = "it would not start" if driver.goal is Goal.RUNNING else "the box is hot or unread"
        driver.announce_owed(
            f"Leaving {driver.engine.title} stopped, since {why}. Its start stays owed: the next "
            "guard makes it once the box is cool, and `thermoledger guard --restore` at once."
        )
        return reached


class _DriverThread:
    def __init__(self, driver: EngineDriver) -> None:
        self.wake = threading.Event()
        self.is_busy = False
        self._driver = driver
        self._closed = False
        self._thread = threading.Thread(target=self._follow, name="engine", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self.wake.set()
        self._thread.join()

    def _follow(self) -> None:
        driver = self._driver
        while not self._closed:
            self.is_busy = True
            driver.reconcile()
            self.is_busy = False
            if driver.goal is Goal.RUNNING and driver.owed and driver.failures:
                self.wake.wait(min(2 ** min(driver.failures - 1, 8), SLOWEST_RETRY_S))
            else:
                is_watched = driver.goal is Goal.STOPPED or driver.owed
                self.wake.wait(OBSERVE_EVERY_S if is_watched else None)
            self.wake.clear()
