"""Runs each action on a thread of its own, with its intent in the journal first.

A protective action or an undo that a crash interrupts is done again, since twice is safer than
never. A command on recovery is owed until it has worked, and a crash does not launch it twice.
"""

import contextlib
import hashlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from thermoledger.actuators.actions.base import Attempt, Trigger
from thermoledger.actuators.actions.stop_unit import StopUnit
from thermoledger.actuators.registry import AnyAction
from thermoledger.actuators.system.processes import still_runs
from thermoledger.control.guard.ladder import Rung, Step
from thermoledger.guard.acting.tasks import (
    CLIMB_ORDER_S,
    LONGEST_UNDO_WAIT_S,
    RECOVERY_ORDER_S,
    Task,
    await_protective,
    may_reverse,
)
from thermoledger.guard.reporting.events import EventLog, owed_words
from thermoledger.guard.state.journal import Applied, Episode, Journal
from thermoledger.model.errors import ThermoledgerError

FIRST_RETRY_S = 1.0
SLOWEST_RETRY_S = 60.0
RECEIPT_PREFIX = "launched-"
_LEFTOVERS = Step("resumed", "An earlier run left its recovery unfinished.", "recovery")


class Runner:
    """Its methods are for one thread, and only `suspend` and `finish` wait."""

    def __init__(self, configured: Sequence[AnyAction], journal: Journal, events: EventLog) -> None:
        self._actions = {action_key(action): action for action in configured}
        self._journal = journal
        self._events = events
        self._tasks: list[Task] = []
        self._overdue: dict[str, str] = {}  # what each does, by its action's key
        self._has_leftovers = False

    @property
    def is_idle(self) -> bool:
        return all(task.attempt_s is None for task in self._tasks)

    def overdue(self) -> list[str]:
        """The undos and actions on recovery that have used up their `retries`."""
        return list(self._overdue.values())

    def resume(self) -> None:
        """Takes over from an earlier run. What that left undone waits for `pay_leftovers`."""
        configured = self._due("recovery")
        with self._journal.edit() as record:
            if record.episode and configured:
                record.episode.on_recovery = configured
            self._has_leftovers = record.episode is None
            due = record.due_on_recovery
            # The owner may have mended a command that kept failing: the new ones take its place.
            stale = [key for key in due if _action_key_of(key) not in configured]
            if configured and (stale := [k for k in stale if not self._receipt(k).exists()]):
                episode_id = stale[0].partition("-")[0]
                for key in stale:
                    del due[key]
                due |= {f"{episode_id}-{key}": action for key, action in configured.items()}
        trigger = self._trigger(_LEFTOVERS)
        for receipt in self._journal.folder.glob(f"{RECEIPT_PREFIX}*"):
            key = receipt.name.removeprefix(RECEIPT_PREFIX)
            if action := record.due_on_recovery.get(key):
                self._start(self._run_on_recovery, Task(key, action, trigger), 0)
            elif not record.episode or key.partition("-")[0] != record.episode.id:
                _remove(receipt)

    def pay_leftovers(self) -> None:
        """Called whenever the box is known to be cool. Only the first call does anything."""
        if self._has_leftovers:
            self._undo_all(_LEFTOVERS)

    def climb(self, step: Step, rung: Rung) -> None:
        with self._journal.edit() as record:
            if record.episode is None:
                record.episode = Episode(os.urandom(6).hex(), [], self._due("recovery"))
            if rung not in record.episode.rungs:
                record.episode.rungs.append(rung)
            done = {key for key, entry in record.applied.items() if entry.finished}
        self._has_leftovers = False  # The recovery from this episode pays them.
        for task in self._tasks:
            if task.action.on == "recovery":
                task.retire()
        for key, action in self._due(rung).items():
            if key not in done:
                self._start(self._apply, Task(key, action, self._trigger(step)), CLIMB_ORDER_S)

    def repeat_critical(self, step: Step) -> None:
        """Tries again what failed, and stops a unit that has been started since."""
        with self._journal.edit() as record:
            done = {key for key, entry in record.applied.items() if entry.finished}
        under_way = {task.key for task in self._tasks if not task.over.is_set()}
        trigger = self._trigger(replace(step, rung="critical"))
        for key, action in self._due("critical").items():
            if key not in under_way and (key not in done or isinstance(action, StopUnit)):
                self._start(self._apply, Task(key, action, trigger), CLIMB_ORDER_S)

    def recover(self, step: Step) -> None:
        with self._journal.edit() as record:
            if episode := record.episode:
                # What is still owed from an earlier episode runs once, for both.
                record.due_on_recovery = {
                    key: action
                    for key, action in record.due_on_recovery.items()
                    if _action_key_of(key) not in episode.on_recovery
                } | {f"{episode.id}-{key}": action for key, action in episode.on_recovery.items()}
            record.episode = None
            for entry in record.applied.values():
                entry.finished = False
            for task in self._tasks:
                if task.protects:
                    task.retire()
        self._undo_all(step)

    def suspend(self) -> None:
        """Leaves all that is unfinished in the journal, for a guard that is about to take over."""
        for task in self._tasks:
            task.retire()
        self.finish()

    def finish(self) -> bool:
        """Lets what is under way have its try. False if the journal still holds work."""
        longest_s = max((task.action.timeout_s for task in self._tasks), default=0)
        deadline_s = time.monotonic() + LONGEST_UNDO_WAIT_S + longest_s + 2 * RECOVERY_ORDER_S
        for task in self._tasks:
            task.last_try.set()
        for task in self._tasks:
            if not task.over.wait(max(0.0, deadline_s - time.monotonic())):
                task.kill()
                task.over.wait(RECOVERY_ORDER_S)
        return not (self._journal.record.applied or self._journal.record.due_on_recovery)

    def _due(self, rung: Rung) -> dict[str, AnyAction]:
        return {key: action for key, action in self._actions.items() if action.on == rung}

    def _trigger(self, step: Step) -> Trigger:
        return Trigger(step, self._events.host, time.time())

    def _receipt(self, key: str) -> Path:
        return self._journal.folder / f"{RECEIPT_PREFIX}{key}"

    def _undo_all(self, step: Step) -> None:
        self._has_leftovers = False
        with self._journal.edit() as record:
            applied, due = list(record.applied.items()), list(record.due_on_recovery.items())
        trigger = self._trigger(step)
        under_way = {t.key for t in self._tasks if t.is_wanted and not t.over.is_set()}
        for key, entry in reversed(applied):
            if key not in under_way:
                task = Task(key, entry.action, trigger, undo=True)
                self._start(self._undo, task, RECOVERY_ORDER_S)
        for key, action in due:
            if key not in under_way:
                self._start(self._run_on_recovery, Task(key, action, trigger), RECOVERY_ORDER_S)

    def _start(self, work: Callable[[Task], None], task: Task, order_s: float) -> None:
        earlier = [each for each in self._tasks if not each.over.is_set()]
        self._tasks = [*earlier, task]
        for each in earlier:
            if each.key == task.key:
                each.retire()

        def run() -> None:
            try:
                due_s = task.started_s
                if not task.protects:
                    await_protective(task, earlier)
                    due_s = time.monotonic()
                for each in earlier:
                    each.tried.wait(max(0.0, due_s + order_s - time.monotonic()))
                task.overlapping = [each for each in earlier if may_reverse(each, task)]
                work(task)
            finally:
                task.overlapping = []
                task.tried.set()
                task.over.set()

        threading.Thread(target=run, name="action", daemon=True).start()

    def _apply(self, task: Task) -> None:
        def attempt() -> str | None:
            if task.key not in self._journal.record.applied and task.action.observe():
                return "it is not running, so it is left alone"
            with self._journal.edit() as record:
                if not task.is_wanted:
                    return "it is no longer wanted"
                record.applied.setdefault(task.key, Applied(task.action))
            self._journal.sync()
            task.action.apply(Attempt(task.trigger, task.abort))
            return None

        worked = self._try(task, attempt, task.action.retries)
        if self._await_overlapping(task):
            worked = self._try(task, attempt, task.action.retries)
        with self._journal.edit() as record:
            if worked and task.is_wanted and task.key in record.applied:
                record.applied[task.key].finished = True

    def _undo(self, task: Task) -> None:
        if task.action.has_undo:
            self._journal.sync()
            attempt = partial(task.action.undo, Attempt(task.trigger, task.abort))
            if not self._pay(task, attempt):
                return
        with self._journal.edit() as record:
            if task.is_wanted:
                record.applied.pop(task.key, None)

    def _run_on_recovery(self, task: Task) -> None:
        receipt = self._receipt(task.key)

        def attempt() -> None:
            try:
                task.action.apply(Attempt(task.trigger, task.abort, receipt))
            except Exception:
                _remove(receipt)  # so that it is still owed after a crash
                raise

        self._journal.sync()
        if receipt.exists():
            while still_runs(receipt, task.action.timeout_s) and not task.abort.wait(CLIMB_ORDER_S):
                task.tried.set()
        elif task.action.is_notice:
            self._try(task, attempt, task.action.retries)
        elif not self._pay(task, attempt):
            return
        with self._journal.edit() as record:
            record.due_on_recovery.pop(task.key, None)
        if self._journal.sync():
            _remove(receipt)

    def _pay(self, task: Task, attempt: Callable[[], None]) -> bool:
        """Tries until it works, or is no longer wanted."""
        worked = self._try(task, attempt, None)
        if worked and self._await_overlapping(task):
            worked = self._try(task, attempt, None)
        if worked and (what := self._overdue.pop(_action_key_of(task.key), None)):
            self._events.emit(Step("action_paid", f"No longer owed: {what}.", subject=what))
        return worked

    def _await_overlapping(self, task: Task) -> bool:
        """Whether the task has to be repeated, now that nothing can reverse it any more."""
        for earlier in task.overlapping:
            while not earlier.over.wait(CLIMB_ORDER_S):
                if not task.is_wanted:
                    return False
        return bool(task.overlapping) and task.is_wanted

    def _try(self, task: Task, attempt: Callable[[], str | None], retries: int | None) -> bool:
        """Whether an attempt worked. One that had nothing to do returns why. None is no limit."""
        pause_s = FIRST_RETRY_S
        for number in itertools.count():
            if not task.is_wanted:
                break
            task.attempt_s = time.monotonic()
            try:
                skipped = attempt()
            except Exception as error:  # such as no memory for a thread, which may pass
                self._report_failure(task, number, error, is_owed=retries is None)
            else:
                self._report_success(task, skipped)
                return True
            finally:
                task.attempt_s = None
                task.tried.set()
            if number == retries or task.last_try.is_set():
                break
            # What is owed gets one more try when the guard leaves.
            if task.last_try.wait(pause_s) and retries is not None:
                break
            pause_s = min(2 * pause_s, SLOWEST_RETRY_S)
        return False

    def _report_success(self, task: Task, skipped: str | None) -> None:
        what = task.action.describe(undo=task.undo)
        step = replace(task.trigger.step, subject=what)
        code = "action_skipped" if skipped else "action_undone" if task.undo else "action_done"
        if task.protects and not (skipped or task.action.is_notice):
            self._journal.note_outcome(what, worked=True)
        self._events.emit_for(step, code, f"On {step.rung}, {what}: {skipped or 'done'}.")

    def _report_failure(self, task: Task, number: int, error: Exception, *, is_owed: bool) -> None:
        if number > task.action.retries:
            return
        what = task.action.describe(undo=task.undo)
        step = replace(task.trigger.step, subject=what)
        # Only our own messages are known to hold no secret.
        cause = error if isinstance(error, ThermoledgerError) else type(error).__name__
        reason = f"On {step.rung}, try {number + 1} to {what} failed: {cause}."
        self._events.emit_for(step, "action_failed", reason)
        if task.protects:
            self._journal.note_outcome(what, worked=False)
        elif (
            is_owed and task.is_wanted and (number == task.action.retries or task.last_try.is_set())
        ):
            self._overdue[_action_key_of(task.key)] = what
            reason = owed_words(what, cause)
            self._events.emit(Step("action_owed", reason, subject=what))


def action_key(action: AnyAction) -> str:
    """The same in every run, wherever the action stands in the settings."""
    return hashlib.blake2s(msgspec.json.encode(action), digest_size=8).hexdigest()


def _action_key_of(task_key: str) -> str:
    """An action on recovery has its episode's id before its own key."""
    return task_key.rpartition("-")[2]


def _remove(receipt: Path) -> None:
    with contextlib.suppress(OSError):
        receipt.unlink()
