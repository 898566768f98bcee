"""The router as a whole: its listener, its background work, reload and shutdown."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from thermoledger.control.placement.lost import LostHot
from thermoledger.control.placement.placer import PlacementSettings, Placer
from thermoledger.model.events import Event
from thermoledger.net.fetch import Fetcher
from thermoledger.net.listen import Address, is_loopback, listen_error, parse_listen, write_token
from thermoledger.net.reporter import Reporter
from thermoledger.router.backends.backend import Backend
from thermoledger.router.backends.pool import Fleet
from thermoledger.router.backends.probes import Prober
from thermoledger.router.feeds import GuardFeed, LedgerFeed, feed_names, guard_states, merged_heat
from thermoledger.router.gating.feeders import Feeders
from thermoledger.router.proxy.client import Client, Clients
from thermoledger.router.proxy.dispatch import Dispatcher
from thermoledger.router.proxy.routes import Routes
from thermoledger.router.settings import BackendSettings, RouteSettings
from thermoledger.router.telemetry.metrics import RouterMetrics
from thermoledger.router.telemetry.reports import TRAFFIC_REPORTS_PER_LATENCY_REPORT, Reports

CLIENT_TOKEN_VARIABLE = "THERMOLEDGER_ROUTE_TOKEN"
TICK_S = 0.5
FIRST_LOOK_S = 2.0
BACKLOG = 4096

log = logging.getLogger(__name__)


class Router:
    """Make it, and call every method, on one running event loop."""

    def __init__(self, settings: RouteSettings, placement: PlacementSettings | None = None) -> None:
        client_token = os.environ.get(CLIENT_TOKEN_VARIABLE, "").strip() or None
        self.address = parse_listen(settings.listen, has_token=bool(client_token or write_token()))
        if not is_loopback(self.address.host):
            client_token = client_token or write_token()
        self.settings = settings
        self.fleet = Fleet(Placer(placement), self._report)
        self.fleet.replace(settings.backends)
        self._dispatcher = Dispatcher(self.fleet, settings)
        self._feeders = Feeders(lambda: self._guards.values(), self._report)
        routes = Routes(self._dispatcher, self._feeders, client_token)
        self._clients = Clients(settings, self.fleet.outbox, routes.admit, routes.handle)
        routes.metrics = RouterMetrics(self._clients, self._dispatcher, self._feeds_up)
        self._lost_hot = LostHot()
        self._reports = Reports(time.time())
        self._reports_sent = 0
        self._reporter: Reporter | None = None
        self._ledger: LedgerFeed | None = None
        self._ledger_url: str | None = None
        self._guards: dict[str, GuardFeed] = {}
        self._probers: dict[Backend, Prober] = {}
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._server: asyncio.Server | None = None
        self._ticked_s = time.monotonic()

    async def start(self) -> None:
        """Returns once requests are served. With port 0, `address` then has the real port."""
        host, loop = self.address.host, asyncio.get_running_loop()
        try:
            self._server = await loop.create_server(
                partial(Client, self._clients),
                host,
                self.address.port,
                backlog=BACKLOG,
                start_serving=False,
            )
        except OSError as error:
            raise listen_error(self.address, error) from None
        self.address = Address(host, self._server.sockets[0].getsockname()[1])
        self._fetcher = Fetcher(idle_s=4.0)
        self._align_tasks()
        # The first request should already find the models and any critical guard.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FIRST_LOOK_S):
                await asyncio.gather(
                    *(prober.tried_once.wait() for prober in self._probers.values()),
                    *(self._poll_guard(guard) for guard in self._guards.values()),
                    self._poll_ledger(),
                )
        self._apply_feeds()
        await self._server.start_serving()

    def set_backends(self, backends: Sequence[BackendSettings]) -> None:
        """Replace the set of backends. Running requests finish; on an error nothing changes."""
        self.fleet.replace(backends)
        self._align_tasks()
        self._apply_feeds()

    def configure(self, settings: RouteSettings, placement: PlacementSettings) -> None:
        """Take new settings, except `listen`. On an error nothing changes."""
        self.fleet.replace(settings.backends)
        if settings.listen != self.settings.listen:
            log.warning("A new `listen` needs a restart; still on %s", self.address)
        self.settings = self._dispatcher.settings = self._clients.settings = settings
        self.fleet.placer.configure(placement)
        self._align_tasks()
        self._apply_feeds()

    async def stop(self, hurry: asyncio.Event | None = None) -> None:
        """Accept nothing new, and let requests finish until the time-out or `hurry`."""
        if self._server is None:
            return
        self._server.close()
        self._clients.close_when_idle()
        deadline_s = time.monotonic() + self.settings.shutdown_timeout_s
        while self._clients.open and time.monotonic() < deadline_s:
            if hurry and hurry.is_set():
                break
            await asyncio.sleep(0.05)
        for client in list(self._clients.open):
            client.transport.abort()
        self._server = None
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        self._fetcher.close()
        for backend in self.fleet.backends.values():
            backend.pool.close()
        self._send_reports(with_latency=True)
        if self._reporter:
            await asyncio.to_thread(self._reporter.close)

    def _align_tasks(self) -> None:
        """Keep one task for each backend, guard and ledger that is now configured."""
        if self._server is None:
            return
        self._align_feeds()
        self._probers = {
            backend: self._probers.get(backend) or Prober(self.fleet, backend, self._fetcher)
            for backend in self.fleet.backends.values()
        }
        work: dict[object, tuple[Callable[[], Awaitable[None]], Callable[[], float]]] = {
            "tick": (self._tick, lambda: TICK_S),
            "ledger": (self._poll_ledger, lambda: self.settings.poll_s),
            "heat": (self._refresh_heat, lambda: self.settings.poll_s),
            "reports": (self._report_periodically, lambda: self.settings.report_interval_s),
        }
        for guard in self._guards.values():
            work[guard] = (partial(self._poll_guard, guard), lambda: self.settings.poll_s)
        for prober in self._probers.values():
            work[prober] = (partial(self._probe, prober), lambda: self.settings.health_interval_s)
        for gone in self._tasks.keys() - work.keys():
            self._tasks.pop(gone).cancel()
        for new in work.keys() - self._tasks.keys():
            self._tasks[new] = asyncio.create_task(_repeat(*work[new]))

    def _align_feeds(self) -> None:
        self._guards = {
            url: self._guards.get(url) or GuardFeed(url) for url in self.settings.guards
        }
        if (url := self.settings.ledger) != self._ledger_url:
            if self._reporter:
                self._reporter.close(timeout_s=0)
            self._ledger_url = url
            self._ledger = LedgerFeed(url) if url else None
            self._reporter = Reporter(self._ledger.name) if self._ledger else None

    async def _probe(self, prober: Prober) -> None:
        await prober.check(self.settings)

    async def _poll_ledger(self) -> None:
        if self._ledger:
            await self._ledger.poll(self._fetcher, self.fleet.device_names, self.settings.poll_s)

    async def _poll_guard(self, guard: GuardFeed) -> None:
        before = guard.states
        await guard.poll(self._fetcher, self.settings.poll_s)
        if guard.states != before:
            self.fleet.resolve(feed_names(self._ledger, self._guards.values()))
            self._apply_feeds()

    async def _refresh_heat(self) -> None:
        self._apply_feeds()

    def _apply_feeds(self) -> None:
        now_s, guards = time.monotonic(), self._guards.values()
        names = feed_names(self._ledger, guards)
        self.fleet.resolve(names)
        heat = merged_heat(self.fleet.device_ids, self._ledger, guards, now_s)
        states = guard_states(guards, now_s)
        ledger_up = bool(self._ledger and self._ledger.is_fresh(now_s))
        heat = self._lost_hot.rest(heat, states, ledger_up=ledger_up)
        self.fleet.placer.observe(heat, now_s)
        self.fleet.note_lost_hot(self._lost_hot.ids)
        self._feeders.align(self.fleet.backends.values(), self.settings)
        self.fleet.obey_guards(states)
        if (feeds_up := self._feeds_up()) and all(feeds_up.values()):
            ranked = self._ledger.devices if self._ledger else {}
            self.fleet.warn_of_unwatched(
                {each.id for each in heat if each.age_s is not None},
                lambda name: ranked[name].reason if name in ranked else names.hint(name),
            )

    def _feeds_up(self) -> dict[str, bool]:
        feeds = filter(None, (self._ledger, *self._guards.values()))
        return {feed.name: feed.is_fresh(time.monotonic()) for feed in feeds}

    async def _tick(self) -> None:
        """One sweep serves every time-out, so that a request sets no timer."""
        now_s = time.monotonic()
        elapsed_s, self._ticked_s = now_s - self._ticked_s, now_s
        self._clients.expire(now_s)
        self._dispatcher.expire(now_s)
        for backend in list(self.fleet.backends.values()):
            backend.pool.expire(now_s)
            backend.guard.age_peak(backend.placed.outstanding, now_s)
            busy = backend.placed.outstanding > 0
            backend.health.watch(elapsed_s, self.settings.stall_s, busy=busy)
            backend.health.record.watch(now_s)
            self.fleet.review_health(backend)

    async def _report_periodically(self) -> None:
        # Round 0 is at start, with nothing to tell. From round 1, an operator sees that it works.
        self._send_reports(
            with_latency=self._reports_sent % TRAFFIC_REPORTS_PER_LATENCY_REPORT == 1
        )
        self._reports_sent += 1

    def _send_reports(self, *, with_latency: bool) -> None:
        backends, now_s = self.fleet.backends.values(), time.time()
        for event in self._reports.traffic(backends, now_s):
            if "shadow_share" in event.numbers:
                log.info("shadow: %s", event.reason)
            self._report(event)
        for event in self._reports.latency(backends, now_s) if with_latency else ():
            self._report(event)

    def _report(self, event: Event) -> None:
        if self._reporter:
            self._reporter.send(event)


async def _repeat(step: Callable[[], Awaitable[None]], pause_s: Callable[[], float]) -> None:
    while True:
        try:
            await step()
        except Exception:
            # Requests must keep flowing, whatever goes wrong beside them.
            log.exception("A background step failed")
        await asyncio.sleep(pause_s())
