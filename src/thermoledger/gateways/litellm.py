"""A LiteLLM callback that offers hot deployments to its router less often.

    heat_filter = HeatFilter("http://127.0.0.1:9470", {"http://node-1:8000/v1": ["node-1"]})

Name that object in the proxy's `litellm_settings.callbacks`, or add it to `litellm.callbacks`.
The router's own strategy then picks among the deployments that are left.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from thermoledger.gateways.deployments import DeploymentFilter

__all__ = ["HeatFilter"]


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
        self._filter = DeploymentFilter(ledger_url, backends, max_share, dry_run)
        # LiteLLM takes two callbacks of a class for one, unless a public attribute differs.
        self.identity = self._filter.identity

    async def async_filter_deployments(
        self,
        model: str,
        healthy_deployments: list[Any],
        messages: Any = None,
        request_kwargs: Any = None,
        parent_otel_span: Any = None,
    ) -> list[Any]:
        # A follow-up in the Responses API can only go to the engine that holds its past.
        if (request_kwargs or {}).get("previous_response_id"):
            return healthy_deployments
        return self._filter.offered(healthy_deployments)

    def close(self) -> None:
        """Stop asking the ledger."""
        self._filter.close()
