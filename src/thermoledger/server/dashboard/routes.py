"""The dashboard's files, and the routes behind its lists. These routes are not a public API."""

import time
from collections import Counter
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, Query, Response

from thermoledger.diagnosis.kinds import KINDS
from thermoledger.history.figures import Figures
from thermoledger.ledger.records.cooldowns import load_cooldowns
from thermoledger.model.devices import host_device
from thermoledger.pages import attention, places
from thermoledger.pages.done import latest_actions
from thermoledger.server.context import Context
from thermoledger.server.dashboard import actions as dashboard_actions
from thermoledger.server.dashboard import charts, files
from thermoledger.server.responses import json_response
from thermoledger.server.routes.devices import DeviceId

MAX_ROWS = 100
GROUPS_PER_PAGE = 12
MAX_PROBLEMS = 5

Search = Annotated[str, Query(max_length=200)]
Page = Annotated[int, Query(ge=0)]
Show = Literal["all", "attention", "debt", "silent", "fine", "cooling", "hosts"]


def install(app: FastAPI, context: Context) -> None:
    files.install(app)
    charts.install(app, context)
    dashboard_actions.install(app, context)
    routes = APIRouter(prefix="/api/ui", include_in_schema=False)

    @routes.get("/state")
    def state() -> Response:
        """What every view's frame shows."""
        members = context.fleet.members()
        gpu_ids = [member.device.id for member in members if member.device.kind == "gpu"]
        ids = gpu_ids or [member.device.id for member in members]
        now_s = time.time()
        latest = (context.fleet.figures(key, now_s) for key in ids)
        return json_response(
            {
                "at_s": now_s,
                "reporting": any(figures and figures["now"] for figures in latest),
                "window_s": context.ledger.settings.window_s,
                "simulated": getattr(app.state, "simulated", False),
                "loading": not context.fleet.ready.is_set(),
                "device_count": len(members),
                "gpu_count": len(gpu_ids),
                "only_id": ids[0] if len(ids) == 1 else None,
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
        gpus, hosts = _by_kind(context, now_s)
        cooling = _cooling(context, now_s)
        levels = [attention.level(figures) for figures in gpus]
        kinds = Counter(f["findings"][0]["kind"] for f in gpus if f["findings"])
        chosen = _searched(_shown(gpus, hosts, show, cooling), q)
        chosen = [figures for figures in chosen if not rack or _rack(figures) == rack]
        chosen.sort(key=attention.sort_key(order))
        page = min(page, max(0, len(chosen) - 1) // size)
        return json_response(
            {
                "counts": {"all": len(gpus), "hosts": len(hosts), "cooling": len(cooling)}
                | Counter(levels)
                | {"silent": sum(map(attention.is_silent, gpus))},
                "kinds": [(kind, kinds[kind]) for kind in KINDS if kinds[kind]],
                "racks": sorted(set(filter(None, map(_rack, gpus)))),
                "matched": len(chosen),
                "page": page,
                "rows": _rows(context, chosen[page * size :][:size], cooling, now_s),
            }
        )

    @routes.get("/places")
    def placed(along: places.Along = "rack", q: Search = "", page: Page = 0) -> Response:
        gpus, _ = _by_kind(context, time.time())
        groups = places.groups(gpus, along)
        groups = [g for g in groups if any(_searched(s["devices"], q) for s in g["shelves"])]
        page = min(page, max(0, len(groups) - 1) // GROUPS_PER_PAGE)
        shown = groups[page * GROUPS_PER_PAGE :][:GROUPS_PER_PAGE]
        for shelf in (shelf for group in shown for shelf in group["shelves"]):
            shelf["devices"] = [attention.brief(figures) for figures in shelf["devices"]]
        has_loops = any((figures.get("position") or {}).get("loop") for figures in gpus)
        paging = {"matched": len(groups), "page": page, "size": GROUPS_PER_PAGE}
        return json_response({"groups": shown, "has_loops": has_loops} | paging)

    @routes.get("/device")
    def device(device_id: DeviceId) -> Response:
        now_s = time.time()
        figures = context.fleet.figures(device_id, now_s)
        if figures is None:
            return json_response({"row": None})
        (row,) = _rows(context, [figures], _cooling(context, now_s), now_s)
        host_id = host_device(figures["host"]).id
        has_host = host_id != device_id and context.fleet.figures(host_id, now_s)
        return json_response(
            {"row": row, "figures": figures, "host_id": host_id if has_host else None}
        )

    app.include_router(routes)


def _by_kind(context: Context, now_s: float) -> tuple[list[Figures], list[Figures]]:
    everything = context.fleet.all_figures(now_s)
    gpus = [figures for kind, figures in everything if kind == "gpu"]
    return gpus, [figures for kind, figures in everything if kind == "host"]


def _shown(
    gpus: list[Figures], hosts: list[Figures], show: Show, cooling: dict[str, Any]
) -> list[Figures]:
    if show == "hosts" or not gpus:
        return hosts
    if show == "cooling":
        return [figures for figures in gpus if figures["id"] in cooling]
    if show == "silent":
        return list(filter(attention.is_silent, gpus))
    return gpus if show == "all" else [f for f in gpus if attention.level(f) == show]


def _searched(devices: list[Figures], query: str) -> list[Figures]:
    words = query.casefold().split()
    return [f for f in devices if attention.matches(f, words)] if words else devices


def _rack(figures: Figures) -> str | None:
    rack: str | None = (figures.get("position") or {}).get("rack")
    return rack


def _cooling(context: Context, now_s: float) -> dict[str, Any]:
    return {
        cooldown.device_id: {"ends_s": cooldown.ends_s, "share": cooldown.share}
        for cooldown in load_cooldowns(context.ledger.database)
        if now_s < cooldown.ends_s
    }


def _rows(
    context: Context, devices: list[Figures], cooling: dict[str, Any], now_s: float
) -> list[dict[str, Any]]:
    done = latest_actions(context.ledger.database, devices, now_s)
    return [
        attention.row(figures) | done[figures["id"]] | {"cooldown": cooling.get(figures["id"])}
        for figures in devices
    ]


def _problems(context: Context) -> list[str]:
    problems = []
    if context.recorder.store_problem:
        problems.append(f"The ledger cannot be written: {context.recorder.store_problem}")
    problems += [f"The job “{name}” fails: {why}" for name, why in context.jobs.problems.items()]
    failing = [s for s in context.sampler.statuses() if s.state not in ("ok", "starting")]
    for status in failing[:MAX_PROBLEMS]:
        problems.append(f"{status.name} is {status.state}: {status.reason}. {status.fix or ''}")
    if len(failing) > MAX_PROBLEMS:
        problems.append(f"{len(failing) - MAX_PROBLEMS} more sources fail.")
    return problems
