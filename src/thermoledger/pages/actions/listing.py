"""Events of every kind, put together into actions."""

from collections.abc import Iterable, Iterator, Sequence

from thermoledger.model.events import Event
from thermoledger.model.words import duration
from thermoledger.pages.actions.action import Action, action_of
from thermoledger.pages.actions.episodes import guard_actions
from thermoledger.pages.actions.traffic import SHARE, TRAFFIC, backend_actions

GUARD = "guard"
_TITLES = {"heat_wait": "Heat wait", "cluster": "Scheduler", "incident": "Incident"}


def actions_of(events: Iterable[Event], now_s: float) -> list[Action]:
    """Those that go on, and then the rest, newest first."""
    guards: dict[str | None, list[Event]] = {}
    cooldowns: dict[tuple[float, tuple[str, ...]], list[Event]] = {}
    routed, jobs, found = [], [], []
    for event in sorted(events, key=lambda e: (e.time_s, e.duration_s is not None)):
        if event.kind == GUARD:
            guards.setdefault(event.host, []).append(event)
        elif event.kind == "cooldown":
            cooldowns.setdefault((event.time_s, event.device_ids), []).append(event)
        elif event.kind == TRAFFIC:
            routed.append(event)
        elif event.kind == "maintenance":
            jobs.append(event)
        else:
            found.append(_single(event))
    found += [*backend_actions(routed, now_s), *_jobs(jobs)]
    found += [_cooldown(told, now_s) for told in cooldowns.values()]
    found += [action for told in guards.values() for action in guard_actions(told, now_s)]
    return sorted(found, key=lambda a: (a.end_s is not None or a.is_routine, -a.start_s))


def _single(event: Event) -> Action:
    action = action_of(event, _TITLES.get(event.kind, event.kind))
    if event.kind == "heat_wait":
        waited_s = event.numbers.get("heat_wait_s", event.duration_s)
        action.cost = None if waited_s is None else f"{duration(waited_s)} of waiting"
    elif event.kind == "incident" and ": " in event.reason:
        action.title, _, action.reason = event.reason.partition(": ")
        if "until_s" in event.numbers:
            action.cost = f"No alerts for {duration(event.numbers['until_s'] - event.time_s)}"
    return action


def _jobs(told: Sequence[Event]) -> Iterator[Action]:
    voided = {
        (event.subject, event.numbers.get("done_s"), event.device_ids)
        for event in told
        if event.code == "void"
    }
    for event in told:
        action = action_of(event, "Maintenance")
        if (event.code, event.time_s, event.device_ids) in voided:
            action.outcome, action.is_routine = "This record was voided.", True
        yield action


def _cooldown(told: Sequence[Event], now_s: float) -> Action:
    """Its start and its effect share a time. Either may be missing."""
    first, last = told[0], told[-1]
    action = action_of(first, "Cooldown")
    lasted_s = first.numbers.get("planned_s", 0.0) if last.duration_s is None else last.duration_s
    action.end_s = None if first.time_s + lasted_s > now_s else first.time_s + lasted_s
    if last is not first:
        action.outcome = last.reason
    if SHARE in first.numbers:
        action.cost = f"Asked for {1 - first.numbers[SHARE]:.0%} less load for {duration(lasted_s)}"
    return action
