"""The jobs that steer Dynamo, SMG and vllm-router, and that undo what no setting covers."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Container, Iterator, Sequence

from thermoledger.actuators.gateways.routers import worker_key
from thermoledger.control.cluster.gateway_settings import (
    GatewaySettings,
    GatewaysSettings,
    SmgSettings,
)
from thermoledger.control.cluster.marks import PAUSED
from thermoledger.control.cluster.settings import KubernetesSettings, Service
from thermoledger.ledger.records import cluster_log
from thermoledger.ledger.records.gateway_holds import load_holds
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.workloads import pod_name
from thermoledger.net.kubernetes import KubernetesApi
from thermoledger.server.actions.gateway_reconciler import GatewayReconciler, scope_of, undo_holds
from thermoledger.server.context import Context
from thermoledger.server.metric_text import gauge
from thermoledger.server.state.backend_board import BackendBoard
from thermoledger.sources.remote import Remote
from thermoledger.sources.settings import SourcesSettings
from thermoledger.store.database import StoreError

log = logging.getLogger(__name__)

LEFTOVERS_PERIOD_S = 5.0
# Within the 30 s that Kubernetes gives a pod, and longer than SMG drains a worker.
LAST_UNDO_S = 15.0


class Steering:
    """One gateway's workers, their GPUs, and its reconciler."""

    def __init__(self, context: Context, board: BackendBoard, settings: GatewaySettings) -> None:
        logins = context.settings.section("sources", SourcesSettings)
        for url in [settings.gateway_url] if settings.gateway_url else settings.workers:
            Remote(url, logins)  # a bad URL or a missing secret is refused at once
        if isinstance(settings, SmgSettings) and settings.api_key_env:
            worker_key(settings.api_key_env)
        self.settings = settings
        self.name = f"{settings.kind} {settings.gateway_url}".strip()
        self.counts: dict[str, int] = {}
        self._lock = threading.Lock()
        self._context = context
        self._board = board
        self._reconciler = GatewayReconciler(settings, logins, context.ledger.database, self._leads)
        self._found: dict[Service, dict[str, Sequence[str]]] = {}
        self._warned: set[str] = set()
        self._has_stopped = False

    def discover(self, api: KubernetesApi) -> None:
        """While the API is away, the workers that were found are kept."""
        for service in self.settings.services:
            self._found[service] = {
                f"{service.scheme}://{each.address}": [
                    pod_name(service.namespace, each.pod or ""),
                    each.node or "",
                ]
                for each in api.endpoints(service.namespace, service.name, service.port)
            }

    def reconcile(self) -> None:
        with self._lock:
            if self._leads() and self._context.fleet.ready.is_set():
                self._round()
            else:
                self.counts = {}

    def stop(self) -> None:
        """Returns once the round under way has ended."""
        self._has_stopped = True
        with self._lock:
            self.counts = {}

    def _leads(self) -> bool:
        return self._context.fleet.is_leader and not self._has_stopped

    def _round(self) -> None:
        names = {url: own for found in list(self._found.values()) for url, own in found.items()}
        names |= self.settings.workers
        heats = {url: self._board.heat_of(own) for url, own in names.items()}
        paused, reconciler = cluster_log.paused(self._context.ledger.database), self._reconciler
        excused = heats if cluster_log.EVERYWHERE in paused else paused
        try:
            reconciler.reconcile(heats, dict.fromkeys(excused, PAUSED))
        finally:
            state = "would_mark" if self.settings.dry_run else "marked"
            self.counts = {state: len(reconciler.holds), "held_back": len(reconciler.withheld)}
        doubts = {f"it does not list the worker {url}" for url in reconciler.unseen}
        unknown = {url for url, heat in heats.items() if not heat.device_ids}
        for url in unknown - self._warned:
            hint = self._board.hint(names[url][-1])
            log.warning("%s: the ledger knows no GPU of %s yet; %s", self.name, url, hint)
        for doubt in doubts - self._warned:
            log.warning("%s: %s", self.name, doubt)
        self._warned = doubts | unknown
        # A pod that has gone is no fault of its gateway's.
        if problems := sorted(each for each in reconciler.problems().items() if each[0] in names):
            raise ThermoledgerError(": ".join(problems[0]))


class Undoing:
    """Lifts the marks that no reconciler will: leftovers of other settings, and all at the end."""

    def __init__(self, context: Context, every: Sequence[Steering]) -> None:
        self.armed = {scope_of(each.settings) for each in every if not each.settings.dry_run}
        self._context = context
        self._every = every
        self._logins = context.settings.section("sources", SourcesSettings)

    def undo_leftovers(self) -> None:
        why = "The settings no longer let thermoledger act on its gateway."
        for url, problem in self._undo(self.armed, why, 0.0).items():
            if problem:
                raise ThermoledgerError(f"{url}: {problem}")

    @contextlib.asynccontextmanager
    async def at_the_end(self) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(self._undo_all)

    def _undo_all(self) -> None:
        for each in self._every:
            each.stop()
        try:
            left = ", ".join(self._undo((), "The server is stopping.", LAST_UNDO_S))
        except StoreError as error:
            left = str(error)
        if left:
            log.error("Some workers keep their marks until the next start: %s", left)

    def _undo(self, but: Container[object], why: str, wait_s: float) -> dict[str, str | None]:
        database = self._context.ledger.database
        holds = load_holds(database) if self._context.fleet.is_leader else []
        holds = [hold for hold in holds if scope_of(hold) not in but]
        return undo_holds(database, self._logins, holds, why, wait_s)


def install(context: Context, board: BackendBoard) -> None:
    file, jobs = context.settings, context.jobs
    every = [Steering(context, board, s) for s in file.section("gateways", GatewaysSettings).every]
    for each in every:
        period_s = each.settings.interval_s
        jobs.every(period_s, each.name, each.reconcile, first_after_s=period_s)
        if each.settings.services:
            _discover(context, each)
    undoing = Undoing(context, every)
    if file.has("gateways") or _has_holds(context):
        jobs.every(LEFTOVERS_PERIOD_S, "gateway undo", undoing.undo_leftovers)
    if undoing.armed:
        context.services.append(undoing.at_the_end())

    def metrics() -> Iterator[str]:
        yield gauge(
            "gateway_workers",
            "Workers that are marked, would be but for the dry run, or are held back",
            ("gateway", "state"),
            [([each.name, state], n) for each in every for state, n in each.counts.items()],
        )

    context.metrics.append(metrics)


def _has_holds(context: Context) -> bool:
    try:
        return bool(load_holds(context.ledger.database))
    except StoreError:
        return True  # it may have


def _discover(context: Context, steering: Steering) -> None:
    if not context.settings.has("kubernetes"):
        raise ThermoledgerError("[gateways]: `services` needs a [kubernetes] section")
    own = context.settings.section("kubernetes", KubernetesSettings)
    api = KubernetesApi(own.url, own.token_file, own.ca_file)
    name = f"discovery for {steering.name}"
    context.jobs.every(own.discovery_interval_s, name, lambda: steering.discover(api))
