"""Devices as the rows and cells of a page, and the ways to search and sort them."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from thermoledger.control import triage
from thermoledger.control.figures import DeviceFigures, Present
from thermoledger.model.sensors import main_sensor
from thermoledger.model.words import device_label

Order = Literal["attention", "now", "debt", "wear", "name"]


def listed(devices: Sequence[DeviceFigures]) -> list[DeviceFigures]:
    """What an overview counts: the GPUs in service, and the hosts that are hot."""
    if not any(each.device.kind == "gpu" for each in devices):
        return list(devices)
    return [
        each
        for each in devices
        if (
            not each.retired
            if each.device.kind == "gpu"
            else triage.level_of(each) not in ("ok", "unknown")
        )
    ]


def sort_key(order: Order) -> Callable[[DeviceFigures], Any]:
    keys: dict[Order, Callable[[DeviceFigures], Any]] = {
        "attention": triage.sort_key,
        "now": lambda figures: _descending(_now_c(figures)),
        "debt": lambda figures: _descending(figures.shown_period.debt_minutes),
        "wear": lambda figures: _descending(_wear_hours(figures)),
        "name": lambda f: (f.device.host or "", f.device.index or 0, f.device.id),
    }
    return keys[order]


def matches(figures: DeviceFigures, words: list[str]) -> bool:
    """Whether each of these case-folded words is in its names, its place or its findings."""
    device, position = figures.device, figures.position
    parts = [device_label(device), device.id, device.name]
    parts += [position.rack, position.zone, position.loop]
    parts += [f"{found.kind} {found.reason}" for found in figures.findings]
    text = " ".join(filter(None, parts)).casefold()
    return all(word in text for word in words)


def brief(figures: DeviceFigures) -> dict[str, Any]:
    """Enough to draw a device as one cell."""
    period, diagnosis = figures.shown_period, figures.diagnosis
    return {
        "id": figures.device.id,
        "label": device_label(figures.device),
        "index": figures.device.index,
        "level": triage.level_of(figures),
        "now_c": _now_c(figures),
        "debt_minutes": period.debt_minutes,
        "wear_hours": _wear_hours(figures),
        "offset_k": diagnosis.peers.offset_k if diagnosis and diagnosis.peers else None,
        "whole_history": period is not figures.period,
    }


def row(figures: DeviceFigures) -> dict[str, Any]:
    period, findings = figures.shown_period, figures.findings
    present, main = figures.present or Present(), period.main
    indebted = period.sensors.get(triage.most_indebted_sensor(period) or "")
    return brief(figures) | {
        "kind": figures.device.kind,
        "host": figures.device.host,
        "name": figures.device.name,
        "position": figures.position,
        "silent": triage.is_silent(figures),
        "age_s": present.age_s,
        "last_seen_s": present.last_seen_s,
        "first_seen_s": present.first_seen_s,
        "sensor": main_sensor(period.sensors),
        "peak_c": max(main.peak_c, _now_c(figures) or main.peak_c) if main else None,
        "threshold_c": main.threshold_c if main else None,
        "debt_threshold_c": indebted.threshold_c if indebted else None,
        "kinds": list(dict.fromkeys(finding.kind for finding in findings)),
        "reason": triage.verdict_of(figures).reason,
        "next_step": findings[0].next_step if findings else None,
    }


def _descending(value: float | None) -> tuple[bool, float]:
    return value is None, -(value or 0.0)


def _now_c(figures: DeviceFigures) -> float | None:
    return figures.now.get(main_sensor(figures.now) or "")


def _wear_hours(figures: DeviceFigures) -> float | None:
    main = figures.shown_period.main
    return main.wear_hours if main else None
