"""The cooldown planner's job, its routes and its metric."""

import time
from collections.abc import Callable, Iterator
from typing import Annotated

import msgspec
from fastapi import FastAPI, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from thermoledger.control.cooldown.planner import Change, Cooldown, CooldownRefused, Planner
from thermoledger.control.cooldown.settings import MAX_DURATION_S, MAX_SHARE, CooldownSettings
from thermoledger.control.placement.heat import number
from thermoledger.ledger.records.cooldowns import KIND, change_cooldowns, load_cooldowns
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.events import MAX_NOTE_CHARACTERS, Event
from thermoledger.server.context import Context
from thermoledger.server.metric_text import device_labels, family
from thermoledger.server.responses import decoded, documented_body, json_response
from thermoledger.server.state.placement_board import PlacementBoard
from thermoledger.store import events

PLAN_PERIOD_S = 2.0
DeviceName = Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]


class Start(msgspec.Struct, forbid_unknown_fields=True):
    device: DeviceName  # its id, or a short name such as HOST/gpu3
    duration_s: Annotated[float, msgspec.Meta(ge=1, le=MAX_DURATION_S)] | None = None
    share: Annotated[float, msgspec.Meta(ge=0, le=MAX_SHARE)] | None = None
    note: Annotated[str, msgspec.Meta(max_length=MAX_NOTE_CHARACTERS)] = ""
    force: bool = False


class End(msgspec.Struct, forbid_unknown_fields=True):
    device: DeviceName


class Cooldowns:
    def __init__(self, context: Context, board: PlacementBoard) -> None:
        self._ledger = context.ledger
        self._board = board
        settings = context.settings.section("cooldown", CooldownSettings)
        self._planner = Planner(settings, board.settings)

    def plan(self) -> None:
        stored = self._board.cooldowns = load_cooldowns(self._ledger.database)
        devices = self._board.heat()
        # Most rounds change nothing, and need not take the lock.
        if self._planner.plan(stored, devices, time.time()).cooldowns != stored:
            self._change(lambda locked: self._planner.plan(locked, devices, time.time()))

    def start(self, asked: Start) -> Event:
        device_id = self._ledger.names().one_gpu(asked.device).id
        devices = self._board.heat()
        if device_id not in devices.names.rows:
            raise ThermoledgerError(f"{device_id!r} is not a GPU that placement ranks")
        return self._change(
            lambda locked: self._planner.start(
                locked,
                devices,
                device_id,
                time.time(),
                duration_s=asked.duration_s,
                share=asked.share,
                note=asked.note,
                force=asked.force,
            )
        ).events[-1]

    def end(self, asked: End) -> Event:
        device_id = self._ledger.names().one_gpu(asked.device).id
        devices = self._board.heat()
        change = self._change(
            lambda locked: self._planner.end(locked, devices, device_id, time.time())
        )
        return change.events[-1]

    def listing(self, limit: int) -> dict[str, object]:
        now_s, devices = time.time(), self._board.heat()
        names = devices.names
        running = [
            {
                "id": each.device_id,
                "host": None if row is None else names.hosts[row],
                "index": None if row is None else names.indexes[row],
                "state": "cooling" if now_s < each.ends_s else "ramping",
                "share": round(each.share_at(now_s, number(devices.recent_c, row)), 3),
                "started_s": each.started_s,
                "ends_s": each.ends_s,
                "code": each.code,
                "reason": each.reason,
            }
            for each in load_cooldowns(self._ledger.database)
            if not each.is_over(now_s)
            for row in [names.rows.get(each.device_id)]
        ]
        with self._ledger.database.reading() as connection:
            past = events.find(connection, kinds=[KIND], limit=limit)
        return {"at_s": now_s, "cooldowns": running, "events": past}

    def metrics(self) -> Iterator[str]:
        assessment = self._board.assessment()
        names = assessment.heat.names
        labels = list(map(device_labels, names.ids, names.hosts))
        for name, purpose, values in (
            ("cooldown_share", "Share of its load that a cooldown allows", assessment.heat.share),
            ("placement_weight", "Traffic it should get; a cool GPU has 1", assessment.weight),
        ):
            yield family(name, purpose, [(labels, values.tolist())])

    def _change(self, decide: Callable[[list[Cooldown]], Change]) -> Change:
        try:
            change = change_cooldowns(self._ledger.database, decide)
        except CooldownRefused as refusal:
            raise HTTPException(409, str(refusal)) from None
        self._board.cooldowns = change.cooldowns
        return change


def install(app: FastAPI, context: Context, board: PlacementBoard) -> None:
    cooldowns = Cooldowns(context, board)
    context.jobs.every(PLAN_PERIOD_S, "cooldowns", cooldowns.plan)
    context.metrics.append(cooldowns.metrics)

    @app.get("/api/v1/cooldowns", tags=["placement"])
    def list_cooldowns(limit: Annotated[int, Query(ge=1, le=1000)] = 20) -> Response:
        """Those under way, and the newest `limit` records of starts and effects."""
        return json_response(cooldowns.listing(limit))

    @app.post("/api/v1/cooldowns", tags=["placement"], openapi_extra=documented_body(Start))
    async def start_cooldown(request: Request) -> Response:
        """Start one. The answer is its record, or 409 if a limit forbids it."""
        asked = decoded(await request.body(), Start)
        return json_response(await run_in_threadpool(cooldowns.start, asked))

    @app.post("/api/v1/cooldowns/end", tags=["placement"], openapi_extra=documented_body(End))
    async def end_cooldown(request: Request) -> Response:
        """End one early. The answer is the record of its effect."""
        asked = decoded(await request.body(), End)
        return json_response(await run_in_threadpool(cooldowns.end, asked))
