"""GET /api/v1/placement: the ranking and the costs that routers and gateways ask for."""

from collections.abc import Container
from typing import Annotated

from fastapi import FastAPI, Query, Response

from thermoledger.control.placement.heat import Ranking
from thermoledger.control.placement.settings import PlacementSettings, Priority
from thermoledger.model.backend_heat import BackendHeat
from thermoledger.net.heat_cost import COST_PATH
from thermoledger.server.actions import cooldowns, gateways, haproxy_agent
from thermoledger.server.context import Context
from thermoledger.server.names import MAX_IDS
from thermoledger.server.responses import documented_answer, json_response
from thermoledger.server.routes import ceilings
from thermoledger.server.state.backend_board import BackendBoard
from thermoledger.server.state.placement_board import PlacementBoard

FOLLOW_PERIOD_S = 1.0
_HINTS = 3  # finding the nearest names is slow


def install(app: FastAPI, context: Context) -> None:
    settings = context.settings.section("placement", PlacementSettings)
    board = PlacementBoard(context.fleet, settings)
    context.jobs.every(FOLLOW_PERIOD_S, "placement", board.heat)
    cooldowns.install(app, context, board)
    ceilings.install(app, context, board)
    backends = BackendBoard(context, board)
    context.jobs.every(FOLLOW_PERIOD_S, "backends", backends.follow_store)
    haproxy_agent.install(context, backends)
    gateways.install(context, backends)

    @app.get(COST_PATH, tags=["placement"], responses=documented_answer(BackendHeat))
    def cost(
        ids: Annotated[
            list[str],
            Query(
                alias="id",
                max_length=MAX_IDS,
                description="Ids, `HOST/gpuN`, hosts or `pod:NAMESPACE/NAME`",
            ),
        ],
    ) -> Response:
        """The heat of one backend that runs on these GPUs. An unknown one costs nothing."""
        return json_response(backends.heat_of(_split(ids, backends.known_ids())))

    @app.get("/api/v1/placement", tags=["placement"], responses=documented_answer(Ranking))
    def placement(
        priority: Priority = "normal",
        limit: Annotated[int | None, Query(ge=1)] = None,
        ids: Annotated[
            list[str] | None,
            Query(
                alias="id",
                max_length=MAX_IDS,
                description="Only these ids, `HOST/gpuN` or hosts; repeat it, or use commas",
            ),
        ] = None,
    ) -> Response:
        """GPUs for a new request, best first. One whose temperature is unknown comes last."""
        assessment = board.assessment()
        if not ids:
            return json_response(Ranking(assessment.best_first(priority, limit)))
        known = assessment.heat.names.rows
        wanted = _split(ids, known)
        if all(each in known for each in wanted):
            return json_response(Ranking(assessment.best_first(priority, limit, wanted)))
        names = board.names(assessment.heat)
        wanted = [k for name in wanted for k in [g.id for g in names.exact_gpus(name)] or [name]]
        ranking = assessment.best_first(priority, limit, wanted)
        for entry in [each for each in ranking if each.id not in known][:_HINTS]:
            entry.reason += f" (no GPU is called so; {names.hint(entry.id)})"
        return json_response(Ranking(ranking))


def _split(ids: list[str], known: Container[str]) -> list[str]:
    """An id may itself hold a comma."""
    return [part for given in ids for part in ([given] if given in known else given.split(","))]
