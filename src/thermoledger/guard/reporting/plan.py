"""The guard's settings in words, for its start and for a replay."""

from thermoledger.actuators.hardware.cap_clock import CapClock
from thermoledger.actuators.registry import AnyAction, AnyHardware, open_engine
from thermoledger.control.guard.ladder import Rung
from thermoledger.guard.settings import RUNGS, GuardSettings
from thermoledger.net.urls import redact

_UNSET = {
    "warning": "ease the load (--on-warn)",
    "critical": "shed the load (--engine, --on-critical)",
    "blind": "raise the alarm (--on-blind, --webhook)",
    "recovery": "undo its actions (--on-recover)",
}


def describe(settings: GuardSettings) -> list[str]:
    lines = [
        f"Polling every {settings.interval_s:g} s. Recovery needs {settings.hold_s:g} s at "
        f"{settings.hysteresis_k:g} K below the warning levels."
    ]
    if settings.peers:
        lines.append(f"Stops and starts with its group: {', '.join(map(redact, settings.peers))}.")
        if not settings.listen:
            lines.append("Its peers cannot see this box until it has --listen.")
    if hold := settings.ceilings:
        what = f"holding them, at {hold.min_clock_mhz} MHz or more"
        lines.append(f"Following the ledger's ceilings: {'a dry run' if hold.dry_run else what}.")
    if not settings.armed:
        return [*lines, "Not armed: no action is set, so the guard only says what it would do."]
    lines.append("Armed:")
    if settings.max_clock_mhz:
        lines.append(f"  always: cap the clock at {settings.max_clock_mhz} MHz")
    if ceiling_c := settings.governed_ceiling_c:
        lines.append(f"  always: govern the clock to stay under {ceiling_c:g} °C")
    for rung in ("always", "ceiling", *RUNGS):
        if names := _action_names(settings, rung):
            lines.append(f"  {rung}: {'; '.join(names)}")
        elif rung in ("critical", "blind"):
            lines.append(f"  {rung}: no action is set")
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
    return bool(caps or settings.caps_clock) and not has_own


def _action_names(settings: GuardSettings, rung: str) -> list[str]:
    actions: list[AnyAction | AnyHardware] = [
        *settings.hardware_actions(),
        *settings.rung_actions(),
    ]
    stops = rung == "critical" or (rung == "blind" and settings.stop_when_blind)
    verb = "stop" if stops else "start, if the guard stopped it," if rung == "recovery" else None
    names = [f"{verb} {open_engine(spec).title}" for spec in settings.engines if verb]
    return names + [action.describe() for action in actions if action.on == rung]
