"""GET /metrics. What is unknown has no sample."""

import time
from collections.abc import Iterator

from fastapi import FastAPI, Response
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from thermoledger.model.devices import Device
from thermoledger.server.context import Context

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
DEVICE_LABELS = ("id", "host")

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

    class Everything:
        def collect(self) -> list[Metric]:
            return [metric for produce in context.metrics for metric in produce()]

    @app.get("/metrics", tags=["server"], response_class=Response)
    def metrics() -> Response:
        """The figures in Prometheus's text format."""
        return Response(generate_latest(Everything()), media_type=CONTENT_TYPE)


def device_labels(device: Device) -> list[str]:
    return [device.id, device.host or ""]


def gauge(
    name: str, purpose: str, labels: tuple[str, ...], rows: list[tuple[list[str], float | None]]
) -> Metric:
    metric = GaugeMetricFamily(f"thermoledger_{name}", purpose, labels=labels)
    for values, value in rows:
        if value is not None:
            metric.add_metric(values, value)
    return metric


def _device_metrics(context: Context) -> Iterator[Metric]:
    devices = [(device_labels(d.device), d) for d in context.fleet.all_figures(time.time())]
    yield gauge(
        "device_info",
        "What and where a device is",
        (*DEVICE_LABELS, "index", "name"),
        [
            ([*own, "" if d.device.index is None else str(d.device.index), d.device.name or ""], 1)
            for own, d in devices
        ],
    )
    for name, figure, purpose in _DEVICE_GAUGES:
        yield gauge(
            name, purpose, DEVICE_LABELS, [(own, getattr(d.period, figure)) for own, d in devices]
        )
    ages = [(own, d.present.age_s) for own, d in devices if d.present]
    yield gauge("reading_age_seconds", "Time since the last reading", DEVICE_LABELS, ages)
    labels = (*DEVICE_LABELS, "sensor")
    yield gauge(
        "temperature_celsius",
        "Latest temperature",
        labels,
        [([*own, name], d.now.get(name)) for own, d in devices for name in d.period.sensors],
    )
    lifetimes = [(own, d.lifetime) for own, d in devices if d.lifetime]
    windows = [(own, d.period) for own, d in devices]
    for gauges, periods in ((_SENSOR_GAUGES, windows), (_LIFETIME_SENSOR_GAUGES, lifetimes)):
        sensors = [([*own, name], s) for own, p in periods for name, s in p.sensors.items()]
        for name, figure, purpose in gauges:
            yield gauge(
                name, purpose, labels, [(own, getattr(sensor, figure)) for own, sensor in sensors]
            )
    yield gauge(
        "lifetime_energy_watt_hours",
        "Energy used since monitoring began",
        DEVICE_LABELS,
        [(own, life.energy_wh) for own, life in lifetimes],
    )
    yield gauge(
        "lifetime_errors",
        "Link and memory errors since monitoring began, across counter resets",
        (*DEVICE_LABELS, "counter"),
        [([*own, name], n) for own, life in lifetimes for name, n in life.errors.items()],
    )


def _server_metrics(context: Context) -> Iterator[Metric]:
    yield gauge(
        "source_up",
        "Whether a source can be read; its state says why not",
        ("source", "state"),
        [([s.name, s.state], float(s.state == "ok")) for s in context.sampler.statuses()],
    )
    writable = float(context.recorder.store_problem is None)
    yield gauge("store_up", "Whether the ledger can be written", (), [([], writable)])
    failing: list[tuple[list[str], float | None]] = [([n], 1) for n in context.jobs.problems.copy()]
    yield gauge("task_failing", "Background work whose last round failed", ("task",), failing)
    yield CounterMetricFamily(
        "thermoledger_dropped_readings",
        "Readings lost because the ledger could not be written for too long",
        context.recorder.dropped_readings,
    )
