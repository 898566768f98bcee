"""For an owner of a few machines: each one whole, with its guard."""

import time
from typing import Any

import numpy as np
from fastapi import FastAPI, Response

from thermoledger.control import triage
from thermoledger.control.figures import DeviceFigures
from thermoledger.control.fleet_triage import FleetTriage
from thermoledger.model import channels
from thermoledger.model.words import natural
from thermoledger.pages import attention
from thermoledger.server.context import Context
from thermoledger.server.responses import json_response
from thermoledger.server.state.guards import PERIOD_S, Guards

MAX_BOXES = 4


def install(app: FastAPI, context: Context) -> None:
    context.jobs.every(PERIOD_S, "guards", context.guards.ask)

    @app.get("/api/ui/boxes", include_in_schema=False)
    def boxes() -> Response:
        now_s = time.time()
        fleet, found = context.fleet.triage(now_s), []
        for host, ids in hosts_of(fleet, context.guards).items():
            devices = [figures for key in ids if (figures := context.fleet.figures(key, now_s))]
            heard = context.guards.of(host, ids, now_s)
            # A guard's last reading of a cap outlasts the cap, so its own word counts instead.
            cap_mhz = None if context.guards.are_sources else _read_cap_mhz(devices)
            if devices:
                found.append(_box(host, devices) | {"guard": heard, "clock_cap_mhz": cap_mhz})
        return json_response({"boxes": found})


def hosts_of(fleet: FleetTriage, guards: Guards) -> dict[str, list[str]]:
    """Each box's devices, worst first. Without a guard or a host's sensors, there is no box."""
    in_service = fleet.exists & ~fleet.signs.retired
    if not guards and not (in_service & ~fleet.described.is_gpu & ~fleet.shows_lifetime).any():
        return {}
    hosts: set[str] = set()
    for row in np.flatnonzero(in_service).tolist():
        hosts.add(fleet.columns.devices[row].host or "")
        if len(hosts) > MAX_BOXES:
            return {}
    devices = [fleet.columns.devices[row] for row in fleet.worst_first if in_service[row]]
    return {
        host: [device.id for device in devices if (device.host or "") == host]
        for host in sorted(hosts, key=natural)
    }


def _box(host: str, devices: list[DeviceFigures]) -> dict[str, Any]:
    gpus = [each for each in devices if each.device.kind == "gpu"]
    return {
        "host": host,
        "level": triage.level_of(devices[0]),
        "gpus": [attention.row(g) | {"power_w": g.now.get(channels.POWER_W)} for g in gpus],
        "zone": _hottest_zone([each for each in devices if each not in gpus] or gpus),
    }


def _read_cap_mhz(devices: list[DeviceFigures]) -> float | None:
    return min(
        filter(None, (each.now.get(channels.CLOCK_CAP_MHZ) for each in devices)), default=None
    )


def _hottest_zone(devices: list[DeviceFigures]) -> dict[str, Any] | None:
    """The bare `board` is the hottest of its parts, so a part that equals it gives the name."""
    zones = [
        (value_c, channel, figures)
        for figures in devices
        for channel, value_c in figures.now.items()
        if channels.family(channel) == channels.BOARD
    ]
    if not zones:
        return None
    now_c, channel, figures = max(zones, key=lambda zone: zone[:2])
    found = {"id": figures.device.id, "now_c": now_c, "name": channels.words(channel)}
    return found | {"level": triage.level_of(figures) if figures.device.kind == "host" else None}
