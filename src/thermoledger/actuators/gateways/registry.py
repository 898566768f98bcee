"""From settings, or from the journal alone, to a gateway."""

from thermoledger.actuators.gateways.base import Gateway
from thermoledger.actuators.gateways.dynamo import Dynamo
from thermoledger.actuators.gateways.routers import Smg, VllmRouter
from thermoledger.control.cluster.gateway_settings import (
    DynamoSettings,
    GatewaySettings,
    SmgSettings,
    VllmRouterSettings,
)
from thermoledger.control.cluster.workers import Hold
from thermoledger.sources.settings import SourcesSettings


def open_gateway(settings: GatewaySettings, logins: SourcesSettings) -> Gateway:
    if isinstance(settings, DynamoSettings):
        return Dynamo(settings.keep_taints, logins)
    return (Smg if isinstance(settings, SmgSettings) else VllmRouter)(settings.gateway_url, logins)


def settings_to_undo(hold: Hold) -> GatewaySettings:
    """They name no worker, so every mark in that gateway is lifted."""
    if hold.kind == "dynamo":
        return DynamoSettings(dry_run=False)
    shape = SmgSettings if hold.kind == "smg" else VllmRouterSettings
    return shape(url=hold.gateway_url, dry_run=False)
