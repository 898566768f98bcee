"""One run of an action or its undo, and the order in which two such runs must take effect.

An undo or a command on recovery waits up to 30 s for an action that is still running, and then
kills it. If the heat returns while one of those is running, the protective actions run at once, and
again when it ends.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from thermoledger.actuators.actions.base import Trigger
from thermoledger.actuators.registry import AnyAction

# Actions that fall due together keep their order if each takes less than this.
CLIMB_ORDER_S = 0.25
RECOVERY_ORDER_S = 1.0
# An undo waits for an action that is under way, but not beyond this age of its attempt.
LONGEST_UNDO_WAIT_S = 30.0


@dataclass(eq=False)
class Task:
    key: str
    action: AnyAction
    trigger: Trigger
    undo: bool = False
    started_s: float = field(default_factory=time.monotonic)
    attempt_s: float | None = None  # when the attempt that is under way began
    tried: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)
    last_try: threading.Event = field(default_factory=threading.Event)
    abort: threading.Event = field(default_factory=threading.Event)
    is_wanted: bool = True
    # Earlier tasks that could take effect after this one, and so reverse it.
    overlapping: list["Task"] = field(default_factory=list)

    @property
    def protects(self) -> bool:
        return not self.undo and self.action.on != "recovery"

    def retire(self) -> None:
        """No further attempt is made. Killing this one would not stop the daemon that it asked."""
        self.is_wanted = False
        self.last_try.set()

    def kill(self) -> None:
        self.retire()
        self.abort.set()


def await_protective(task: Task, earlier: Sequence[Task]) -> None:
    """A stop that is still under way would otherwise land after the start that undoes it."""
    for each in earlier:
        if not each.protects or (each.key != task.key and _involves_notice(each, task)):
            continue
        deadline_s = (each.attempt_s or time.monotonic()) + LONGEST_UNDO_WAIT_S
        if not each.over.wait(max(0.0, deadline_s - time.monotonic())):
            each.kill()
            each.over.wait(RECOVERY_ORDER_S)


def may_reverse(earlier: Task, task: Task) -> bool:
    target = task.action.remote_target
    shares_target = target is not None and earlier.action.remote_target == target
    is_late_start = task.protects and not (earlier.protects or earlier.is_wanted)
    if not (shares_target or is_late_start) or _involves_notice(earlier, task):
        return False
    # One that has just had its answer needs a moment to end.
    return not earlier.over.wait(CLIMB_ORDER_S if earlier.attempt_s is None else 0)


def _involves_notice(*tasks: Task) -> bool:
    return any(task.action.is_notice for task in tasks)
