"""Routes and metrics for incidents."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from fastapi import FastAPI, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from thermoledger.control.cluster.alerts import incident_labels
from thermoledger.control.incidents.decisions import Action
from thermoledger.control.incidents.incident import Incident
from thermoledger.server.context import Context
from thermoledger.server.metric_text import DEVICE_LABELS, family, gauge, label_text
from thermoledger.server.names import fleet_names
from thermoledger.server.responses import decoded, documented_answer, documented_body, json_response

_PERIOD_S = 1.0


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    until_s: float | None = None  # when a silence ends
    note: str = ""


class Listing(msgspec.Struct):
    incidents: list[Incident]
    assessed: bool  # until then, an empty list says nothing


def install(app: FastAPI, context: Context) -> None:
    incidents = context.incidents
    context.jobs.every(_PERIOD_S, "incidents", incidents.follow)
    context.metrics.append(lambda: _metrics(context))

    @app.get("/api/v1/incidents", tags=["incidents"], responses=documented_answer(Listing))
    def listed(
        name: Annotated[str | None, Query(alias="id", description="A GPU or a host")] = None,
    ) -> Response:
        """Findings with one cause in one place, open ones first, by severity and cost."""
        incidents.follow()
        found = incidents.current()
        if found and name:
            ids = {gpu.id for gpu in fleet_names(context).gpus(name)}
            found = [each for each in found if not ids.isdisjoint(each.device_ids)]
        return json_response(Listing(found or [], found is not None))

    @app.post(
        "/api/v1/incidents/{incident_id}/{action}",
        tags=["incidents"],
        openapi_extra=documented_body(Choice),
        responses=documented_answer(Incident),
    )
    async def decide(incident_id: str, action: Action, request: Request) -> Response:
        """Acknowledge it, silence it until `until_s`, or reopen it."""
        choice = decoded(await request.body() or b"{}", Choice)
        decided = await run_in_threadpool(
            incidents.decide, incident_id, action, choice.until_s, choice.note
        )
        return json_response(decided)


def _metrics(context: Context) -> Iterator[str]:
    labels = [
        incident_labels(each) | {"incident": each.id, "place": each.place, "state": each.state}
        for each in context.incidents.current() or []
    ]
    texts = [label_text(list(own), list(own.values())) for own in labels]
    yield family("incident", "One sample for each incident", [(texts, [1.0] * len(texts))])
    yield gauge(
        "critical",
        "Throttling for heat or past a limit now, and in no critical incident yet",
        DEVICE_LABELS,
        [([each.device.id, each.device.host or ""], 1) for each in context.incidents.alarming],
    )
