"""How long an episode kept the engine down, or a command in force, by what the guard reported.

The guard knows the state of an `--engine`. Of a command it knows only that it ran, so a stop is
told by its verb. Every release has worded these events as "On RUNG, WHAT: done."
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from thermoledger.model.events import Event

_ATTEMPT = re.compile(r"On (\w+), (?:try \d+ to )?(.*?)(?:: done\.$| failed: )")
_STOP = re.compile(r"stop |run .*\b(stop|kill|pause|down)\b")
_START = re.compile(r"start |run .*\b(start|restart|unpause|resume|up)\b")
_ENGINE_BACK = ("engine_started", "engine_gone", "action_skipped")


class Attempt(NamedTuple):
    event: Event
    rung: str
    what: str

    @property
    def worked(self) -> bool:
        return self.event.code != "action_failed"


class Hold(NamedTuple):
    is_downtime: bool
    ended_s: float  # the length of the parts that have ended
    open_since_s: float | None

    def length_s(self, now_s: float) -> float:
        return self.ended_s + (0.0 if self.open_since_s is None else now_s - self.open_since_s)


def attempt_of(event: Event) -> Attempt | None:
    found = _ATTEMPT.match(event.reason)
    return Attempt(event, found[1], found[2]) if found else None


def is_failed_stop(event: Event) -> bool:
    attempt = attempt_of(event)
    is_stop = _STOP.match(attempt.what) if attempt else " to stop " in event.reason
    return event.code == "action_failed" and bool(is_stop)


def hold_of(events: Sequence[Event]) -> Hold | None:
    return _engine_hold(events) or _command_hold(events)


def _engine_hold(events: Sequence[Event]) -> Hold | None:
    """Of several engines, one that is still down, or else the one that was down longest."""
    since_s: dict[str | None, float] = {}
    down_s: dict[str | None, float] = {}
    for event in events:
        if event.code == "engine_stopped":
            since_s.setdefault(event.subject, event.time_s)
        elif event.code in _ENGINE_BACK and (event.subject in since_s or "down_s" in event.numbers):
            between_s = event.time_s - since_s.pop(event.subject, event.time_s)
            own_s = event.numbers.get("down_s", between_s)
            down_s[event.subject] = down_s.get(event.subject, 0.0) + own_s
    if since_s:
        engine = min(since_s, key=since_s.__getitem__)
        return Hold(True, down_s.get(engine, 0.0), since_s[engine])
    return Hold(True, max(down_s.values()), None) if down_s else None


def _command_hold(events: Sequence[Event]) -> Hold | None:
    attempts = [a for a in map(attempt_of, events) if a and not a.what.startswith("notify ")]
    undos = [each for each in attempts if each.rung == "recovery"]
    acts = [each for each in attempts if each.worked and each.rung != "recovery"]
    if stops := [each for each in acts if _STOP.match(each.what)]:
        acts, undos = stops, [each for each in undos if _START.match(each.what)] or undos
    elif not any(each.event.code == "action_undone" for each in undos):
        # A command on warning that has no undo has only told someone.
        acts = [each for each in acts if each.rung != "warning" and undos]
    ended_s, since_s = 0.0, None
    for each in sorted([*acts, *undos], key=lambda attempt: attempt.event.time_s):
        if each.rung != "recovery":
            since_s = each.event.time_s if since_s is None else since_s
        elif each.worked and since_s is not None:
            ended_s, since_s = ended_s + each.event.time_s - since_s, None
    return Hold(bool(stops), ended_s, since_s) if acts else None
