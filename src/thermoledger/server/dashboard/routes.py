"""The dashboard's files, and the routes behind its lists. These routes are not a public API."""

import time
from collections import Counter
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, Query, Response

from thermoledger.control import triage
from thermoledger.control.figures import DeviceFigures
from thermoledger.control.figures_json import device_json
from thermoledger.diagnosis.kinds import KINDS
from thermoledger.ledger.records.cooldowns import load_cooldowns
from thermoledger.model.devices import host_device
from thermoledger.model.names import UnknownDeviceError
from thermoledger.pages import attention, places
from thermoledger.pages.done import latest_actions
from thermoledger.server.context import Context
from thermoledger.server.dashboard import actions as dashboard_actions
from thermoledger.server.dashboard import charts, files
from thermoledger.server.names import DeviceName, named_figures
from thermoledger.server.responses import json_response

MAX_ROWS = 100
GROUPS_PER_PAGE = 12
MAX_PROBLEMS = 5
INCIDENTS_SHOWN = 5

Search = Annotated[str, Query(max_length=200)]
Page = Annotated[int, Query(ge=0)]
Show = Literal["all", "critical", "attention", "unknown", "warm", "ok", "cooling", "hosts"]


def install(app: FastAPI, context: Context) -> None:
    files.install(app)
    charts.install(app, context)
    dashboard_actions.install(app, context)
    routes = APIRouter(prefix="/api/ui", include_in_schema=False)

    @routes.get("/state")
    def state() -> Response:
        """What every view's frame shows."""
        now_s = time.time()
        everything = context.fleet.all_figures(now_s)
        listed = attention.listed(everything)
        return json_response(
            {
                "at_s": now_s,
                "reporting": any(figures.now for figures in listed),
                "window_s": context.ledger.settings.window_s,
                "simulated": getattr(app.state, "simulated", False),
                "loading": not context.fleet.ready.is_set(),
                "device_count": len(everything),
                "gpu_count": sum(each.device.kind == "gpu" for each in listed),
                "only_id": listed[0].device.id if len(listed) == 1 else None,
                "problems": _problems(context),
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
        everything, cooling = context.fleet.all_figures(now_s), _cooling(context, now_s)
        listed = attention.listed(everything)
        hosts = [each for each in everything if each.device.kind == "host"]
        kinds = Counter(each.findings[0].kind for each in listed if each.findings)
        chosen = _searched(hosts if show == "hosts" else _shown(listed, show, cooling), q)
        chosen = [figures for figures in chosen if not rack or figures.position.rack == rack]
        chosen.sort(key=attention.sort_key(order))
        page = min(page, max(0, len(chosen) - 1) // size)
        incidents = context.incidents.current() or []
        return json_response(
            {
                "counts": {"all": len(listed), "hosts": len(hosts), "cooling": len(cooling)}
                | {"gpus": sum(each.device.kind == "gpu" for each in listed)}
                | {"silent": sum(map(triage.is_silent, listed))}
                | Counter(map(triage.level_of, listed)),
                "kinds": [(kind, kinds[kind]) for kind in KINDS if kinds[kind]],
                "racks": sorted({each.position.rack for each in listed if each.position.rack}),
                "incidents": incidents[:INCIDENTS_SHOWN],
                "incident_count": len(incidents),
                "matched": len(chosen),
                "page": page,
                "rows": _rows(context, chosen[page * size :][:size], cooling, now_s),
            }
        )

    @routes.get("/places")
    def placed(along: places.Along = "rack", q: Search = "", page: Page = 0) -> Response:
        gpus = [f for f in context.fleet.all_figures(time.time()) if f.device.kind == "gpu"]
        groups = places.groups(gpus, along)
        groups = [g for g in groups if any(_searched(s["devices"], q) for s in g["shelves"])]
        page = min(page, max(0, len(groups) - 1) // GROUPS_PER_PAGE)
        shown = groups[page * GROUPS_PER_PAGE :][:GROUPS_PER_PAGE]
        for shelf in (shelf for group in shown for shelf in group["shelves"]):
            shelf["devices"] = [attention.brief(figures) for figures in shelf["devices"]]
        has_loops = any(figures.position.loop for figures in gpus)
        paging = {"matched": len(groups), "page": page, "size": GROUPS_PER_PAGE}
        return json_response({"groups": shown, "has_loops": has_loops} | paging)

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
        return json_response(
            {"row": row, "figures": device_json(figures), "host_id": host_id if has_host else None}
        )

    app.include_router(routes)


def _shown(listed: list[DeviceFigures], show: Show, cooling: dict[str, Any]) -> list[DeviceFigures]:
    if show == "cooling":
        return [figures for figures in listed if figures.device.id in cooling]
    return listed if show == "all" else [f for f in listed if triage.level_of(f) == show]


def _searched(devices: list[DeviceFigures], query: str) -> list[DeviceFigures]:
    words = query.casefold().split()
    return [f for f in devices if attention.matches(f, words)] if words else devices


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


def _problems(context: Context) -> list[str]:
    problems = []
    if context.recorder.store_problem:
        problems.append(f"The ledger cannot be written: {context.recorder.store_problem}")
    if problem := context.recorder.problem:
        problems.append(problem)
    problems += [f"The job “{name}” fails: {why}" for name, why in context.jobs.problems.items()]
    failing = [s for s in context.sampler.statuses() if s.state not in ("ok", "starting")]
    for status in failing[:MAX_PROBLEMS]:
        problems.append(f"{status.name} is {status.state}: {status.reason}. {status.fix or ''}")
    if len(failing) > MAX_PROBLEMS:
        problems.append(f"{len(failing) - MAX_PROBLEMS} more sources fail.")
    return problems
