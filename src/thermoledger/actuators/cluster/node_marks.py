"""The interface that puts one kind of mark on a scheduler's nodes, and lifts it."""

from typing import Protocol

from thermoledger.control.cluster.marks import Concern, Node

MAX_REASON_LENGTH = 300


class Marker(Protocol):
    """`put` and `lift` read the node afresh, and touch nothing that is another owner's."""

    name: str  # stable, for programs
    title: str

    def survey(self) -> list[Node]: ...

    def mark_for(self, concern: Concern) -> str:
        """The `mark` that `survey` gives once this has been put."""

    def is_due(self, node: Node, now_s: float) -> bool:
        """Whether a mark that still says the right thing must be put again."""

    def put(self, name: str, concern: Concern, now_s: float) -> bool:
        """False if another owner has come in between."""

    def lift(self, name: str) -> None: ...


def one_line(reason: str) -> str:
    """Reasons hold names from exporters, and end up on operators' terminals."""
    return "".join(c if c.isprintable() else " " for c in reason[:MAX_REASON_LENGTH]).strip()
