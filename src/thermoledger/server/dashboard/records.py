"""The routes behind the dashboard's records: actions, maintenance, the review and tests."""

from fastapi import FastAPI, Request, Response

from thermoledger.server.context import Context
from thermoledger.server.dashboard import actions, maintenance, results, review
from thermoledger.server.responses import json_response


def install(app: FastAPI, context: Context) -> None:
    for part in (actions, maintenance, review, results):
        part.install(app, context)

    @app.get("/api/ui/access", include_in_schema=False)
    async def access(request: Request) -> Response:
        return json_response({"may_change": request.state.may_change})
