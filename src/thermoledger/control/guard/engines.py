"""The next move that brings an engine to the state that the guard wants."""

from dataclasses import dataclass
from enum import Enum, auto

import msgspec

# A stop that timed out, or whose guard died, is expected to take effect within this time.
STOP_DOUBT_S = 120.0


class Goal(Enum):
    STOPPED = auto()
    RUNNING = auto()  # only if it was the guard that stopped it
    UNCHANGED = auto()  # The box is too warm, or too little known, to start anything.


class EngineState(Enum):
    RUNNING = auto()
    STARTING = auto()
    STOPPING = auto()
    STOPPED = auto()
    PAUSED = auto()
    MISSING = auto()


class Move(Enum):
    NONE = auto()
    STOP = auto()
    NOTE_STOPPED = auto()
    START = auto()
    NOTE_STARTED = auto()
    FORGET = auto()  # What the guard stopped no longer exists.


@dataclass(frozen=True, slots=True)
class Observation:
    state: EngineState
    identity: str = ""  # tells a container from a later one of the same name


class OwedStart(msgspec.Struct, frozen=True):
    """Journalled before an engine is told to stop. Times are Unix times, to outlast a reboot."""

    identity: str
    asked_s: float
    stopped_s: float | None = None  # None until it has been seen stopped
    earlier_down_s: float = 0.0  # before something else restarted it in the same episode
    announced: bool = False  # An `action_owed` event awaits its `action_paid`.

    def in_doubt(self, now_s: float) -> bool:
        return self.stopped_s is None and abs(now_s - self.asked_s) < STOP_DOUBT_S

    def down_s(self, now_s: float) -> float:
        since_s = now_s if self.stopped_s is None else self.stopped_s
        return self.earlier_down_s + max(0.0, now_s - since_s)


def next_move(
    goal: Goal, seen: Observation, owed: OwedStart | None, now_s: float, *, leaving: bool = False
) -> Move:
    """`leaving` means that no guard will be there to see what happens next."""
    is_up = seen.state in (EngineState.RUNNING, EngineState.STARTING)
    if goal is Goal.STOPPED and is_up:
        return Move.STOP
    if owed is None or seen.state is EngineState.STOPPING:
        return Move.NONE
    if seen.state is EngineState.MISSING or (seen.identity != owed.identity and not is_up):
        return Move.FORGET
    if seen.state is EngineState.STOPPED:
        if owed.stopped_s is None:
            return Move.NOTE_STOPPED
        return Move.START if goal is Goal.RUNNING else Move.NONE
    if owed.in_doubt(now_s):
        # The earlier stop could land after the guard has gone. A second one waits for it.
        return Move.STOP if leaving and goal is Goal.RUNNING else Move.NONE
    return Move.NONE if seen.state is EngineState.STARTING and not leaving else Move.NOTE_STARTED
