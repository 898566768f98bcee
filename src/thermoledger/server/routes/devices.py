"""Routes for the devices' figures."""

import time
from typing import Annotated

from fastapi import FastAPI, Query, Response

from thermoledger.control.figures_json import days_json, device_json, devices_json
from thermoledger.ledger.queries.status import device_days
from thermoledger.ledger.settings import MAX_DAYS
from thermoledger.server.context import Context
from thermoledger.server.names import DeviceName, named_figures
from thermoledger.server.responses import json_response


def install(app: FastAPI, context: Context) -> None:
    @app.get("/api/v1/devices", tags=["ledger"])
    def devices() -> Response:
        """Each GPU and host over the sliding window, worst first, as in `status --json`."""
        now_s = time.time()
        window = {"at_s": now_s, "window_s": context.ledger.settings.window_s}
        listed = devices_json(context.fleet.all_figures(now_s))
        return json_response(window | listed | {"skipped_rows": 0})

    @app.get("/api/v1/device", tags=["ledger"])
    def device(name: DeviceName) -> Response:
        """One entry of `/api/v1/devices`."""
        return json_response(device_json(named_figures(context, name, time.time())))

    @app.get("/api/v1/device/days", tags=["ledger"])
    def days(name: DeviceName, count: Annotated[int, Query(ge=1, le=MAX_DAYS)] = 30) -> Response:
        """A device's figures for each of the last `count` UTC days that has readings."""
        device_id = named_figures(context, name, time.time()).device.id
        found = device_days(context.ledger, device_id, time.time(), count)
        return json_response({"days": days_json(found)})
