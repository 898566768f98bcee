"""Routes for the devices' figures."""

import time
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Response

from thermoledger.control.figures_json import days_json, device_json, devices_json
from thermoledger.ledger.queries.status import device_days
from thermoledger.server.context import Context
from thermoledger.server.responses import json_response

MAX_DAYS = 3660
DeviceId = Annotated[str, Query(alias="id", description="The device's `id`")]


def install(app: FastAPI, context: Context) -> None:
    @app.get("/api/v1/devices", tags=["ledger"])
    def devices() -> Response:
        """Each GPU and host over the sliding window, worst first, as in `status --json`."""
        now_s = time.time()
        window = {"at_s": now_s, "window_s": context.ledger.settings.window_s}
        listed = devices_json(context.fleet.all_figures(now_s))
        return json_response(window | listed | {"skipped_rows": 0})

    @app.get("/api/v1/device", tags=["ledger"])
    def device(device_id: DeviceId) -> Response:
        """One entry of `/api/v1/devices`."""
        figures = context.fleet.figures(device_id, time.time())
        if figures is None:
            raise HTTPException(404, f"no device has the id {device_id!r}")
        return json_response(device_json(figures))

    @app.get("/api/v1/device/days", tags=["ledger"])
    def days(device_id: DeviceId, count: Annotated[int, Query(ge=1, le=MAX_DAYS)] = 30) -> Response:
        """A device's figures for each of the last `count` UTC days that has readings."""
        found = device_days(context.ledger, device_id, time.time(), count)
        return json_response({"days": days_json(found)})
