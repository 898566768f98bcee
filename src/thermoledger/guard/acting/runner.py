"""Runs each action on a thread of its own, with its intent in the journal first.

A protective action or an undo that a crash interrupts is done again, since twice is safer than
never. A command on recovery is launched exactly once.
"""

import contextlib
import hashlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from thermoledger.actuators.actions.base import Attempt, Trigger
from thermoledger.actuators.actions.stop_unit import StopUnit
from thermoledger.actuators.registry import AnyAction
from thermoledger.control.guard.ladder import Rung, Step
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.state.journal import Applied, Episode, Journal
from thermoledger.model.errors import ThermoledgerError

# Actions that fall due together keep their order if each takes less than this.
CLIMB_ORDER_S = 0.25
RECOVERY_ORDER_S = 1.0
FIRST_RETRY_S = 1.0
SLOWEST_RETRY_S = 60.0
RECEIPT_PREFIX = "launched-"


@dataclass(eq=False)
class _Task:
    key: str
    action: AnyAction
    trigger: Trigger
    undo: bool = False
    started_s: float = field(default_factory=time.monotonic)
    tried: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)
    last_try: threading.Event = field(default_factory=threading.Event)
    abort: threading.Event = field(default_factory=threading.Event)
    # Earlier requests to the same URL, which could land after this one and overwrite it.
    overlapping: list["_Task"] = field(default_factory=list)

    def cancel(self) -> None:
        self.last_try.set()
        self.abort.set()


class Runner:
    """Its methods are for one thread, and only `finish` waits."""

    def __init__(self, configured: Sequence[AnyAction], journal: Journal, events: EventLog) -> None:
        self._actions = {action_key(action): action for action in configured}
        self._journal = journal
        self._events = events
        self._tasks: list[_Task] = []

    def resume(self) -> None:
        """Take over from an earlier run: keep its episode, or finish its recovery."""
        record = self._journal.record
        if record.episode is None:
            self._undo_all(
                Step("resumed", "An earlier run left its recovery unfinished.", "recovery")
            )
        elif on_recovery := self._due("recovery"):
            with self._journal.edit():
                record.episode.on_recovery = on_recovery
        current = record.episode.id if record.episode else None
        for receipt in self._journal.folder.glob(f"{RECEIPT_PREFIX}*"):
            key = receipt.name.removeprefix(RECEIPT_PREFIX)
            if key not in record.due_on_recovery and key.partition("-")[0] != current:
                receipt.unlink(missing_ok=True)

    def climb(self, step: Step, rung: Rung) -> None:
        with self._journal.edit() as record:
            if record.episode is None:
                record.episode = Episode(os.urandom(6).hex(), [], self._due("recovery"))
            if rung not in record.episode.rungs:
                record.episode.rungs.append(rung)
            done = {key for key, entry in record.applied.items() if entry.finished}
        for task in self._tasks:
            if task.action.on == "recovery":
                task.last_try.set()
        for key, action in self._due(rung).items():
            if key not in done:
                self._start(self._apply, _Task(key, action, self._trigger(step)), CLIMB_ORDER_S)

    def repeat_critical(self, step: Step) -> None:
        """Still critical: try again what failed, and stop a unit that has been started since."""
        with self._journal.edit() as record:
            done = {key for key, entry in record.applied.items() if entry.finished}
        under_way = {task.key for task in self._tasks if not task.over.is_set()}
        trigger = self._trigger(replace(step, rung="critical"))
        for key, action in self._due("critical").items():
            if key not in under_way and (key not in done or isinstance(action, StopUnit)):
                self._start(self._apply, _Task(key, action, trigger), CLIMB_ORDER_S)

    def recover(self, step: Step) -> None:
        with self._journal.edit() as record:
            if record.episode:
                for key, action in record.episode.on_recovery.items():
                    record.due_on_recovery[f"{record.episode.id}-{key}"] = action
            record.episode = None
            for entry in record.applied.values():
                entry.finished = False
            for task in self._tasks:
                if task.action.on != "recovery" and not task.undo:
                    task.cancel()
        self._undo_all(step)

    def finish(self) -> bool:
        """Let what is under way have its try. False if the journal still holds work."""
        longest_s = max((task.action.timeout_s for task in self._tasks), default=0)
        deadline_s = time.monotonic() + longest_s + 2 * RECOVERY_ORDER_S
        for task in self._tasks:
            task.last_try.set()
        for task in self._tasks:
            if not task.over.wait(max(0.0, deadline_s - time.monotonic())):
                task.cancel()
                task.over.wait(RECOVERY_ORDER_S)
        return not (self._journal.record.applied or self._journal.record.due_on_recovery)

    def _due(self, rung: Rung) -> dict[str, AnyAction]:
        return {key: action for key, action in self._actions.items() if action.on == rung}

    def _trigger(self, step: Step) -> Trigger:
        return Trigger(step, self._events.host, time.time())

    def _undo_all(self, step: Step) -> None:
        with self._journal.edit() as record:
            applied, due = list(record.applied.items()), list(record.due_on_recovery.items())
        trigger = self._trigger(step)
        under_way = {task.key for task in self._tasks if not task.over.is_set()}
        for key, entry in reversed(applied):
            self._start(self._undo, _Task(key, entry.action, trigger, undo=True), RECOVERY_ORDER_S)
        for key, action in due:
            if key not in under_way:
                self._start(self._run_on_recovery, _Task(key, action, trigger), RECOVERY_ORDER_S)

    def _start(self, work: Callable[[_Task], None], task: _Task, order_s: float) -> None:
        earlier = [each for each in self._tasks if not each.over.is_set()]
        self._tasks = [*earlier, task]
        replaced = [each for each in earlier if each.key == task.key]
        for each in replaced:
            each.cancel()

        def run() -> None:
            try:
                for each in earlier:
                    each.tried.wait(max(0.0, each.started_s + order_s - time.monotonic()))
                if target := task.action.remote_target:
                    task.overlapping = [each for each in earlier if _overlaps(each, target)]
                else:
                    for each in replaced:
                        each.over.wait(RECOVERY_ORDER_S)
                work(task)
            finally:
                task.overlapping = []
                task.tried.set()
                task.over.set()

        threading.Thread(target=run, name="action", daemon=True).start()

    def _apply(self, task: _Task) -> None:
        def attempt() -> str | None:
            if task.key not in self._journal.record.applied and task.action.observe():
                return "it is not running, so it is left alone"
            with self._journal.edit() as record:
                if task.abort.is_set():
                    return "it is no longer wanted"
                record.applied.setdefault(task.key, Applied(task.action))
            self._journal.sync()
            task.action.apply(Attempt(task.trigger, task.abort))
            return None

        if self._try(task, attempt, task.action.retries):
            with self._journal.edit() as record:
                if task.key in record.applied and not task.abort.is_set():
                    record.applied[task.key].finished = True
            self._repeat_after_overlapping(task, attempt)

    def _undo(self, task: _Task) -> None:
        if task.action.has_undo:
            self._journal.sync()
            attempt = partial(task.action.undo, Attempt(task.trigger, task.abort))
            if not self._try(task, attempt, retries=None):
                return
            self._repeat_after_overlapping(task, attempt)
        with self._journal.edit() as record:
            if not task.abort.is_set():
                record.applied.pop(task.key, None)

    def _run_on_recovery(self, task: _Task) -> None:
        receipt = self._journal.folder / f"{RECEIPT_PREFIX}{task.key}"
        self._journal.sync()
        if not receipt.exists():
            attempt = partial(task.action.apply, Attempt(task.trigger, task.abort, receipt))
            if self._try(task, attempt, task.action.retries):
                self._repeat_after_overlapping(task, attempt)
        with self._journal.edit() as record:
            record.due_on_recovery.pop(task.key, None)
        if self._journal.sync():
            with contextlib.suppress(OSError):
                receipt.unlink()

    def _repeat_after_overlapping(self, task: _Task, attempt: Callable[[], str | None]) -> None:
        for earlier in task.overlapping:
            while not earlier.over.wait(CLIMB_ORDER_S):
                if task.abort.is_set():
                    return
        if task.overlapping:
            self._try(task, attempt, task.action.retries)

    def _try(self, task: _Task, attempt: Callable[[], str | None], retries: int | None) -> bool:
        """Whether an attempt worked. One that had nothing to do returns why. None is no limit."""
        step, what = task.trigger.step, task.action.describe(undo=task.undo)
        pause_s = FIRST_RETRY_S
        for number in itertools.count():
            if task.abort.is_set():
                break
            try:
                skipped = attempt()
            except Exception as error:  # such as no memory for a thread, which may pass
                if number <= task.action.retries:
                    # Only our own messages are known to hold no secret.
                    cause = error if isinstance(error, ThermoledgerError) else type(error).__name__
                    reason = f"On {step.rung}, try {number + 1} to {what} failed: {cause}."
                    self._events.emit_for(step, "action_failed", reason)
            else:
                code = "action_undone" if task.undo else "action_done"
                reason = f"On {step.rung}, {what}: {skipped or 'done'}."
                self._events.emit_for(step, "action_skipped" if skipped else code, reason)
                return True
            finally:
                task.tried.set()
            if number == retries or task.last_try.wait(pause_s):
                break
            pause_s = min(2 * pause_s, SLOWEST_RETRY_S)
        return False


def action_key(action: AnyAction) -> str:
    """The same in every run, wherever the action stands in the settings."""
    return hashlib.blake2s(msgspec.json.encode(action), digest_size=8).hexdigest()


def _overlaps(task: _Task, target: str) -> bool:
    if task.action.remote_target != target:
        return False
    # One that has just had its answer needs a moment to end.
    return not task.over.wait(CLIMB_ORDER_S if task.tried.is_set() else 0)
