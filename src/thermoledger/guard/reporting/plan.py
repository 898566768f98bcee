"""The guard's settings in words, for its start and for a replay."""

from thermoledger.control.guard.ladder import Rung
from thermoledger.guard import deeds
from thermoledger.guard.action_settings import CapClock, HardwareAction, LimitPower
from thermoledger.guard.settings import RUNGS, GuardSettings

_UNSET = {
    "warning": "ease the load (--on-warn)",
    "critical": "shed the load (--on-critical, --stop-unit)",
    "blind": "raise the alarm (--on-blind, --webhook)",
    "recovery": "undo its actions (--on-recover)",
}


def describe(settings: GuardSettings) -> list[str]:
    lines = [
        f"Polling every {settings.interval_s:g} s. Recovery needs {settings.hold_s:g} s at "
        f"{settings.hysteresis_k:g} K below the warning levels."
    ]
    if not settings.armed:
        return [*lines, "Not armed: no action is set, so the guard only says what it would do."]
    lines.append("Armed:")
    if settings.max_clock_mhz:
        lines.append(f"  always: cap the clock at {settings.max_clock_mhz} MHz")
    if ceiling_c := settings.governed_ceiling_c:
        lines.append(f"  always: govern the clock to stay under {ceiling_c:g} °C")
    for occasion in ("always", *RUNGS):
        if names := _action_names(settings, occasion):
            lines.append(f"  {occasion}: {'; '.join(names)}")
        elif occasion in ("critical", "blind"):
            lines.append(f"  {occasion}: no action is set")
    if _lifts_clock_lock(settings):
        lines.append(
            "This lifts any clock lock set by another tool, such as `nvidia-smi -lgc`. "
            "To keep one, give it as --max-clock."
        )
    return lines


def would_do(settings: GuardSettings, rung: Rung) -> str:
    names = _action_names(settings, rung)
    if not settings.armed:
        return _UNSET[rung]
    if rung == "recovery":
        names.insert(0, "undo its actions")
    return "; ".join(names) or "take no action"


def _lifts_clock_lock(settings: GuardSettings) -> bool:
    caps = any(isinstance(action, CapClock) for action in settings.actions)
    has_own = settings.max_clock_mhz or settings.baseline_clock_mhz
    return bool(caps or settings.governed_ceiling_c) and not has_own


def _action_names(settings: GuardSettings, occasion: str) -> list[str]:
    hardware = [action for action in settings.hardware_actions() if action.on == occasion]
    due = [deed for deed in settings.deeds() if deed.on == occasion]
    return [*map(_hardware_name, hardware), *map(deeds.name, due)]


def _hardware_name(action: HardwareAction) -> str:
    if isinstance(action, CapClock):
        return f"cap the clock at {action.mhz} MHz"
    if isinstance(action, LimitPower):
        return f"limit the power to {action.watts:g} W"
    return f"apply a fan curve to {action.pwm or 'the GPU fans'}"
