"""Which of LiteLLM's deployments a request is offered. This part does not import LiteLLM."""

import logging
import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

from thermoledger.control.cluster.balancer_weights import (
    FULL_PERCENT,
    LEAST_PERCENT,
    Weight,
    lowered_weights,
    weight_events,
)
from thermoledger.gateways.ledger_feed import LedgerFeed
from thermoledger.model.backend_heat import BackendHeat
from thermoledger.net.reporter import Reporter
from thermoledger.net.urls import redact

log = logging.getLogger(__name__)

Deployment = Mapping[str, Any]

# LiteLLM goes on to narrow by these, so only a deployment with the same can stand in for another.
_ROUTING_PARAMS = ("tags", "tag_regex", "order", "region_name")
_ROUTING_INFO = ("max_input_tokens", "team_id", "supports_", "supported_")


class DeploymentFilter:
    def __init__(
        self,
        ledger_url: str,
        backends: Mapping[str, str | Sequence[str]],
        max_share: float,
        dry_run: bool,
    ) -> None:
        names = {_plain(k): [v] if isinstance(v, str) else list(v) for k, v in backends.items()}
        for backend, own in names.items():
            if not (own and all(isinstance(name, str) and name for name in own)):
                raise ValueError(f"backends[{backend!r}] must name its GPUs, as text")
        if not 0 <= max_share <= 1:
            raise ValueError("max_share must be from 0 to 1")
        self.identity = f"{redact(ledger_url)} {' '.join(sorted(names))}"
        self._max_share, self._dry_run = max_share, dry_run
        self._feed = LedgerFeed(ledger_url, names)
        self._reporter = Reporter(ledger_url)
        # By each pool that requests have met, where any weight is lowered.
        self._weights: dict[frozenset[str], dict[str, Weight]] = {}
        self._has_failed = False
        self._feed.start()

    def offered(self, deployments: list[Deployment]) -> list[Deployment]:
        """It never waits or raises, and never leaves out all of a kind."""
        if not isinstance(deployments, list):  # a request that names its deployment
            return deployments
        try:
            self._feed.start()
            return self._narrowed(deployments)
        except Exception:  # LiteLLM would fail the request
            if not self._has_failed:
                log.exception("The heat filter failed, so routing goes on without it")
            self._has_failed = True
            return deployments

    def close(self) -> None:
        self._feed.close()
        self._reporter.close()

    def _narrowed(self, deployments: list[Deployment]) -> list[Deployment]:
        places = [
            (_kind(d), _plain(d["litellm_params"].get("api_base") or "")) for d in deployments
        ]
        pools: dict[str, set[str]] = {}
        for kind, backend in places:
            pools.setdefault(kind, set()).add(backend)
        left_out = set()
        for kind, pool in pools.items():
            heats = {backend: self._feed.heat_of(backend) for backend in pool}
            weights = self._weigh(heats)
            unlucky = [n for n, w in weights.items() if random.random() >= _chance(w, heats[n])]
            left_out |= {(kind, name) for name in unlucky[: len(pool) - 1]}
        if self._dry_run or not left_out:
            return deployments
        return [d for d, place in zip(deployments, places, strict=True) if place not in left_out]

    def _weigh(self, heats: Mapping[str, BackendHeat]) -> dict[str, Weight]:
        pool, told = frozenset(heats), self._lowered()
        before = self._weights.pop(pool, {})
        after = lowered_weights(heats, before.keys(), self._max_share)
        # A pool that no request meets again must not keep a backend on record as lowered.
        for weights in self._weights.values():
            for backend in before.keys() - after.keys():
                weights.pop(backend, None)
        if after:
            self._weights[pool] = after
        lowered = self._lowered()
        for event in weight_events("LiteLLM", told, lowered, heats, self._dry_run, time.time()):
            log.warning("%s", event.reason)
            self._reporter.send(event)
        return after

    def _lowered(self) -> dict[str, Weight]:
        return {name: w for weights in self._weights.values() for name, w in weights.items()}


def _kind(deployment: Deployment) -> str:
    params, info = deployment["litellm_params"], deployment.get("model_info") or {}
    limits = {k: v for k, v in info.items() if k.startswith(_ROUTING_INFO) and v is not None}
    own = [params.get(key) or None for key in _ROUTING_PARAMS]
    return repr((own, params.get("weight") == 0, sorted(limits.items())))


def _chance(weight: Weight, heat: BackendHeat) -> float:
    """Of being offered. It can be none, since a weight lapses with the ledger's answer."""
    is_drained = heat.at_limit or weight.percent <= LEAST_PERCENT
    return 0.0 if is_drained else weight.percent / FULL_PERCENT


def _plain(api_base: str) -> str:
    """The same for a URL with or without its login, `/v1` or last slash."""
    return redact(api_base).rstrip("/").removesuffix("/v1")
