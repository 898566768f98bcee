"""The dashboard's plots: one device in detail, or the peaks of many."""

import math
import time
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Response

from thermoledger.history.figures import period_figures
from thermoledger.ledger.ledger import UnknownDeviceError
from thermoledger.ledger.settings import MAX_DAYS
from thermoledger.model.sensors import main_sensor
from thermoledger.pages import overlays
from thermoledger.pages.envelope import Envelope
from thermoledger.pages.stored import fill
from thermoledger.server.context import Context
from thermoledger.server.names import DeviceName, named_figures
from thermoledger.server.responses import json_response
from thermoledger.store.blocks import DAY_S, HOUR_S

MAX_COLUMNS = 2500
MAX_PEAK_DEVICES = 50
PEAK_COLUMNS = 96
MAX_SPAN_S = 10 * MAX_DAYS * DAY_S
# Longer than this, a chart is drawn from hourly summaries and not from readings.
_LONGEST_DETAILED_S = 3 * DAY_S
_LONGEST_DETAILED_PEAKS_S = 3 * HOUR_S
_LONGEST_HOURLY_PEAKS_S = 14 * DAY_S

Moment = Annotated[float, Query(ge=-MAX_SPAN_S, le=1e11)]


def install(app: FastAPI, context: Context) -> None:
    ledger = context.ledger

    @app.get("/api/ui/chart", include_in_schema=False)
    def chart(
        name: DeviceName,
        start_s: Moment,
        end_s: Moment,
        columns: Annotated[int, Query(ge=10, le=MAX_COLUMNS)] = 1000,
        in_full: bool = False,
    ) -> Response:
        span_s = end_s - start_s
        if not 0 < span_s <= MAX_SPAN_S:
            raise HTTPException(422, "`end_s` must come after `start_s`, by a century at most")
        if span_s > _LONGEST_DETAILED_S:
            columns = min(columns, int(span_s // HOUR_S))
        device = named_figures(context, name, time.time()).device
        with ledger.history(device.id) as history:
            envelope = fill(Envelope.over(start_s, end_s, columns), history, ledger.settings)
            period = history.period(start_s, end_s) if in_full else None
        found = envelope.as_json()
        found["ceilings"] = overlays.ceilings(ledger.database, device, start_s, end_s)
        if period:
            found["jobs"] = overlays.jobs(ledger.database, device, start_s, end_s)
            found["figures"] = period_figures(period, ledger.thresholds)
        return json_response(found)

    @app.get("/api/ui/peaks", include_in_schema=False)
    def peaks(
        device_ids: Annotated[list[str], Query(alias="id", max_length=MAX_PEAK_DEVICES)],
        span_s: Annotated[float, Query(ge=60, le=MAX_SPAN_S)],
    ) -> Response:
        """The period ends now. A device with only older history gets that of its own log."""
        now_s = time.time()
        known = {key: f for key in device_ids if (f := context.fleet.figures(key, now_s))}
        lives = {
            key: (present.first_seen_s or present.last_seen_s, present.last_seen_s)
            for key, figures in known.items()
            if (present := figures.present) and present.last_seen_s is not None
        }
        found: dict[str, Any] = {}
        recent = [life for life in lives.values() if life[1] > now_s - span_s]
        older = [life for life in lives.values() if life not in recent]
        for key, life in lives.items():
            peers = recent if life in recent else [o for o in older if abs(o[1] - life[1]) < HOUR_S]
            envelope = _peak_columns(peers, span_s, now_s)
            try:
                with ledger.history(key) as history:
                    fill(envelope, history, ledger.settings)
            except UnknownDeviceError:
                continue
            found[key] = envelope.peaks(main_sensor(envelope.columns))
        return json_response(found)


def _peak_columns(lives: list[tuple[float, float]], span_s: float, now_s: float) -> Envelope:
    last_s = max(last_s for _, last_s in lives)
    end_s = now_s if last_s > now_s - span_s else last_s
    first_s = min(first_s for first_s, until_s in lives if until_s > end_s - span_s)
    span_s = max(60.0, min(span_s, end_s - first_s))
    if span_s <= _LONGEST_DETAILED_PEAKS_S:
        return Envelope.over(end_s - span_s, end_s, PEAK_COLUMNS)
    block_s = HOUR_S if span_s <= _LONGEST_HOURLY_PEAKS_S else DAY_S
    return Envelope.over(end_s - span_s, end_s, min(PEAK_COLUMNS, math.ceil(span_s / block_s)))
