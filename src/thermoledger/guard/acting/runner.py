"""Does each deed on a thread of its own, with its intent in the journal first.

A protective deed or an undo that a crash interrupts is done again, since twice is safer than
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

from thermoledger.control.guard.ladder import Rung, Step
from thermoledger.guard import deeds
from thermoledger.guard.action_settings import Deed, Request, StopUnit
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.state.journal import Debt, Episode, Journal
from thermoledger.model.errors import ThermoledgerError

# Deeds that fall due together keep their order if each takes less than this.
CLIMB_ORDER_S = 0.25
RECOVERY_ORDER_S = 1.0
FIRST_RETRY_S = 1.0
SLOWEST_RETRY_S = 60.0
RECEIPT_PREFIX = "launched-"


@dataclass(eq=False)
class _Task:
    key: str
    deed: Deed
    occasion: deeds.Occasion
    undo: bool = False
    started_s: float = field(default_factory=time.monotonic)
    tried: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)
    last_try: threading.Event = field(default_factory=threading.Event)
    abort: threading.Event = field(default_factory=threading.Event)
    # Earlier requests to the same URL, which could land after this one and overwrite it.
    rivals: list["_Task"] = field(default_factory=list)

    def cancel(self) -> None:
        self.last_try.set()
        self.abort.set()


class Runner:
    """Its methods are for one thread, and only `finish` waits."""

    def __init__(self, configured: Sequence[Deed], journal: Journal, events: EventLog) -> None:
        self._deeds = {_key(deed): deed for deed in configured}
        self._journal = journal
        self._events = events
        self._tasks: list[_Task] = []

    def resume(self) -> None:
        """Take over from an earlier run: keep its episode, or finish its recovery."""
        record = self._journal.record
        if record.episode is None:
            self._settle(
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
            done = {key for key, debt in record.debts.items() if debt.finished}
        for task in self._tasks:
            if task.deed.on == "recovery":
                task.last_try.set()
        for key, deed in self._due(rung).items():
            if key not in done:
                self._start(self._apply, _Task(key, deed, self._occasion(step)), CLIMB_ORDER_S)

    def insist(self, step: Step) -> None:
        """Still critical: try again what failed, and stop a unit that has been started since."""
        with self._journal.edit() as record:
            done = {key for key, debt in record.debts.items() if debt.finished}
        under_way = {task.key for task in self._tasks if not task.over.is_set()}
        occasion = self._occasion(replace(step, rung="critical"))
        for key, deed in self._due("critical").items():
            if key not in under_way and (key not in done or isinstance(deed, StopUnit)):
                self._start(self._apply, _Task(key, deed, occasion), CLIMB_ORDER_S)

    def recover(self, step: Step) -> None:
        with self._journal.edit() as record:
            if record.episode:
                for key, deed in record.episode.on_recovery.items():
                    record.due_on_recovery[f"{record.episode.id}-{key}"] = deed
            record.episode = None
            for debt in record.debts.values():
                debt.finished = False
            for task in self._tasks:
                if task.deed.on != "recovery" and not task.undo:
                    task.cancel()
        self._settle(step)

    def finish(self) -> bool:
        """Let what is under way have its try. False if the journal still holds work."""
        longest_s = max((task.deed.timeout_s for task in self._tasks), default=0)
        deadline_s = time.monotonic() + longest_s + 2 * RECOVERY_ORDER_S
        for task in self._tasks:
            task.last_try.set()
        for task in self._tasks:
            if not task.over.wait(max(0.0, deadline_s - time.monotonic())):
                task.cancel()
                task.over.wait(RECOVERY_ORDER_S)
        return not (self._journal.record.debts or self._journal.record.due_on_recovery)

    def _due(self, rung: Rung) -> dict[str, Deed]:
        return {key: deed for key, deed in self._deeds.items() if deed.on == rung}

    def _occasion(self, step: Step) -> deeds.Occasion:
        return deeds.Occasion(step, self._events.host, time.time())

    def _settle(self, step: Step) -> None:
        with self._journal.edit() as record:
            debts, due = list(record.debts.items()), list(record.due_on_recovery.items())
        occasion = self._occasion(step)
        under_way = {task.key for task in self._tasks if not task.over.is_set()}
        for key, debt in reversed(debts):
            self._start(self._undo, _Task(key, debt.deed, occasion, undo=True), RECOVERY_ORDER_S)
        for key, deed in due:
            if key not in under_way:
                self._start(self._conclude, _Task(key, deed, occasion), RECOVERY_ORDER_S)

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
                if isinstance(task.deed, Request):
                    task.rivals = [each for each in earlier if _overlaps(each, task.deed.url)]
                else:
                    for each in replaced:
                        each.over.wait(RECOVERY_ORDER_S)
                work(task)
            finally:
                task.rivals = []
                task.tried.set()
                task.over.set()

        threading.Thread(target=run, name="action", daemon=True).start()

    def _apply(self, task: _Task) -> None:
        def attempt() -> str | None:
            if task.key not in self._journal.record.debts and not deeds.is_needed(task.deed):
                return "it is not running, so it is left alone"
            with self._journal.edit() as record:
                if task.abort.is_set():
                    return "it is no longer wanted"
                record.debts.setdefault(task.key, Debt(task.deed))
            self._journal.sync()
            deeds.perform(task.deed, task.occasion, task.abort)
            return None

        if self._persist(task, attempt, task.deed.retries):
            with self._journal.edit() as record:
                if task.key in record.debts and not task.abort.is_set():
                    record.debts[task.key].finished = True
            self._outlast_rivals(task, attempt)

    def _undo(self, task: _Task) -> None:
        if deeds.has_undo(task.deed):
            self._journal.sync()
            attempt = partial(deeds.perform, task.deed, task.occasion, task.abort, undo=True)
            if not self._persist(task, attempt, retries=None):
                return
            self._outlast_rivals(task, attempt)
        with self._journal.edit() as record:
            if not task.abort.is_set():
                record.debts.pop(task.key, None)

    def _conclude(self, task: _Task) -> None:
        receipt = self._journal.folder / f"{RECEIPT_PREFIX}{task.key}"
        self._journal.sync()
        if not receipt.exists():
            attempt = partial(deeds.perform, task.deed, task.occasion, task.abort, receipt=receipt)
            if self._persist(task, attempt, task.deed.retries):
                self._outlast_rivals(task, attempt)
        with self._journal.edit() as record:
            record.due_on_recovery.pop(task.key, None)
        if self._journal.sync():
            with contextlib.suppress(OSError):
                receipt.unlink()

    def _outlast_rivals(self, task: _Task, attempt: Callable[[], str | None]) -> None:
        for rival in task.rivals:
            while not rival.over.wait(CLIMB_ORDER_S):
                if task.abort.is_set():
                    return
        if task.rivals:
            self._persist(task, attempt, task.deed.retries)

    def _persist(self, task: _Task, attempt: Callable[[], str | None], retries: int | None) -> bool:
        """Whether an attempt worked. One that had nothing to do returns why. None is no limit."""
        step, what = task.occasion.step, deeds.name(task.deed, undo=task.undo)
        pause_s = FIRST_RETRY_S
        for number in itertools.count():
            if task.abort.is_set():
                break
            try:
                skipped = attempt()
            except Exception as error:  # such as no memory for a thread, which may pass
                if number <= task.deed.retries:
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


def _key(deed: Deed) -> str:
    """The same in every run, wherever the deed stands in the settings."""
    return hashlib.blake2s(msgspec.json.encode(deed), digest_size=8).hexdigest()


def _overlaps(task: _Task, url: str) -> bool:
    if not isinstance(task.deed, Request) or task.deed.url != url:
        return False
    # One that has just had its answer needs a moment to end.
    return not task.over.wait(CLIMB_ORDER_S if task.tried.is_set() else 0)
