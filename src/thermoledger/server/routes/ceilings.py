"""GET /api/v1/ceilings: the temperature ceilings that guards may lease."""

import math
import threading
import time
from typing import Annotated

from fastapi import FastAPI, Query, Response

from thermoledger.control.ceilings.lease import PATH, Ceiling, Ceilings
from thermoledger.control.ceilings.planner import CeilingPlanner, explain
from thermoledger.control.ceilings.settings import CeilingSettings
from thermoledger.control.placement.heat import HeatColumns
from thermoledger.model.series import Floats
from thermoledger.server.context import Context
from thermoledger.server.names import MAX_IDS
from thermoledger.server.responses import documented_answer, json_response
from thermoledger.server.state.placement_board import PlacementBoard

# Every guard of a fleet asks, so one plan serves them for this long.
PLAN_KEPT_S = 0.5


class CeilingBoard:
    def __init__(self, board: PlacementBoard, settings: CeilingSettings) -> None:
        self._board = board
        self._planner = CeilingPlanner(settings, board.settings)
        self._lock = threading.Lock()
        self._kept: tuple[float, HeatColumns, Floats] | None = None

    def answer(self, names: list[str] | None) -> Ceilings:
        heat, ceilings_c = self._plan()
        known = heat.names.rows
        ids = heat.names.ids if names is None else [name for name in names if name in known]
        if others := [name for name in names or () if name not in known]:
            lookup = self._board.names(heat)
            ids = [*ids, *(gpu.id for name in others for gpu in lookup.exact_gpus(name))]
        ceilings = [
            Ceiling(each, float(ceilings_c[known[each]]), explain(heat, known[each]))
            for each in dict.fromkeys(ids)
            if not math.isnan(ceilings_c[known[each]])
        ]
        return Ceilings(self._planner.settings.lease_s, ceilings)

    def _plan(self) -> tuple[HeatColumns, Floats]:
        with self._lock:
            if self._kept is None or time.monotonic() > self._kept[0]:
                heat = self._board.heat()
                ceilings_c = self._planner.plan(heat, self._board.cooldowns, time.time())
                self._kept = time.monotonic() + PLAN_KEPT_S, heat, ceilings_c
            return self._kept[1:]


def install(app: FastAPI, context: Context, board: PlacementBoard) -> None:
    ceilings = CeilingBoard(board, context.settings.section("ceilings", CeilingSettings))

    @app.get(PATH, tags=["placement"], responses=documented_answer(Ceilings))
    def list_ceilings(
        ids: Annotated[
            list[str] | None,
            Query(alias="id", max_length=MAX_IDS, description="An id, `HOST/gpuN` or host"),
        ] = None,
    ) -> Response:
        """A GPU whose temperature or debt is unknown has none."""
        return json_response(ceilings.answer(ids))
