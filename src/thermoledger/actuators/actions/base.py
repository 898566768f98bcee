"""The interface of an action. Its fields are its settings, and the journal stores them as they are.

A stored action is known by a hash of its fields, so neither their names nor their order may change.
"""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

import msgspec

from thermoledger.control.guard.ladder import Step
from thermoledger.model.settings import Section


@dataclass(frozen=True, slots=True)
class Trigger:
    """Why an action is due."""

    step: Step
    host: str
    time_s: float


@dataclass(frozen=True, slots=True)
class Attempt:
    trigger: Trigger
    abort: threading.Event  # set once the attempt is no longer wanted
    receipt: Path | None = None  # a file that a command creates as it is launched


class Action(Section, frozen=True, kw_only=True, tag_field="type"):
    """Subclasses add `on`, their rung. Calls may block, and raise ThermoledgerError."""

    # A notice changes nothing, so no other action waits for it, and it is never owed.
    is_notice: ClassVar[bool] = False

    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 30.0
    retries: Annotated[int, msgspec.Meta(ge=0, le=100)] = 2

    @property
    def has_undo(self) -> bool:
        return False

    @property
    def remote_target(self) -> str | None:
        """Where an attempt may still take effect after it was aborted, such as a URL."""
        return None

    def describe(self, *, undo: bool = False) -> str:
        """A verb and its object, for logs. It leaves out whatever may hold a secret."""
        raise NotImplementedError

    def check(self) -> None:
        """Raises at start for what would fail in an emergency. It changes nothing."""

    def observe(self) -> bool | None:
        """Whether the action's effect is in place now. None if that cannot be seen."""
        return None

    def apply(self, attempt: Attempt) -> None:
        raise NotImplementedError

    def undo(self, attempt: Attempt) -> None:
        """Called only if `has_undo`."""
        raise NotImplementedError
