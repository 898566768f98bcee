"""Runs a command on a rung, and optionally another at recovery."""

import os
import shlex

import msgspec

from thermoledger.actuators.actions.base import Action, Attempt
from thermoledger.actuators.system.processes import require_program, run_command, split_command
from thermoledger.control.guard.ladder import Rung
from thermoledger.model.text import printable

# Arguments may hold secrets. A log shows only one of these verbs, and a manager's object.
_VERBS = {"start", "stop", "restart", "kill", "pause", "unpause", "resume", "up", "down", "drain"}
_MANAGERS = {"docker", "podman", "systemctl", "supervisorctl"}


def check_command(key: str, command: str | tuple[str, ...] | None) -> None:
    try:
        if command is not None:
            split_command(command)
    except ValueError as error:
        raise ValueError(f"`{key}`: {error}") from None


class Command(Action, frozen=True, kw_only=True, tag="command"):
    on: Rung
    run: str | tuple[str, ...]
    undo_run: str | tuple[str, ...] | None = msgspec.field(default=None, name="undo")

    def __post_init__(self) -> None:
        check_command("run", self.run)
        check_command("undo", self.undo_run)
        if self.on == "recovery" and self.has_undo:
            raise ValueError("an action on recovery cannot have an `undo`")

    @property
    def has_undo(self) -> bool:
        return self.undo_run is not None

    def programs(self) -> list[str]:
        return [self._words(undo)[0] for undo in (False, True)]

    def describe(self, *, undo: bool = False) -> str:
        program, *arguments = self._words(undo)
        shown = [word for word in arguments if word in _VERBS][:1]
        is_managed = shown and _MANAGERS & {os.path.basename(w) for w in (program, *arguments[:1])}
        if is_managed and arguments[-2:-1] == shown and not arguments[-1].startswith("-"):
            shown.append(arguments[-1])
        return f"run {shlex.join([program, *shown])}"

    def check(self) -> None:
        for program in self.programs():
            require_program(program)

    def apply(self, attempt: Attempt) -> None:
        self._run(attempt, undo=False)

    def undo(self, attempt: Attempt) -> None:
        self._run(attempt, undo=True)

    def _words(self, undo: bool) -> list[str]:
        return split_command(self.undo_run if undo and self.undo_run else self.run)

    def _run(self, attempt: Attempt, *, undo: bool) -> None:
        step = attempt.trigger.step
        # A sensor's name may hold a NUL, and the locale may lack a °. Neither may stop a command.
        reason = os.fsdecode(printable(step.reason).encode(errors="replace"))
        run_command(
            self._words(undo),
            timeout_s=self.timeout_s,
            abort=attempt.abort,
            variables={"THERMOLEDGER_RUNG": step.rung or "", "THERMOLEDGER_REASON": reason},
            receipt=attempt.receipt,
        )
