"""What was done, for the dashboard's timeline and for each row of its list."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Query, Response

from thermoledger.pages.actions.action import Action
from thermoledger.pages.actions.reading import read_period
from thermoledger.pages.actions.traffic import traffic_of
from thermoledger.server.context import Context
from thermoledger.server.names import event_filter, labels_of
from thermoledger.server.responses import json_response
from thermoledger.store.blocks import DAY_S

MAX_ACTIONS_PER_KIND = 500
MAX_BACKENDS = 32
TRAFFIC_COLUMNS = 60
_MOST_NAMED = 16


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
            actions, shares, cut_kinds = read_period(
                connection, start_s, now_s, device_id, host, with_traffic=with_traffic
            )
        counts, listed = Counter[str](), []
        for action in actions:
            counts[action.kind] += 1
            if counts[action.kind] > MAX_ACTIONS_PER_KIND:
                cut_kinds.add(action.kind)
            else:
                listed.append(_action_json(context, action))
        traffic = traffic_of(shares, start_s, now_s, TRAFFIC_COLUMNS)
        # The backends that got least are those that were steered around.
        traffic.sort(key=lambda backend: _mean(backend["shares"]))
        return json_response(
            {
                "start_s": start_s,
                "end_s": now_s,
                "actions": listed,
                "traffic": [
                    {"shares": each["shares"]} | _name(context, each["device_ids"], each["backend"])
                    for each in traffic[:MAX_BACKENDS]
                ],
                "backend_count": len(traffic),
                "cut_kinds": sorted(cut_kinds),
            }
        )


def _mean(shares: list[float | None]) -> float:
    known = [share for share in shares if share is not None]
    return sum(known) / len(known) if known else 1.0


def _action_json(context: Context, action: Action) -> dict[str, Any]:
    """Its sentences call each GPU by its short name."""
    labels = labels_of(context, action.device_ids[:_MOST_NAMED])

    def named(text: str) -> str:
        for key in sorted(labels, key=len, reverse=True):
            text = text.replace(key, labels[key])
        return text

    fields: dict[str, Any] = msgspec.to_builtins(action)
    del fields["device_ids"]
    is_incident = action.kind == "incident"
    other_name = action.host or ("Several hosts" if is_incident else action.subject)
    return fields | {
        "reason": named(action.reason),
        "done": list(map(named, action.done)),
        "failed": list(map(named, action.failed)),
        "steps": [(time_s, named(text)) for time_s, text in action.steps],
        **_name(context, action.device_ids, other_name),
    }


def _name(context: Context, ids: Sequence[str], otherwise: str | None) -> dict[str, str | None]:
    """That of its device, if it has just one."""
    if len(ids) == 1 and (labels := labels_of(context, ids)):
        return {"id": ids[0], "label": labels[ids[0]]}
    return {"id": None, "label": otherwise or ", ".join(ids[:3])}
