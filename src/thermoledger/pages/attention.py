"""Which devices need attention, in what order, and why, in a sentence."""

from collections.abc import Callable
from typing import Any, Literal

from thermoledger.diagnosis.kinds import KINDS
from thermoledger.history.figures import Figures, worst_first
from thermoledger.model import channels
from thermoledger.pages.envelope import main_sensor

Level = Literal["attention", "debt", "silent", "fine"]
LEVELS: tuple[Level, ...] = ("attention", "debt", "silent", "fine")
Order = Literal["attention", "now", "debt", "wear", "name"]

_SHORT_UUID_LENGTH = len("GPU-12345678")


def label(figures: Figures) -> str:
    """A name that tells a person where to look."""
    if figures["id"].startswith("host:"):
        return str(figures["host"] or "host")
    if figures["host"] and figures["index"] is not None:
        return f"{figures['host']}/gpu{figures['index']}"
    is_uuid = figures["id"].startswith("GPU-")
    return str(figures["id"][:_SHORT_UUID_LENGTH] if is_uuid else figures["id"])


def level(figures: Figures) -> Level:
    if figures["findings"] or figures.get("now", {}).get(channels.THERMAL_THROTTLE):
        return "attention"
    if figures["debt_minutes"] or figures["thermal_throttle_s"]:
        return "debt"
    return "silent" if is_silent(figures) else "fine"


def is_silent(figures: Figures) -> bool:
    """A report on a file has no present, so nothing in it is silent."""
    return figures.get("now") == {}


def shown_period(figures: Figures) -> Figures:
    """A device with nothing in the window, as after importing an old log, shows all it has."""
    shown: Figures = figures if figures["sensors"] else figures.get("lifetime", figures)
    return shown


def sort_key(order: Order) -> Callable[[Figures], Any]:
    keys: dict[Order, Callable[[Figures], Any]] = {
        "attention": _by_attention,
        "now": lambda figures: _descending(_now_c(figures)),
        "debt": lambda figures: _descending(shown_period(figures)["debt_minutes"]),
        "wear": lambda figures: _descending(_main(shown_period(figures)).get("wear_hours")),
        "name": lambda figures: (figures["host"] or "", figures["index"] or 0, figures["id"]),
    }
    return keys[order]


def ranked(fleet: Figures) -> list[Figures]:
    """The GPUs, worst first, and then the hosts."""
    return [f for kind in ("devices", "hosts") for f in sorted(fleet[kind], key=_by_attention)]


def matches(figures: Figures, words: list[str]) -> bool:
    """Whether each of these case-folded words is in its names, its place or its findings."""
    position = figures.get("position") or {}
    parts = [label(figures), figures["id"], figures["name"]]
    parts += [position.get(key) for key in ("rack", "zone", "loop")]
    parts += [f"{found['kind']} {found['reason']}" for found in figures["findings"]]
    text = " ".join(filter(None, parts)).casefold()
    return all(word in text for word in words)


def brief(figures: Figures) -> dict[str, Any]:
    """Enough to draw a device as one cell."""
    period = shown_period(figures)
    return {
        "id": figures["id"],
        "label": label(figures),
        "index": figures["index"],
        "level": level(figures),
        "now_c": _now_c(figures),
        "debt_minutes": period["debt_minutes"],
        "wear_hours": _main(period).get("wear_hours"),
        "offset_k": (figures.get("peers") or {}).get("offset_k"),
        "whole_history": period is not figures,
    }


def row(figures: Figures) -> dict[str, Any]:
    period = shown_period(figures)
    findings = figures["findings"]
    return brief(figures) | {
        "host": figures["host"],
        "name": figures["name"],
        "position": figures.get("position"),
        "silent": is_silent(figures),
        "age_s": figures.get("age_s"),
        "last_seen_s": figures.get("last_seen_s"),
        "first_seen_s": figures.get("first_seen_s"),
        "sensor": main_sensor(period["sensors"]),
        "peak_c": _main(period).get("peak_c"),
        "threshold_c": _main(period).get("threshold_c"),
        "debt_threshold_c": _most_indebted(period)[1].get("threshold_c"),
        "kinds": list(dict.fromkeys(finding["kind"] for finding in findings)),
        "reason": reason(figures),
        "next_step": findings[0]["next_step"] if findings else None,
    }


def reason(figures: Figures) -> str:
    if figures["findings"]:
        return str(figures["findings"][0]["reason"])
    period = shown_period(figures)
    name, sensor = _most_indebted(period)
    if not sensor:
        return "It has given no temperature yet."
    part = f"Its {channels.words(name)}"
    peak, threshold = f"{sensor['peak_c']:.0f} °C", f"{sensor['threshold_c']:g} °C"
    if sensor["minutes_above"]:
        above = _duration(60 * sensor["minutes_above"])
        sentence = f"{part} spent {above} above {threshold} and peaked at {peak}."
    elif sensor["minutes_above"] is None or sensor["peak_c"] > sensor["threshold_c"]:
        sentence = f"{part} read {peak}; more readings will show for how long."
    else:
        sentence = f"{part} peaked at {peak} and never passed {threshold}."
    if figures.get("now", {}).get(channels.THERMAL_THROTTLE):
        return f"It is throttling for heat now. {sentence}"
    if period["thermal_throttle_s"]:
        return f"{sentence} It throttled for {_duration(period['thermal_throttle_s'])}."
    return sentence


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:,.0f} minutes"


def _by_attention(figures: Figures) -> tuple[Any, ...]:
    findings, period = figures["findings"], shown_period(figures)
    pressing = KINDS.index(findings[0]["kind"]) if findings else len(KINDS)
    heat = worst_first(figures if period is figures else figures | period)[1:]
    return LEVELS.index(level(figures)), pressing, *heat


def _descending(value: float | None) -> tuple[bool, float]:
    return value is None, -(value or 0.0)


def _main(period: Figures) -> Figures:
    sensor: Figures = period["sensors"].get(main_sensor(period["sensors"]), {})
    return sensor


def _now_c(figures: Figures) -> float | None:
    now: dict[str, float] = figures.get("now", {})
    return now.get(main_sensor(now) or "")


def _most_indebted(period: Figures) -> tuple[str, Figures]:
    sensors = period["sensors"]
    name = main_sensor(sensors) or ""
    if period["debt_minutes"]:
        name = max(sensors, key=lambda each: sensors[each]["minutes_above"] or 0.0)
    return name, sensors.get(name, {})
