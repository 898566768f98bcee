"""Figures in the one JSON shape that `report`, `status` and the API share.

The results still hold typed records, which msgspec encodes directly. `plain` unpacks them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict

from thermoledger.control.figures import DeviceFigures, FleetFigures
from thermoledger.control.triage import verdict_of, worst_first
from thermoledger.history.figures import PeriodFigures

Json = dict[str, Any]


def device_json(figures: DeviceFigures) -> Json:
    device, present = figures.device, figures.present
    fields: Json = {
        "id": device.id,
        "host": device.host,
        "index": device.index,
        "name": device.name,
        "identity": device.identity,
        "limits": device.limits,
        "verdict": verdict_of(figures),
        **asdict(figures.period),
        "model": None,
        "findings": [],
        "figures_at_s": present.figures_at_s if present else None,
    }
    if present:
        fields["first_seen_s"] = present.first_seen_s
        fields["last_seen_s"] = present.last_seen_s
        fields["age_s"] = present.age_s
        fields["now"] = figures.now
    if figures.lifetime:
        fields["lifetime"] = figures.lifetime
    if figures.diagnosis:
        fields.update(asdict(figures.diagnosis))
    return fields


def devices_json(devices: Iterable[DeviceFigures]) -> Json:
    """The GPUs and the hosts, each worst first."""
    ranked = worst_first(devices)
    return {
        "devices": [device_json(each) for each in ranked if each.device.kind == "gpu"],
        "hosts": [device_json(each) for each in ranked if each.device.kind == "host"],
    }


def fleet_json(fleet: FleetFigures) -> Json:
    window = {} if fleet.at_s is None else {"at_s": fleet.at_s, "window_s": fleet.window_s}
    return {
        **window,
        **({"review": fleet.review} if fleet.review else {}),
        "incidents": fleet.incidents,
        **devices_json(fleet.devices),
        "skipped_rows": fleet.skipped_rows,
        "gradients": fleet.gradients,
        "fabric": fleet.fabric,
        **({} if fleet.power_offs is None else {"power_offs": fleet.power_offs}),
    }


def days_json(days: Mapping[float, PeriodFigures]) -> list[Json]:
    return [{"start_s": start_s, **asdict(day)} for start_s, day in days.items()]


def plain(fields: Json) -> Json:
    """Exactly what a reader of the JSON would get: dicts and lists only."""
    return msgspec.json.decode(msgspec.json.encode(fields), type=dict)
