"""Routes for the state of the server and of its sources."""

from collections import Counter

from fastapi import FastAPI, Response

from thermoledger.server.context import Context
from thermoledger.server.responses import json_response


def install(app: FastAPI, context: Context) -> None:
    @app.get("/healthz", tags=["server"])
    async def health() -> Response:
        """200 while the server runs. `status` is `degraded` while anything in it is failing."""
        states = Counter(status.state for status in context.sampler.statuses())
        store_ok = context.recorder.store_problem is None
        troubled = context.jobs.problems or context.recorder.problem
        well = store_ok and not troubled and states.keys() <= {"ok", "starting"}
        return json_response(
            {"status": "ok" if well else "degraded", "store_ok": store_ok, "sources": states}
        )

    @app.get("/api/v1/sources", tags=["server"])
    def sources() -> Response:
        """Each source's state (ok, starting, absent, forbidden, lost, hung, failed), and why."""
        return json_response(
            {
                "sources": [status.as_json() for status in context.sampler.statuses()],
                "store_problem": context.recorder.store_problem,
                "recording_problem": context.recorder.problem,
                "job_problems": dict(context.jobs.problems),
                "dropped_readings": context.recorder.dropped_readings,
            }
        )
