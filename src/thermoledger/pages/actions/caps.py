"""The caps that one guard held, a span for each cause, and the ceilings that it was given."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from thermoledger.model.events import Event
from thermoledger.model.words import counted, duration
from thermoledger.pages.actions.action import Action, action_of, devices_of, steps_of

CEILING = "ceiling"
POWER_OFF = "unclean_shutdown"
_LEASE_TITLES = {
    "ceiling_leased": "Ceiling set",
    "ceiling_lapsed": "Ceiling lapsed",
    "dry_run_ceiling_leased": "Ceiling, dry run",
    "dry_run_ceiling_lapsed": "Ceiling lapsed, dry run",
}
# These can come twice a minute for each GPU.
FREQUENT_CODES = (
    *_LEASE_TITLES,
    *(
        f"{control}_{change}"
        for control in ("clock", "power", "cpu_clock", "gpu_fan", "pwm_fan")
        for change in ("set", "restored")
    ),
)
_FAN, _FIXED = "Fan control", "Fixed cap"
_CEILING_TITLES = {"the ledger's ceiling": "Held at its ceiling", "the governor": "Governor"}
_SETTING = re.compile(r" to ([\d.]+ \w+): ")
_LEASED_TOGETHER_S = 60.0


@dataclass(slots=True)
class Cap:
    """From the first control that was set for one cause until the last was let go."""

    title: str | None  # None for one that a rung of the ladder may have asked for
    events: list[Event]
    end_s: float | None = None

    @property
    def start_s(self) -> float:
        return self.events[0].time_s

    @property
    def costs_speed(self) -> bool:
        """Against the speed that its owner chose."""
        return self.title not in (_FAN, _FIXED)


def is_about_caps(event: Event) -> bool:
    is_change = event.code.endswith(("_set", "_restored")) and event.code != "sight_restored"
    return is_change or event.code in _LEASE_TITLES


def caps_of(told: Sequence[Event]) -> list[Cap]:
    caps: list[Cap] = []
    held: dict[tuple[str, tuple[str, ...]], Cap] = {}  # by control
    for event in told:
        if event.code == POWER_OFF:
            for cap in held.values():
                cap.end_s = event.time_s
            held.clear()
        if not is_about_caps(event) or event.code in _LEASE_TITLES:
            continue
        kind, _, change = event.code.rpartition("_")
        control = kind, event.device_ids
        before = held.get(control)
        if change == "set":
            title = _title(event)
            cap = next((c for c in held.values() if c.title == title), None) or Cap(title, [])
            caps += [] if cap.events else [cap]
            cap.events.append(event)
            held[control] = cap
        elif before:
            held.pop(control).events.append(event)
        if before and not any(cap is before for cap in held.values()):
            before.end_s = event.time_s
    return caps


def cap_action(cap: Cap, now_s: float) -> Action:
    action = action_of(cap.events[0], cap.title or "Guard limit")
    action.end_s, action.device_ids = cap.end_s, devices_of(cap.events)
    action.steps, action.is_routine = steps_of(cap.events[1:]), not cap.costs_speed
    if cap.title in _CEILING_TITLES.values():
        action.kind = CEILING
    if cap.title != _FAN:
        lowest = min(cap.events, key=lambda event: event.numbers.get("value", float("inf")))
        depth = f", down to {found[1]}" if (found := _SETTING.search(lowest.reason)) else ""
        action.cost = f"{duration((cap.end_s or now_s) - cap.start_s)} under a limit{depth}"
    return action


def lease_actions(told: Sequence[Event]) -> Iterator[Action]:
    """A guard is given the ceilings of all its GPUs at once, which is one action."""
    groups: list[list[Event]] = []
    for event in (each for each in told if each.code in _LEASE_TITLES):
        first = groups[-1][0] if groups else None
        if first and first.code == event.code and event.time_s - first.time_s < _LEASED_TOGETHER_S:
            groups[-1].append(event)
        else:
            groups.append([event])
    for group in groups:
        action = action_of(group[0], _LEASE_TITLES[group[0].code])
        action.kind, action.is_routine, action.device_ids = CEILING, True, devices_of(group)
        ceilings_c = sorted({e.numbers["ceiling_c"] for e in group if "ceiling_c" in e.numbers})
        if group[1:] and ceilings_c:
            levels = " to ".join(dict.fromkeys(f"{ceilings_c[end]:.0f}" for end in (0, -1)))
            gpus = counted(len(action.device_ids), "GPU")
            action.reason = f"The ledger's ceilings for {gpus}: {levels} °C."
            action.steps = steps_of(group)
        yield action


def _title(event: Event) -> str | None:
    cause = event.reason.rpartition(": ")[2]
    if event.code.endswith("fan_set"):
        return _FAN
    if cause.startswith(("the fixed cap", "the baseline")):
        return _FIXED
    return next((title for why, title in _CEILING_TITLES.items() if cause.startswith(why)), None)
