"""The event log as a person reads it: whole episodes, each with its reason and its cost."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from thermoledger.model.events import Event

KINDS = ("guard", "heat_wait", "cooldown", "maintenance", "cluster")
TRAFFIC = "traffic"
SHARE = "share"
MAX_STEPS = 50

_GUARD_OPENINGS = ("warning", "critical", "blind")
_GUARD_ROUTINE = ("started", "stopped")
# What each state means for a backend. None ends the state before it.
_ROUTER_CODES = {
    "guard_warning": "under a guard's limit",
    "guard_critical": "with no new requests",
    "backend_down": "out of rotation",
    "guard_normal": None,
    "backend_up": None,
}
# What a guard undoes is reported just after its recovery.
_AFTERMATH_S = 60.0
_GUARD_TITLES = {
    "critical": "Guard alarm",
    "warning": "Guard warning",
    "blind": "Guard blind",
    None: "Guard limit",
}
_TITLES = {
    "guard": "Guard",
    "heat_wait": "Heat wait",
    "cooldown": "Cooldown",
    "maintenance": "Maintenance",
    "cluster": "Scheduler",
    TRAFFIC: "Router",
}


@dataclass(slots=True)
class Action:
    kind: str
    title: str
    start_s: float
    end_s: float | None  # None while it goes on
    host: str | None
    device_ids: tuple[str, ...]
    subject: str | None
    reason: str
    cost: str | None = None
    outcome: str | None = None
    steps: list[tuple[float, str]] = field(default_factory=list)

    def concerns(self, device_id: str, host: str | None) -> bool:
        if self.device_ids:
            return device_id in self.device_ids
        return host is not None and self.host == host


def actions_of(events: Iterable[Event], now_s: float) -> list[Action]:
    """Those that go on, and then the rest, newest first."""
    guards: dict[str | None, list[Event]] = {}
    cooldowns: dict[tuple[float, tuple[str, ...]], list[Event]] = {}
    backends: dict[tuple[str | None, str], list[Event]] = {}
    found = []
    for event in sorted(events, key=lambda e: (e.time_s, e.duration_s is not None)):
        if event.kind == "guard":
            guards.setdefault(event.host, []).append(event)
        elif event.kind == "cooldown":
            cooldowns.setdefault((event.time_s, event.device_ids), []).append(event)
        elif event.kind == TRAFFIC and event.code in _ROUTER_CODES:
            backends.setdefault((event.subject, event.code.partition("_")[0]), []).append(event)
        elif event.code != SHARE:
            found.append(_single(event))
    found += _together(each for told in backends.values() for each in _restrictions(told, now_s))
    found += [_cooldown(told, now_s) for told in cooldowns.values()]
    found += [action for told in guards.values() for action in _episodes(told, now_s)]
    return sorted(found, key=lambda action: (action.end_s is not None, -action.start_s))


def traffic_of(
    events: Iterable[Event], start_s: float, end_s: float, columns: int
) -> list[dict[str, Any]]:
    """Each backend's share of the requests in each column; None where none were reported."""
    step_s = (end_s - start_s) / columns
    sent: dict[str, list[tuple[float, float]]] = {}
    device_ids = {}
    for event in events:
        if event.code == SHARE and SHARE in event.numbers:
            name = event.subject or ""
            device_ids[name] = event.device_ids
            sums = sent.get(name) or sent.setdefault(name, [(0.0, 0.0)] * columns)
            until_s = event.time_s + max(event.duration_s or 0.0, 1e-3)
            first, last = ((s - start_s) // step_s for s in (event.time_s, min(until_s, end_s)))
            for column in range(max(0, int(first)), min(columns, int(last) + 1)):
                opens_s = start_s + column * step_s
                held_s = min(until_s, opens_s + step_s) - max(event.time_s, opens_s)
                total, weight_s = sums[column]
                sums[column] = total + held_s * event.numbers[SHARE], weight_s + held_s
    return [
        {
            "backend": name,
            "device_ids": device_ids[name],
            "shares": [round(total / held_s, 4) if held_s > 0 else None for total, held_s in sums],
        }
        for name, sums in sorted(sent.items())
    ]


def _lasting(seconds: float) -> str:
    if seconds < 90:
        return f"{max(0.0, seconds):.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} h"


def _single(event: Event) -> Action:
    action = Action(
        event.kind,
        _TITLES.get(event.kind, event.kind),
        event.time_s,
        event.time_s + event.numbers.get("span_s", event.duration_s or 0.0),
        event.host,
        event.device_ids,
        event.subject,
        event.reason if "://" in event.reason[:8] else event.reason[:1].upper() + event.reason[1:],
    )
    if event.kind == "heat_wait":
        waited_s = event.numbers.get("heat_wait_s", event.duration_s)
        action.cost = None if waited_s is None else f"{_lasting(waited_s)} of waiting"
    return action


def _restrictions(told: Sequence[Event], now_s: float) -> Iterator[tuple[str, Action]]:
    """Each state of a backend lasts until its next."""
    for event, following in zip(told, [*told[1:], None], strict=True):
        if state := _ROUTER_CODES[event.code]:
            action = _single(event)
            action.end_s = following.time_s if following else None
            action.cost = f"{_lasting((action.end_s or now_s) - event.time_s)} {state}"
            yield state, action


def _together(restrictions: Iterable[tuple[str, Action]]) -> list[Action]:
    """One guard's warning restricts all of its node's backends at once, which is one action."""
    groups: dict[tuple[str, int, int | None], list[Action]] = {}
    for state, action in restrictions:
        end_s = None if action.end_s is None else round(action.end_s)
        groups.setdefault((state, round(action.start_s), end_s), []).append(action)
    for (state, *_), group in groups.items():
        if len(group) > 1:
            first = group[0]
            first.steps = [(action.start_s, action.reason) for action in group[:MAX_STEPS]]
            first.device_ids = tuple(key for action in group for key in action.device_ids)
            first.subject = f"{len(group)} backends"
            first.reason = f"{first.subject} at once, each {state}."
    return [group[0] for group in groups.values()]


def _cooldown(told: Sequence[Event], now_s: float) -> Action:
    """Its start and its effect share a time. Either may be missing."""
    first, last = told[0], told[-1]
    action = _single(first)
    lasted_s = first.numbers.get("planned_s", 0.0) if last.duration_s is None else last.duration_s
    action.end_s = None if first.time_s + lasted_s > now_s else first.time_s + lasted_s
    if last is not first:
        action.outcome = last.reason
    if SHARE in first.numbers:
        action.cost = f"asked for {1 - first.numbers[SHARE]:.0%} less load for {_lasting(lasted_s)}"
    return action


def _episodes(told: Sequence[Event], now_s: float) -> list[Action]:
    """A warning lasts until its recovery, and a cap outside one until it is restored."""
    episodes: list[tuple[Action, list[Event]]] = []
    current: tuple[Action, list[Event]] | None = None
    alarmed = False
    for event in told:
        opens = event.code in _GUARD_OPENINGS or event.code.endswith("_set")
        ended_s = current[0].end_s if current else None
        if ended_s is not None and (opens or event.time_s - ended_s > _AFTERMATH_S):
            current = None
        if current is None:
            if event.code not in _GUARD_ROUTINE:
                episodes.append((_single(event), [event]))
            if opens:
                current, alarmed = episodes[-1], event.code in _GUARD_OPENINGS
                current[0].end_s = None
            continue
        action, steps = current
        steps.append(event)
        alarmed = alarmed or event.code in _GUARD_OPENINGS
        closes = event.code == "recovery" if alarmed else event.code.endswith("_restored")
        if (closes or event.code == "stopped") and action.end_s is None:
            action.end_s, action.outcome = event.time_s, event.reason
    return [_told_in_full(action, steps, now_s) for action, steps in episodes]


def _told_in_full(action: Action, steps: Sequence[Event], now_s: float) -> Action:
    codes = {step.code for step in steps}
    rung = next((code for code in ("critical", "warning", "blind") if code in codes), None)
    limited = any(code.endswith("_set") for code in codes)
    if not (rung or limited):
        return action
    action.device_ids = tuple(dict.fromkeys(key for step in steps for key in step.device_ids))
    action.title = _GUARD_TITLES[rung]
    action.steps = [(step.time_s, step.reason) for step in steps[1:][-MAX_STEPS:]]
    lasted = _lasting(max(0.0, (action.end_s or now_s) - action.start_s))
    if limited or "action_done" in codes:
        action.cost = f"{lasted} {'under a limit' if limited else 'with its actions in force'}"
    else:
        action.cost = f"None: it took no action in {lasted}"
    return action
