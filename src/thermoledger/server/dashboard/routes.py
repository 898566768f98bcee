"""The dashboard's files, and the routes behind its lists. These routes are not a public API."""

import time
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, FastAPI, Query, Response

from thermoledger.control import triage
from thermoledger.control.figures import DeviceFigures
from thermoledger.control.figures_json import device_json
from thermoledger.control.fleet_triage import FleetTriage
from thermoledger.control.incidents.incident import Incident
from thermoledger.ledger.records.cooldowns import load_cooldowns
from thermoledger.live.table import Array
from thermoledger.model.devices import host_device
from thermoledger.model.names import UnknownDeviceError
from thermoledger.pages import attention, places
from thermoledger.pages.done import latest_actions
from thermoledger.pages.search import found_by
from thermoledger.server.context import Context
from thermoledger.server.dashboard import boxes, charts, files, records
from thermoledger.server.dashboard.paging import Page, paged
from thermoledger.server.dashboard.problems import problems
from thermoledger.server.names import DeviceName, named_figures
from thermoledger.server.responses import json_response

MAX_ROWS = 100
GROUPS_PER_PAGE = 12
NODES_PER_PAGE = 4

Search = Annotated[str, Query(max_length=200)]
Show = Literal[
    "all", "critical", "attention", "unknown", "warm", "ok", "cooling", "hosts", "retired"
]


def install(app: FastAPI, context: Context) -> None:
    files.install(app)
    charts.install(app, context)
    boxes.install(app, context)
    records.install(app, context)
    routes = APIRouter(prefix="/api/ui", include_in_schema=False)

    @routes.get("/state")
    def state() -> Response:
        """What every view's frame shows."""
        now_s = time.time()
        fleet = context.fleet.triage(now_s)
        listed = np.flatnonzero(fleet.listed)
        return json_response(
            {
                "at_s": now_s,
                "reporting": not np.isnan(fleet.now_c[fleet.exists]).all(),
                "window_s": context.ledger.settings.window_s,
                "simulated": getattr(app.state, "simulated", False),
                "loading": not context.fleet.ready.is_set(),
                "device_count": int(fleet.exists.sum()),
                "gpu_count": int(fleet.described.is_gpu[listed].sum()),
                "only_id": fleet.ids(listed)[0] if len(listed) == 1 else None,
                "has_boxes": bool(boxes.hosts_of(fleet, context.guards)),
                "troubled_guards": len(context.guards.problems()),
                "problems": problems(context, fleet),
            }
        )

    @routes.get("/attention")
    def ranked(
        q: Search = "",
        show: Show = "all",
        rack: Search = "",
        order: attention.Order = "attention",
        page: Page = 0,
        size: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 25,
    ) -> Response:
        now_s = time.time()
        fleet, cooling = context.fleet.triage(now_s), _cooling(context, now_s)
        shows, groups = _shows(fleet, cooling), places.groups(fleet.described, "rack")
        racks = {group.name: group.shelves for group in groups if group.name}
        rows = attention.ordered(fleet, order)
        rows = rows[shows[show][rows]]
        if rack:
            rows = rows[np.isin(rows, [row for shelf in racks.get(rack, ()) for row in shelf.rows])]
        shown, paging = paged(found_by(q, fleet, rows).tolist(), page, size)
        devices = [context.fleet.figures(fleet.columns.devices[row].id, now_s) for row in shown]
        counted = shows | {
            "gpus": fleet.listed & fleet.described.is_gpu,
            "silent": fleet.listed & np.isnan(fleet.now_c),
            "unassessed": fleet.listed & ~fleet.signs.assessed,
        }
        return json_response(
            {
                "counts": {name: int(chosen.sum()) for name, chosen in counted.items()},
                "kinds": attention.kind_counts(fleet),
                "racks": list(racks),
                "rows": _rows(context, [each for each in devices if each], cooling, now_s),
                **paging,
            }
        )

    @routes.get("/incidents")
    def by_node(page: Page = 0) -> Response:
        """Each node comes at the place of its most pressing incident."""
        incidents = context.incidents.current()
        nodes: dict[str, list[Incident]] = {}
        for each in incidents or ():
            is_on_node = each.is_within_host and each.hosts
            nodes.setdefault(each.hosts[0] if is_on_node else each.place, []).append(each)
        shown, paging = paged(list(nodes.items()), page, NODES_PER_PAGE)
        return json_response(
            {
                "assessed": incidents is not None,
                "count": len(incidents or ()),
                "open_count": sum(each.state == "open" for each in incidents or ()),
                "nodes": [{"name": name, "incidents": own} for name, own in shown],
                **paging,
            }
        )

    @routes.get("/places")
    def placed(along: places.Along = "rack", q: Search = "", page: Page = 0) -> Response:
        fleet = context.fleet.triage(time.time())
        groups = places.groups(fleet.described, along)
        group_of = {row: n for n, g in enumerate(groups) for s in g.shelves for row in s.rows}
        in_service = np.array(list(group_of), np.intp)
        found = found_by(q, fleet, in_service[fleet.listed[in_service]]).tolist()
        shown, paging = paged(list({group_of[row]: 0 for row in found}), page, GROUPS_PER_PAGE)
        return json_response(
            {
                "groups": [_group_json(groups[n], fleet, set(found)) for n in shown],
                "has_loops": bool(places.groups(fleet.described, "loop")),
                **paging,
            }
        )

    @routes.get("/device")
    def device(name: DeviceName) -> Response:
        now_s = time.time()
        try:
            figures = named_figures(context, name, now_s)
        except UnknownDeviceError as error:
            return json_response({"row": None, "problem": str(error)})
        (row,) = _rows(context, [figures], _cooling(context, now_s), now_s)
        host_id = host_device(figures.device.host).id
        has_host = figures.device.kind == "gpu" and context.fleet.figures(host_id, now_s)
        guard = context.guards.of(figures.device.host, [figures.device.id], now_s)
        return json_response(
            {
                "row": row,
                "figures": device_json(figures),
                "host_id": host_id if has_host else None,
                "ceiling_c": guard.status.ceiling_c if guard.status and not guard.trouble else None,
            }
        )

    app.include_router(routes)


def _shows(fleet: FleetTriage, cooling: dict[str, Any]) -> dict[str, Array]:
    """For each `Show`, which devices it lets through."""
    rows = [fleet.columns.rows.get(key, -1) for key in cooling]
    return {
        "all": fleet.listed,
        **{level: fleet.at_level(level) for level in triage.LEVELS},
        "cooling": fleet.listed & np.isin(np.arange(len(fleet.listed)), rows),
        "hosts": fleet.exists & ~fleet.described.is_gpu,
        "retired": fleet.exists & fleet.signs.retired,
    }


def _group_json(group: places.Group, fleet: FleetTriage, found: set[int]) -> dict[str, Any]:
    shelves = [
        {
            "step": step,
            "host": host,
            "own": _hot_host(fleet, host),
            "devices": [attention.cell(fleet, row) | {"found": row in found} for row in listed],
        }
        for step, host, rows in group.shelves
        if (listed := [row for row in rows if fleet.listed[row]])
    ]
    return {"name": group.name, "shelves": shelves}


def _hot_host(fleet: FleetTriage, host: str | None) -> dict[str, Any] | None:
    row = fleet.columns.rows.get(host_device(host).id)
    return attention.cell(fleet, row) if row is not None and fleet.listed[row] else None


def _cooling(context: Context, now_s: float) -> dict[str, Any]:
    return {
        cooldown.device_id: {"ends_s": cooldown.ends_s, "share": cooldown.share}
        for cooldown in load_cooldowns(context.ledger.database)
        if now_s < cooldown.ends_s
    }


def _rows(
    context: Context, devices: list[DeviceFigures], cooling: dict[str, Any], now_s: float
) -> list[dict[str, Any]]:
    done = latest_actions(context.ledger.database, devices, now_s)
    return [
        attention.row(figures)
        | done[figures.device.id]
        | {"cooldown": cooling.get(figures.device.id)}
        for figures in devices
    ]
