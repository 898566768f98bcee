"""What routers and gateways did with each backend: its share of the traffic, and its limits."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from thermoledger.model.events import DRY_RUN_PREFIX, Event
from thermoledger.model.words import duration
from thermoledger.pages.actions.action import MAX_STEPS, Action, action_of

TRAFFIC = "traffic"
SHARE = "share"
# What each state means for a backend. None ends the state before it.
_ROUTER_CODES = {
    "guard_warning": "under a guard's limit",
    "guard_critical": "with no new requests",
    "backend_down": "out of rotation",
    "guard_normal": None,
    "backend_up": None,
}
_GATEWAY_CHANGES = {"lowered": "with less traffic", "restored": None}


def share_of(event: Event) -> float:
    """By the size of the prompts, where told: a hot backend gets many requests, but short ones."""
    return event.numbers.get("prompt_share", event.numbers[SHARE])


def traffic_of(
    events: Iterable[Event], start_s: float, end_s: float, columns: int
) -> list[dict[str, Any]]:
    """Each backend's share of the traffic in each column; None where none were reported."""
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
                sums[column] = total + held_s * share_of(event), weight_s + held_s
    return [
        {
            "backend": name,
            "device_ids": device_ids[name],
            "shares": [round(total / held_s, 4) if held_s > 0 else None for total, held_s in sums],
        }
        for name, sums in sorted(sent.items())
    ]


def backend_actions(told: Iterable[Event], now_s: float) -> Iterator[Action]:
    """`told` is oldest first."""
    backends: dict[tuple[str | None, str], list[Event]] = {}
    for event in told:
        name, _, change = event.code.rpartition("_")
        if event.code in _ROUTER_CODES or change in _GATEWAY_CHANGES:
            backends.setdefault((event.subject, name), []).append(event)
        elif event.code != SHARE:
            yield action_of(event, "Router")
    yield from _together(each for own in backends.values() for each in _restrictions(own, now_s))


def _restrictions(told: Sequence[Event], now_s: float) -> Iterator[tuple[str, Action]]:
    """Each state of a backend lasts until its next."""
    for event, following in zip(told, [*told[1:], None], strict=True):
        is_router = event.code in _ROUTER_CODES
        change = event.code.rpartition("_")[2]
        if state := _ROUTER_CODES[event.code] if is_router else _GATEWAY_CHANGES[change]:
            action = action_of(event, "Router" if is_router else "Gateway")
            action.end_s = following.time_s if following else None
            action.cost = f"{duration(max(0.0, (action.end_s or now_s) - event.time_s))} {state}"
            if event.code.startswith(DRY_RUN_PREFIX):
                state, action.cost = f"{state}, in a dry run", "None: a dry run"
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
