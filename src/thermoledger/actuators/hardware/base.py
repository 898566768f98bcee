"""The interface of an actuator that holds a hardware setting."""

from typing import ClassVar

import msgspec

from thermoledger.control.guard.demands import Conditions, Demand
from thermoledger.model.settings import Section


class Control(msgspec.Struct, frozen=True):
    """One number on one device. The journal stores it, so that any later run can restore it."""

    kind: str
    target: str  # a GPU's UUID, or a file
    baseline: int | None = None  # what `undo` goes back to
    standing: int | None = None  # the fixed cap, which holds between a crash and the restart

    @property
    def key(self) -> str:
        return f"{self.kind} {self.target}"


class HardwareActuator(Section, frozen=True, kw_only=True, tag_field="type"):
    """Its fields are its settings, and subclasses add `on`, their rung.

    The calls that take a `Control` need no settings, so a crash can be undone from the journal
    alone. All but `describe` and `demand` may block, and raise ThermoledgerError.
    """

    kinds: ClassVar[tuple[str, ...]]  # of its controls
    noun: ClassVar[str]
    unit: ClassVar[str]
    values_per_unit: ClassVar[int] = 1
    # A fan is cooler at a higher value, and is not safe to leave at an old one. A cap is.
    is_fan: ClassVar[bool] = False
    # `observe` gives exactly what was last applied, so a change by another program shows.
    reads_back: ClassVar[bool] = False

    @property
    def needs_nvml(self) -> bool:
        return False

    def describe(self) -> str:
        raise NotImplementedError

    def check(self) -> list[Control]:
        """The controls that these settings name on this machine. It changes nothing."""
        raise NotImplementedError

    def demand(self, control: Control, conditions: Conditions) -> Demand:
        """The value that it asks for while its rung is in force."""
        raise NotImplementedError

    @classmethod
    def name_of(cls, control: Control) -> str:
        return f"the {cls.noun} of {control.target}"

    @classmethod
    def observe(cls, control: Control) -> int | None:
        """The baseline that `undo` will need. It is asked for before the first `apply`."""
        raise NotImplementedError

    @classmethod
    def harmless_value(cls, control: Control) -> int:
        """A value that can be applied at any time, to learn whether applying works."""
        raise NotImplementedError

    @classmethod
    def apply(cls, control: Control, value: int) -> None:
        raise NotImplementedError

    @classmethod
    def undo(cls, control: Control) -> None:
        raise NotImplementedError
