"""What was done, for the dashboard's timeline and for each row of its list."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Query, Response

from thermoledger.model.events import Event
from thermoledger.model.words import device_label
from thermoledger.pages.actions import KINDS, TRAFFIC, Action, actions_of, traffic_of
from thermoledger.pages.done import FRESH_TRAFFIC_S, MAX_EVENTS
from thermoledger.server.context import Context
from thermoledger.server.names import event_filter
from thermoledger.server.responses import json_response
from thermoledger.store import events
from thermoledger.store.blocks import DAY_S

MAX_TRAFFIC_EVENTS = 30_000
MAX_ACTIONS = 500
MAX_BACKENDS = 32
TRAFFIC_COLUMNS = 60


def install(app: FastAPI, context: Context) -> None:
    @app.get("/api/ui/actions", include_in_schema=False)
    def timeline(
        span_s: Annotated[float, Query(ge=60, le=3660 * DAY_S)] = DAY_S,
        name: Annotated[str | None, Query(alias="id")] = None,
        with_traffic: Annotated[bool, Query(alias="traffic")] = True,
    ) -> Response:
        now_s = time.time()
        start_s = now_s - span_s
        device_id, host = event_filter(context, name)
        with context.ledger.database.reading() as connection:

            def find(kinds: Sequence[str], since_s: float, limit: int) -> list[Event]:
                return events.find(
                    connection,
                    since_s=since_s,
                    kinds=kinds,
                    device_id=device_id,
                    host=host,
                    limit=limit,
                )

            # From earlier, for the episodes that reach into the period.
            told = find(KINDS, start_s - DAY_S, MAX_EVENTS)
            routed_s = start_s - FRESH_TRAFFIC_S
            routed = find([TRAFFIC], routed_s, MAX_TRAFFIC_EVENTS) if with_traffic else []
        actions = [a for a in actions_of(told + routed, now_s) if (a.end_s or now_s) >= start_s]
        traffic = traffic_of(routed, start_s, now_s, TRAFFIC_COLUMNS)
        # The backends that got least are those that were steered around.
        traffic.sort(key=lambda backend: _mean(backend["shares"]))
        cut = len(told) == MAX_EVENTS or len(routed) == MAX_TRAFFIC_EVENTS
        return json_response(
            {
                "start_s": start_s,
                "end_s": now_s,
                "actions": [_named(context, a, now_s) for a in actions[:MAX_ACTIONS]],
                "traffic": [_named(context, each, now_s) for each in traffic[:MAX_BACKENDS]],
                "backend_count": len(traffic),
                "cut_short": cut or len(actions) > MAX_ACTIONS,
            }
        )


def _mean(shares: list[float | None]) -> float:
    known = [share for share in shares if share is not None]
    return sum(known) / len(known) if known else 1.0


def _named(context: Context, item: Action | dict[str, Any], now_s: float) -> dict[str, Any]:
    """Labelled by its device, if it has just one, else by its host or its subject."""
    fields: dict[str, Any] = msgspec.to_builtins(item)
    device_ids = fields.pop("device_ids")
    for key in device_ids:
        if key in fields.get("reason", "") and (named := context.fleet.figures(key, now_s)):
            fields["reason"] = fields["reason"].replace(key, device_label(named.device))
    figures = context.fleet.figures(device_ids[0], now_s) if device_ids else None
    if figures and len(device_ids) == 1:
        return fields | {"id": figures.device.id, "label": device_label(figures.device)}
    names = (fields.get(key) for key in ("host", "subject", "backend"))
    return fields | {"id": None, "label": next(filter(None, names), ", ".join(device_ids[:3]))}
