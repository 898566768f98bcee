"""A period's review for the dashboard. It reads every GPU's history, so it is made on demand, in
the background, and kept for a while."""

import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, Response

from thermoledger.control.review.review import Span
from thermoledger.control.review.settings import ReviewSettings
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
from thermoledger.ledger.queries.review import ledger_review
from thermoledger.model.errors import ThermoledgerError
from thermoledger.pages.report import review_data
from thermoledger.server.context import Context
from thermoledger.server.responses import json_response
from thermoledger.store.blocks import DAY_S

_CHECK_PERIOD_S = 0.25
# A review is made again once it is this old, or later if that would take over 2% of a core.
_KEPT_S = 60.0
_KEPT_PER_SECOND_OF_WORK = 50


@dataclass(frozen=True, slots=True)
class _Made:
    answer: dict[str, Any]
    stale_s: float  # monotonic


def install(app: FastAPI, context: Context) -> None:
    made: dict[str, _Made] = {}  # by its number of days
    wanted: set[str] = set()

    def make_wanted() -> None:
        for days in wanted.copy():
            started_s = time.monotonic()
            answer = _review(context, int(days))
            kept_s = max(_KEPT_S, _KEPT_PER_SECOND_OF_WORK * (time.monotonic() - started_s))
            made[days] = _Made(answer, time.monotonic() + kept_s)
            wanted.discard(days)

    context.jobs.every(_CHECK_PERIOD_S, "review", make_wanted)

    @app.get("/api/ui/review", include_in_schema=False)
    async def review(days: Annotated[Literal["1", "7", "30", "90"], Query()] = "7") -> Response:
        """With neither `review` nor `problem`, the first is still being made."""
        last = made.get(days)
        if last is None or time.monotonic() > last.stale_s:
            wanted.add(days)
        return json_response((last.answer if last else {}) | {"working": days in wanted})


def _review(context: Context, days: int) -> dict[str, Any]:
    now_s, file = time.time(), context.settings
    try:
        prices = file.section("review", ReviewSettings)
        span = Span(now_s - days * DAY_S, now_s)
        fleet = ledger_review(context.ledger, span, diagnosis_setup(file), prices)
    except ThermoledgerError as error:
        return {"problem": str(error)}
    return {"review": fleet.review and review_data(fleet.review, fleet.incidents)}
