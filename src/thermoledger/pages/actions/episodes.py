"""One guard's events as episodes: what was done, what failed, the peak, and what it cost."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from thermoledger.control.guard.ladder import STILL_CRITICAL
from thermoledger.control.guard.summary import FACTS_OPENING
from thermoledger.model.events import Event
from thermoledger.model.words import capitalised, duration
from thermoledger.pages.actions.action import Action, action_of, devices_of, steps_of
from thermoledger.pages.actions.caps import (
    POWER_OFF,
    Cap,
    cap_action,
    caps_of,
    is_about_caps,
    lease_actions,
)
from thermoledger.pages.actions.holds import attempt_of, hold_of, is_failed_stop

# The codes that name an episode, the gravest first.
_TITLES = {
    "critical": "Guard alarm",
    STILL_CRITICAL: "Guard alarm",
    "peer_critical": "Guard alarm",
    "engine_stopped": "Guard alarm",
    "warning": "Guard warning",
    "blind": "Guard blind",
}
_ALARMS = ("warning", "critical", STILL_CRITICAL, "peer_critical", "blind")
_ENDINGS = ("recovery", "stopped")
_DONE = ("action_done", "action_undone", "engine_stopped", "engine_started")
_ROUTINE = ("started", "stopped")
# What a guard undoes is reported just after its recovery.
_AFTERMATH_S = 60.0
_MOST_LINES = 6


@dataclass(slots=True)
class _Episode:
    events: list[Event] = field(default_factory=list)
    ending: Event | None = None
    is_abandoned: bool = False  # another began before its end was reported
    is_owing: bool = False  # an undo keeps failing
    rungs: set[str] = field(default_factory=set)  # that this run of the guard has reported
    caps: list[Cap] = field(default_factory=list)

    def takes(self, event: Event) -> bool:
        if self.ending is None:
            # A guard reports a rung once in an episode, unless its peers keep that going.
            return event.code not in self.rungs or self._holds()
        if event.code == "resumed":
            return self.ending.code == "stopped" and self._holds()
        if event.code in _ALARMS:
            return self.is_owing and self._holds()
        is_soon = event.time_s - self.ending.time_s <= _AFTERMATH_S
        is_effect = event.code.startswith(("action_", "engine_"))
        return is_effect and (is_soon or self.is_owing or self._holds())

    def add(self, event: Event) -> None:
        self.events.append(event)
        if event.code in _ENDINGS:
            self.ending = event
        elif event.code in (*_ALARMS, "resumed"):
            self.ending = None
        if event.code in ("warning", "critical"):
            self.rungs.add(event.code)
        elif event.code in (*_ENDINGS, "resumed"):
            self.rungs.clear()
        elif event.code in ("action_owed", "action_paid"):
            self.is_owing = event.code == "action_owed"
        elif self.ending and event.code == "action_failed" and not is_failed_stop(event):
            self.is_owing = self.is_owing or self._holds()
        elif self.ending and event.code in _DONE:
            self.is_owing = self.is_owing and self._holds()

    @property
    def start_s(self) -> float:
        return self.events[0].time_s

    @property
    def end_s(self) -> float | None:
        """It lasts until the load is back, for as long as a guard is trying to bring it back."""
        is_trying = self.ending is None or (self.is_owing and self.ending.code == "recovery")
        return None if is_trying and not self.is_abandoned else self.events[-1].time_s

    def _holds(self) -> bool:
        hold = hold_of(self.events)
        return hold is not None and hold.open_since_s is not None


def guard_actions(told: Sequence[Event], now_s: float) -> Iterator[Action]:
    """`told` is one host's, oldest first."""
    episodes: list[_Episode] = []
    for event in (each for each in told if not is_about_caps(each)):
        last = episodes[-1] if episodes else None
        if event.code == POWER_OFF:
            yield action_of(event, "Unclean shutdown")
        elif last and last.takes(event):
            last.add(event)
        elif _opens(event):
            if last and last.end_s is None:
                last.is_abandoned = True
            episodes.append(_Episode())
            episodes[-1].add(event)
        elif event.code not in _ROUTINE:
            yield action_of(event, "Guard")
    caps = caps_of(told)
    for cap in caps:
        around = (e for e in episodes if e.start_s <= cap.start_s <= (e.end_s or now_s))
        if cap.title is None and (episode := next(around, None)):
            episode.caps.append(cap)
        else:
            yield cap_action(cap, now_s)
    yield from lease_actions(told)
    governed = [cap for cap in caps if cap.title and cap.costs_speed]
    yield from (_action(episode, governed, now_s) for episode in episodes)


def _opens(event: Event) -> bool:
    """Its first event may have been lost, or have expired."""
    attempt = attempt_of(event)
    is_protective = attempt is not None and attempt.rung != "recovery"
    return is_protective or event.code in (*_TITLES, "resumed")


def _action(episode: _Episode, governed: Sequence[Cap], now_s: float) -> Action:
    events = sorted(
        [*episode.events, *(event for cap in episode.caps for event in cap.events)],
        key=lambda event: event.time_s,
    )
    codes = {event.code for event in events}
    alarms = [event for event in events if event.code in _ALARMS] or events
    first = next((event for event in alarms if _TITLES.get(event.code) == "Guard alarm"), alarms[0])
    action = action_of(first, next((_TITLES[c] for c in _TITLES if c in codes), "Guard"))
    action.start_s, action.end_s = episode.start_s, episode.end_s
    action.device_ids = devices_of(events)
    action.steps = steps_of(event for event in events if event is not first)
    action.done = _latest([e for e in events if e.code in _DONE or e.code.endswith("_set")])
    action.failed = _latest([event for event in events if event.code == "action_failed"])
    peaks_c = [e.numbers.get("temperature_c") for e in events if e.code in _ALARMS]
    peaks_c += [event.numbers.get("peak_c") for event in events]
    action.peak_c = max((peak_c for peak_c in peaks_c if peak_c is not None), default=None)
    if episode.ending:
        action.peak_is_final = "peak_c" in episode.ending.numbers
        action.outcome = episode.ending.reason.partition(FACTS_OPENING)[0]
    elif episode.is_abandoned:
        action.outcome = "Its end was not reported."
    action.cost = capitalised(
        "; ".join(_costs(episode, action, governed, now_s)) or _no_cost(action)
    )
    return action


def _latest(events: Sequence[Event]) -> list[str]:
    """Of several tries at one thing, the last."""
    lines = {re.sub(r"ry \d+ | failed: .*", "", event.reason): event.reason for event in events}
    return list(lines.values())[:_MOST_LINES]


def _costs(
    episode: _Episode, action: Action, governed: Sequence[Cap], now_s: float
) -> Iterator[str]:
    hold, until_s = hold_of(episode.events), action.end_s or now_s
    if not (hold and hold.is_downtime) and any(map(is_failed_stop, episode.events)):
        yield "no downtime: the stop failed"
    if hold and hold.open_since_s is not None and action.end_s is not None:
        what = "engine stopped, and no start" if hold.is_downtime else "it acted, and no undo"
        yield f"{what} was reported"
    elif hold:
        length = duration(max(0.0, hold.length_s(now_s)))
        so_far = "" if hold.open_since_s is None else " so far"
        what = "engine down" if hold.is_downtime else "its action held"
        yield f"{what} for {length}{so_far}"
    capped_s = max(
        (
            min(cap.end_s or until_s, until_s) - max(cap.start_s, action.start_s)
            for cap in (*episode.caps, *governed)
        ),
        default=0.0,
    )
    if capped_s > 0:
        yield f"{duration(capped_s)} under a limit"


def _no_cost(action: Action) -> str:
    if action.done and action.end_s is None:
        return "Not known until it ends"
    if action.done:
        return "Unknown: it reported no stop and no cap"
    return "None: nothing that it tried worked" if action.failed else "None: it only warned"
