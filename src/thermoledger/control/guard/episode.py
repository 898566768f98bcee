"""Joins a box's own ladder with its group: the rungs in force, and the goal for its engines."""

from collections.abc import Collection, Sequence

from thermoledger.control.guard.engines import Goal
from thermoledger.control.guard.group import Group
from thermoledger.control.guard.ladder import Ladder, Level, Rung, State, Step


class EpisodeRules:
    def __init__(self, ladder: Ladder, group: Group, *, stop_when_blind: bool = False) -> None:
        self._ladder = ladder
        self._group = group
        self._stop_rungs: set[Rung] = {"critical", "blind"} if stop_when_blind else {"critical"}
        self.rungs: set[Rung] = set()
        self._own_rungs: set[Rung] = set()
        self._own_recovery: Step | None = None
        self._all_read = False

    def resume(self, rungs: Collection[Rung]) -> None:
        """Goes on with an earlier run's episode."""
        self.rungs, self._own_rungs = set(rungs), set(rungs)
        self._ladder.resume(Level.CRITICAL if "critical" in rungs else Level("warning" in rungs))

    def advance(self, own_steps: Sequence[Step], *, all_read: bool) -> list[Step]:
        """The steps to take, once the ladder and the group have observed a poll.

        `all_read` says whether every source has answered at least once.
        """
        self._all_read, steps = all_read, []
        for step in own_steps:
            if step.rung == "recovery":
                self._own_rungs.clear()
                self._own_recovery = step
                continue
            if step.rung:
                self._own_rungs.add(step.rung)
                self.rungs.add(step.rung)
            steps.append(step)
        if "critical" not in self.rungs and (reason := self._group.stop_reason()):
            self.rungs.add("critical")
            steps.append(Step("peer_critical", reason, "critical"))
        if self.rungs and self.is_ready and not self._waiting_for():
            group_recovery = Step("recovery", "No box of the group is hot any more.", "recovery")
            steps.append(self._own_recovery or group_recovery)
            self.rungs.clear()
            self._own_recovery = None
        return steps

    @property
    def needs_stop(self) -> bool:
        """Whether this box's own sensors call for a stop. Its peers are told."""
        return bool(self._own_rungs & self._stop_rungs)

    @property
    def is_ready(self) -> bool:
        """Whether this box's own sensors allow a start. Its peers are told."""
        return self._all_read and self._ladder.is_calm

    @property
    def goal(self) -> Goal:
        if self.rungs & self._stop_rungs:
            return Goal.STOPPED
        return Goal.RUNNING if self.is_ready else Goal.UNCHANGED

    @property
    def goal_on_leaving(self) -> Goal:
        """A guard that is stopping cannot wait out the hold, so it is enough to be cool now."""
        if self._all_read and self._ladder.is_cool_now and not self._waiting_for():
            return Goal.RUNNING
        return self.goal

    @property
    def state(self) -> State:
        return "critical" if self._is_held_by_group else self._ladder.state

    @property
    def reason(self) -> str:
        if not self._is_held_by_group:
            return self._ladder.reason
        if names := self._waiting_for():
            return self._group.stop_reason() or f"Waiting for {', '.join(names)} to be cool."
        return self._ladder.reason

    def state_and_reason(self, owed: Sequence[str]) -> tuple[State, str]:
        """A box whose load cannot be brought back is not `normal`, however cool it is."""
        if not owed:
            return self.state, self.reason
        state = "warning" if self.state == "normal" else self.state
        return state, f"{self.reason} Owed, and failing: {'; '.join(owed)}."

    @property
    def _is_held_by_group(self) -> bool:
        is_own = "critical" in self._own_rungs or self._ladder.state == "blind"
        return "critical" in self.rungs and not is_own

    def _waiting_for(self) -> list[str]:
        return self._group.waiting_for() if self.rungs & self._stop_rungs else []
