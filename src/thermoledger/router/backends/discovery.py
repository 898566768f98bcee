"""A router that finds backends, their GPUs and their guards in Kubernetes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from thermoledger.control.cluster.settings import BackendService, KubernetesSettings, Service
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.net import http
from thermoledger.net.kubernetes import Endpoint, KubernetesApi
from thermoledger.router.app import Router
from thermoledger.router.settings import BackendSettings, RouteSettings, parse_endpoint
from thermoledger.sources.exporters.identity import Identifier, parse_labels
from thermoledger.sources.exporters.metrics import rules_for
from thermoledger.sources.remote import Remote
from thermoledger.sources.settings import SourcesSettings

log = logging.getLogger(__name__)

FIRST_LOOK_S = 5.0
# An exporter names a new pod only at its next collection, so a guess is checked again.
GUESS_INTERVALS = 12
EXACT_INTERVALS = 120

S = TypeVar("S", bound=Service)


class _Gpus(NamedTuple):
    ids: tuple[str, ...]
    valid_until_s: float


class DiscoveringRouter(Router):
    """Finds are added to the settings' own. While the API is away, the last ones are kept."""

    def __init__(self, settings: RouteSettings, placement: PlacementSettings, file: SettingsFile):
        super().__init__(settings, placement)
        self._own, self._placement = settings, placement
        self._kubernetes = kubernetes = file.section("kubernetes", KubernetesSettings)
        self._logins = file.section("sources", SourcesSettings)
        self._api = KubernetesApi(kubernetes.url, kubernetes.token_file, kubernetes.ca_file)
        self._endpoints: dict[Service, list[Endpoint]] = {}
        self._gpus: dict[Endpoint, _Gpus] = {}
        self._problems: dict[object, str] = {}
        self._followers: list[asyncio.Task[None]] = []
        self._listed = asyncio.Event()

    async def start(self) -> None:
        self._followers = [
            asyncio.create_task(self._repeat(step)) for step in (self._list, self._find_gpus)
        ]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._listed.wait(), FIRST_LOOK_S)
        await super().start()

    async def stop(self, hurry: asyncio.Event | None = None) -> None:
        for follower in self._followers:
            follower.cancel()
        await super().stop(hurry)

    def configure(self, settings: RouteSettings, placement: PlacementSettings) -> None:
        super().configure(self._with_finds(settings), placement)
        self._own, self._placement = settings, placement

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
                self._apply()
            except Exception as error:  # requests must keep flowing, and discovery must go on
                self._complain(step, error)
            await asyncio.sleep(self._kubernetes.discovery_interval_s)

    async def _list(self) -> None:
        kubernetes = self._kubernetes
        for service in (*kubernetes.backends, *kubernetes.guards, *kubernetes.exporters):
            try:
                self._endpoints[service] = await asyncio.to_thread(
                    self._api.endpoints, service.namespace, service.name, service.port
                )
                self._problems.pop(service, None)
            except ThermoledgerError as error:
                self._complain(service, error)
        self._listed.set()

    async def _find_gpus(self) -> None:
        """Apart from the listing, so that a hung exporter keeps no backend out of rotation."""
        await self._listed.wait()
        backends = self._found(self._kubernetes.backends)
        self._gpus = {each: self._gpus[each] for _, each in backends if each in self._gpus}
        exporters = {e.node: _url(s, e) for s, e in self._found(self._kubernetes.exporters)}
        for service, backend in backends:
            known = self._gpus.get(backend, _Gpus((), 0.0))
            exporter = backend.node and exporters.get(backend.node)
            if exporter and time.monotonic() >= known.valid_until_s:
                ids, is_exact = await asyncio.to_thread(self._ask, exporter, service, backend)
                intervals = EXACT_INTERVALS if is_exact else GUESS_INTERVALS
                valid_s = intervals * self._kubernetes.discovery_interval_s
                self._gpus[backend] = _Gpus(ids or known.ids, time.monotonic() + valid_s)

    def _ask(self, url: str, service: Service, backend: Endpoint) -> tuple[tuple[str, ...], bool]:
        try:
            remote = Remote(f"{url}/metrics", self._logins)
            content = http.request(remote.url, access=remote.access())
        except ThermoledgerError as error:
            self._complain(backend.node, error)
            return (), False
        return gpus_of_pod(content.decode(errors="replace"), service.namespace, backend)

    def _found(self, services: Sequence[S]) -> list[tuple[S, Endpoint]]:
        return [
            (service, each) for service in services for each in self._endpoints.get(service, ())
        ]

    def _with_finds(self, own: RouteSettings) -> RouteSettings:
        found = self._found(self._kubernetes.backends)
        backends = {_url(service, each): self._backend(service, each) for service, each in found}
        backends |= {parse_endpoint(backend.url).name: backend for backend in own.backends}
        nodes = {each.node for _, each in found}
        guards = [_url(s, e) for s, e in self._found(self._kubernetes.guards) if e.node in nodes]
        return replace(own, backends=tuple(backends.values()), guards=(*own.guards, *guards))

    def _backend(self, service: BackendService, endpoint: Endpoint) -> BackendSettings:
        return BackendSettings(
            url=_url(service, endpoint),
            devices=self._gpus[endpoint].ids if endpoint in self._gpus else (),
            max_requests=service.max_requests,
            api_key_env=service.api_key_env,
            ca_file=service.ca_file,
        )

    def _apply(self) -> None:
        if self._with_finds(self._own) != self.settings:
            self.configure(self._own, self._placement)
            log.info("Discovery: %d backend(s)", len(self.settings.backends))

    def _complain(self, topic: object, error: Exception) -> None:
        if self._problems.get(topic) != str(error):
            log.warning("Discovery keeps what it has: %s", error)
        self._problems[topic] = str(error)


def discovers(file: SettingsFile) -> bool:
    return file.has("kubernetes") and bool(file.section("kubernetes", KubernetesSettings).backends)


def gpus_of_pod(scrape: str, namespace: str, backend: Endpoint) -> tuple[tuple[str, ...], bool]:
    """Those that the node's exporter labels with the pod, and True; else all of the node's."""
    identifier = Identifier(forced_host=backend.node)
    own, every = set(), set()
    for line in scrape.splitlines():
        metric, _, rest = line.partition("{")
        try:
            labels = parse_labels(rest.rpartition("}")[0]) if rules_for(metric[:128]) else {}
        except ValueError:
            continue
        if gpu := identifier.gpu(labels):
            every.add(gpu.id)
            if (labels.get("namespace"), labels.get("pod")) == (namespace, backend.pod):
                own.add(gpu.id)
    return tuple(sorted(own or every)), bool(own)


def _url(service: Service, endpoint: Endpoint) -> str:
    return f"{service.scheme}://{endpoint.address}"
