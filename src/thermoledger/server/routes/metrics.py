"""GET /metrics. What is unknown has no sample."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
from fastapi import FastAPI, Response
from fastapi.responses import StreamingResponse

from thermoledger.live.figures import PeriodColumns
from thermoledger.model import channels
from thermoledger.model.series import Floats
from thermoledger.net.metric_format import CONTENT_TYPE, escaped
from thermoledger.server.context import Context
from thermoledger.server.metric_text import (
    Samples,
    device_labels,
    family,
    gauge,
    label_text,
)

# A metric's name, the figure behind it, and its help.
_DEVICE_GAUGES = (
    ("debt_minutes", "debt_minutes", "Minutes above threshold in the window, worst sensor"),
    ("covered_seconds", "covered_s", "Time with readings in the window"),
    ("gap_seconds", "gap_s", "Time between readings that is unknown, in the window"),
    ("resolution_seconds", "resolution_s", "Usual time between readings"),
    ("thermal_throttle_seconds", "thermal_throttle_s", "Time throttled for heat in the window"),
    ("power_throttle_seconds", "power_throttle_s", "Time at the power cap in the window"),
)
_SENSOR_GAUGES = (
    ("peak_celsius", "peak_c", "Highest temperature in the window"),
    ("threshold_celsius", "threshold_c", "Temperature above which debt runs up"),
    ("minutes_above", "minutes_above", "Minutes above the threshold in the window"),
    ("crossings", "crossings", "Upward crossings of the threshold in the window"),
    ("cycles", "cycles", "Rainflow cycles of 3 K or more in the window"),
    ("wear_hours", "wear_hours", "Hours at 75 degrees that age equally, in the window"),
)
_LIFETIME_SENSOR_GAUGES = (
    ("lifetime_wear_hours", "wear_hours", "Wear since monitoring began"),
    (
        "lifetime_package_reference_cycles",
        "package_reference_cycles",
        "The package's fatigue in 40-80 degree cycles since monitoring began",
    ),
)


def install(app: FastAPI, context: Context) -> None:
    context.metrics += [lambda: _device_metrics(context), lambda: _server_metrics(context)]

    @app.get("/metrics", tags=["server"], response_class=Response)
    def metrics() -> Response:
        """The figures in Prometheus's text format."""
        # A large fleet's page is tens of megabytes, so it is sent a family at a time.
        families = (text for produce in context.metrics for text in produce())
        return StreamingResponse(families, media_type=CONTENT_TYPE)


def _device_metrics(context: Context) -> Iterator[str]:
    figures = context.fleet.head.figure_columns()
    fleet = context.fleet.columns(time.time())
    labels = [device_labels(device.id, device.host) for device in fleet.devices]
    described = [
        f'{own},index="{"" if d.index is None else d.index}",name="{escaped(d.name or "")}"'
        for row, (own, d) in enumerate(zip(labels, fleet.devices, strict=True))
        if row not in fleet.forgotten
    ]
    yield family("device_info", "What and where a device is", [(described, [1.0] * len(described))])
    known = ~np.isnan(figures.figures_at_s)
    for name, figure, purpose in _DEVICE_GAUGES:
        values = np.where(known, figures.window.figures[figure], np.nan)
        yield family(name, purpose, [_samples(labels, values)])
    age_s = np.maximum(0.0, fleet.at_s - fleet.last_seen_s).round(3)
    yield family("reading_age_seconds", "Time since the last reading", [_samples(labels, age_s)])
    temperatures = [
        _samples(labels, values, label_text(["sensor"], [channel]))
        for channel, values in fleet.now.items()
        if channels.kind(channel) == "temperature"
    ]
    yield family("temperature_celsius", "Latest temperature", temperatures)
    yield from _sensor_metrics(labels, figures.window, _SENSOR_GAUGES)
    yield from _sensor_metrics(labels, figures.lifetime, _LIFETIME_SENSOR_GAUGES)
    energy_wh = _samples(labels, figures.lifetime.figures["energy_wh"])
    yield family("lifetime_energy_watt_hours", "Energy used since monitoring began", [energy_wh])
    errors = []
    for counter, counts in figures.lifetime.errors.items():
        own, totals = _samples(labels, counts)
        first = label_text(["counter"], [counter])
        errors.append(([f"{first},{each}" for each in own], totals))
    yield family(
        "lifetime_errors",
        "Link and memory errors since monitoring began, across counter resets",
        errors,
    )


def _sensor_metrics(
    labels: list[str], period: PeriodColumns, gauges: Sequence[tuple[str, str, str]]
) -> Iterator[str]:
    sensors = []
    for name, sensor in period.sensors.items():
        last = label_text(["sensor"], [name])
        sensors.append(([f"{labels[row]},{last}" for row in sensor.devices.tolist()], sensor))
    for name, figure, purpose in gauges:
        samples = [(own, sensor.figures[figure].astype(float).tolist()) for own, sensor in sensors]
        yield family(name, purpose, samples)


def _samples(labels: list[str], by_device: Floats, last_label: str = "") -> Samples:
    rows = np.flatnonzero(~np.isnan(by_device))
    end = last_label and f",{last_label}"
    return [labels[row] + end for row in rows.tolist()], by_device[rows].tolist()


def _server_metrics(context: Context) -> Iterator[str]:
    yield gauge(
        "source_up",
        "Whether a source can be read; its state says why not",
        ("source", "state"),
        [([s.name, s.state], float(s.state == "ok")) for s in context.sampler.statuses()],
    )
    writable = float(context.recorder.store_problem is None)
    yield gauge("store_up", "Whether the ledger can be written", (), [([], writable)])
    failing = [([name], 1) for name in context.jobs.problems.copy()]
    yield gauge("task_failing", "Background work whose last round failed", ("task",), failing)
    yield family(
        "dropped_readings_total",
        "Readings lost because the ledger could not be written for too long",
        [([""], [float(context.recorder.dropped_readings)])],
        "counter",
    )
