"""`GET /metrics`. Requests only add to plain numbers; the families are built when scraped."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from thermoledger.net import metric_format
from thermoledger.router.backends.backend import Backend
from thermoledger.router.proxy.client import Clients
from thermoledger.router.proxy.dispatch import Dispatcher

PREFIX = "thermoledger_route_"
CONTENT_TYPE = metric_format.CONTENT_TYPE.encode()

Rows = Iterable[tuple[list[str], float | None]]


@dataclass
class RouterMetrics(Collector):
    clients: Clients
    dispatcher: Dispatcher
    feeds_up: Callable[[], Mapping[str, bool]]

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        clients = self.clients
        yield _family("connections", "Open client connections", [], [([], len(clients.open))])
        yield _family("queued", "Requests waiting for room", [], [([], self.dispatcher.queued)])
        yield _family("buffered_bytes", "Request bytes held", [], [([], clients.buffered_bytes)])
        refusals: Rows = (([code], count) for code, count in clients.refusals.items())
        yield _family("refusals_total", "Errors written by the router", ["reason"], refusals)
        feeds: Rows = (([name], up) for name, up in self.feeds_up().items())
        yield _family("feed_up", "1 while a ledger or guard is fresh", ["url"], feeds)
        yield from _backend_families(list(self.dispatcher.fleet.backends.values()))


def _backend_families(backends: list[Backend]) -> Iterator[Metric]:
    def each(name: str, about: str, value: Callable[[Backend], float | None]) -> Metric:
        return _family(name, about, ["backend"], (([b.name], value(b)) for b in backends))

    yield each("backend_up", "1 while it is in rotation", lambda b: b.healthy)
    yield each("outstanding", "Requests that it is running", lambda b: b.placed.outstanding)
    yield each("limit", "Most requests at once, if limited", lambda b: b.limit)
    yield each(
        "headroom_celsius",
        "Distance to throttling, if known",
        lambda b: b.placed.headroom_k,
    )
    yield each("speed", "What a clock cap is estimated to leave of it", lambda b: b.placed.speed)
    yield each("holding", "1 while its gate holds a prompt", lambda b: b.meters.holding)
    yield each("heat_wait_seconds_total", "Waits of its gate", lambda b: b.meters.heat_wait_s)
    yield each("shadow_choices_total", "Shadow mode's choices", lambda b: b.meters.shadow_choices)
    yield each(
        "shadow_agreements_total",
        "Shadow mode's choices that load alone made too",
        lambda b: b.meters.shadow_agreements,
    )
    sent: Rows = (([b.name, k], n) for b in backends for k, n in b.meters.decisions.items())
    yield _family("requests_total", "Requests sent", ["backend", "reason"], sent)
    ended: Rows = (([b.name, k], n) for b in backends for k, n in b.meters.outcomes.items())
    yield _family("outcomes_total", "How requests ended", ["backend", "outcome"], ended)
    timed = [
        ([backend.name, model, "streamed" if streamed else "whole"], times)
        for backend in backends
        for (model, streamed), times in backend.meters.token_times.items()
    ]
    labels = ["backend", "model", "reply"]
    yield _family("tokens_total", "Tokens timed", labels, ((k, t.tokens) for k, t in timed))
    yield _family("token_seconds_total", "Their time", labels, ((k, t.seconds) for k, t in timed))


def _family(name: str, about: str, labels: list[str], rows: Rows) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(PREFIX + name, about, labels=labels)
    for values, number in rows:
        if number is not None and math.isfinite(number):
            family.add_metric(values, float(number))
    return family
