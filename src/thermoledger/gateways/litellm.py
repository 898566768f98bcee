"""A LiteLLM callback that offers hot deployments to its router less often.

    heat_filter = HeatFilter("http://127.0.0.1:9470", {"http://node-1:8000/v1": ["node-1"]})

Name that object in the proxy's `litellm_settings.callbacks`, or add it to `litellm.callbacks`.
The router's own strategy then picks among the deployments that are left.
"""

import logging
import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from thermoledger.control.cluster.balancer_weights import (
    FULL_PERCENT,
    LEAST_PERCENT,
    Weight,
    lowered_weights,
    weight_events,
)
from thermoledger.gateways.ledger_feed import LedgerFeed
from thermoledger.net.reporter import Reporter
from thermoledger.net.urls import redact

__all__ = ["HeatFilter"]

log = logging.getLogger(__name__)

# Callers choose the model's name, so a wildcard route has no end of them.
_MAX_MODELS = 1000


class HeatFilter(CustomLogger):  # type: ignore[misc]
    """`backends` maps each `api_base` to its GPUs: ids, `HOST/gpuN`, hosts or `pod:NS/NAME`.

    At most `max_share` of a request's backends are left out, and never all. A `dry_run` only
    logs. While the ledger is away, every deployment is offered.
    """

    def __init__(
        self,
        ledger_url: str,
        backends: Mapping[str, str | Sequence[str]],
        *,
        max_share: float = 0.5,
        dry_run: bool = False,
    ) -> None:
        super().__init__()
        names = {_plain(k): [v] if isinstance(v, str) else list(v) for k, v in backends.items()}
        for backend, own in names.items():
            if not (own and all(isinstance(name, str) and name for name in own)):
                raise ValueError(f"backends[{backend!r}] must name its GPUs, as text")
        if not 0 <= max_share <= 1:
            raise ValueError("max_share must be from 0 to 1")
        # LiteLLM takes two callbacks of a class for one, unless a public attribute differs.
        self.identity = f"{redact(ledger_url)} {' '.join(sorted(names))}"
        self._max_share, self._dry_run = max_share, dry_run
        self._feed = LedgerFeed(ledger_url, names)
        self._reporter = Reporter(ledger_url)
        self._weights: dict[str, dict[str, Weight]] = {}  # by model, where any is lowered
        self._has_failed = False
        self._feed.start()

    async def async_filter_deployments(
        self,
        model: str,
        healthy_deployments: list[Any],
        messages: Any = None,
        request_kwargs: Any = None,
        parent_otel_span: Any = None,
    ) -> list[Any]:
        try:
            return self._narrowed(model, healthy_deployments) or healthy_deployments
        except Exception:  # LiteLLM would fail the request
            if not self._has_failed:
                log.exception("The heat filter failed, so routing goes on without it")
            self._has_failed = True
            return healthy_deployments

    def close(self) -> None:
        """Stop asking the ledger."""
        self._feed.close()
        self._reporter.close()

    def _narrowed(self, model: str, deployments: list[Any]) -> list[Any]:
        if not isinstance(deployments, list) or len(deployments) < 2:
            return deployments
        self._feed.start()
        backends = [_plain(each["litellm_params"].get("api_base") or "") for each in deployments]
        weights = self._weigh(model, backends)
        if self._dry_run or not weights:
            return deployments
        left_out = {name for name, weight in weights.items() if random.random() >= _chance(weight)}
        return [d for d, name in zip(deployments, backends, strict=True) if name not in left_out]

    def _weigh(self, model: str, backends: Sequence[str]) -> dict[str, Weight]:
        heats = {backend: self._feed.heat_of(backend) for backend in backends}
        before = self._weights.get(model, {})
        after = lowered_weights(heats, before.keys(), self._max_share)
        if model in self._weights or len(self._weights) < _MAX_MODELS:
            # One that this request may not use has not been restored by that.
            kept = {name: weight for name, weight in before.items() if name not in heats} | after
            self._weights[model] = kept
            for event in weight_events("LiteLLM", before, kept, heats, self._dry_run, time.time()):
                log.warning("%s", event.reason)
                self._reporter.send(event)
        return after


def _chance(weight: Weight) -> float:
    """Of being offered. The next poll can restore it, so a weight at its least counts as none."""
    return weight.percent / FULL_PERCENT if weight.percent > LEAST_PERCENT else 0.0


def _plain(api_base: str) -> str:
    """The same for a URL with or without its login, `/v1` or last slash."""
    return redact(api_base).rstrip("/").removesuffix("/v1")
