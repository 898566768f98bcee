"""From settings, or from the journal alone, to a gateway."""

from thermoledger.actuators.gateways.base import Client, Gateway
from thermoledger.actuators.gateways.dynamo import Dynamo
from thermoledger.actuators.gateways.routers import Smg, VllmRouter
from thermoledger.control.cluster.gateway_settings import (
    DynamoSettings,
    GatewaySettings,
    SmgSettings,
    VllmRouterSettings,
)
from thermoledger.control.cluster.workers import GatewayKind, Hold

KINDS: dict[GatewayKind, type[Gateway]] = {"dynamo": Dynamo, "smg": Smg, "vllm_router": VllmRouter}


def open_gateway(settings: GatewaySettings, client: Client) -> Gateway:
    if isinstance(settings, DynamoSettings):
        return Dynamo(settings.keep_taints, client)
    return (Smg if isinstance(settings, SmgSettings) else VllmRouter)(settings.gateway_url, client)


def settings_to_undo(hold: Hold) -> GatewaySettings:
    """They name no worker, so every mark in that gateway is lifted."""
    if hold.kind == "dynamo":
        return DynamoSettings(dry_run=False)
    shape = SmgSettings if hold.kind == "smg" else VllmRouterSettings
    return shape(url=hold.gateway_url, dry_run=False)
