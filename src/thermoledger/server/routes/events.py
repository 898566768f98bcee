"""Routes for the log of what guards, gates and routers did."""

import time
from dataclasses import replace
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from thermoledger.model.events import MAX_EVENTS_PER_POST, Event
from thermoledger.model.names import UnknownDeviceError
from thermoledger.server.context import Context
from thermoledger.server.names import event_filter, fleet_names
from thermoledger.server.responses import (
    decoded,
    documented_answer,
    documented_body,
    json_response,
)
from thermoledger.store import events
from thermoledger.store.blocks import DAY_S

MAX_EVENTS_PER_GET = 10_000
MAX_EVENT_CHARACTERS = 8192
MAX_KIND_CHARACTERS = 32


def install(app: FastAPI, context: Context) -> None:
    database = context.ledger.database

    def store(new: list[Event]) -> None:
        named = _with_ids(context, new)
        with database.writing() as connection:
            events.add(connection, named)

    @app.post("/api/v1/events", tags=["events"], openapi_extra=documented_body(Event | list[Event]))
    async def add_events(request: Request) -> Response:
        """Record one event, or a list of up to 1,000. One that is sent twice is kept once."""
        body = await request.body()
        is_list = body.lstrip().startswith(b"[")
        new = decoded(body, list[Event]) if is_list else [decoded(body, Event)]
        _check(new, time.time())
        await run_in_threadpool(store, new)
        return json_response({"accepted": len(new)})

    @app.get("/api/v1/events", tags=["events"], responses=documented_answer(dict[str, list[Event]]))
    def list_events(
        since_s: float | None = None,
        until_s: float | None = None,
        kind: Annotated[list[str] | None, Query(max_length=50)] = None,
        name: Annotated[str | None, Query(alias="id")] = None,
        limit: Annotated[int, Query(ge=1, le=MAX_EVENTS_PER_GET)] = 1000,
    ) -> Response:
        """Newest first. With `id`: a device's events and its whole host's, or all of a host's."""
        unknown = {}
        try:
            device_id, host = event_filter(context, name)
        except UnknownDeviceError as error:  # a router may report a GPU that no source reads
            device_id, host, unknown = name, None, {"detail": str(error)}
        with database.reading() as connection:
            found = events.find(
                connection,
                since_s=since_s,
                until_s=until_s,
                kinds=kind or (),
                device_id=device_id,
                host=host,
                limit=limit,
            )
        return json_response({"events": found} | ({} if found else unknown))


def _with_ids(context: Context, new: list[Event]) -> list[Event]:
    """An event is stored under ids, so that it follows a GPU that is moved."""
    now_s, given = time.time(), {name for event in new for name in event.device_ids}
    unknown = [n for n in given if not n.startswith("GPU-") and not context.fleet.figures(n, now_s)]
    if not unknown:
        return new
    names = fleet_names(context)
    ids = {name: [gpu.id for gpu in names.exact_gpus(name)] for name in unknown}
    return [
        replace(event, device_ids=tuple(k for n in event.device_ids for k in ids.get(n) or [n]))
        for event in new
    ]


def _check(new: list[Event], now_s: float) -> None:
    if len(new) > MAX_EVENTS_PER_POST:
        raise HTTPException(413, f"send {MAX_EVENTS_PER_POST} events at most at a time")
    for event in new:
        if not 0 <= event.time_s <= now_s + DAY_S:
            raise HTTPException(422, "`time_s` must be Unix time in seconds, and not in the future")
        if not (event.kind.isidentifier() and len(event.kind) <= MAX_KIND_CHARACTERS):
            raise HTTPException(
                422, f"`kind` must be a word of up to {MAX_KIND_CHARACTERS} letters"
            )
        if len(repr(event)) > MAX_EVENT_CHARACTERS:
            raise HTTPException(413, f"an event may have {MAX_EVENT_CHARACTERS} characters at most")
        if "\0" in (event.host or ""):
            raise HTTPException(422, "`host` holds a NUL character")
