"""The parts of the server. Each has `install(app, context)`, which adds its routes and jobs."""

from thermoledger.server.actions import alerting, marking, notifying
from thermoledger.server.collection import discovery
from thermoledger.server.dashboard import routes as dashboard
from thermoledger.server.routes import (
    devices,
    diagnosis,
    events,
    health,
    incidents,
    metrics,
    placement,
)
from thermoledger.server.state import checks, peers, upkeep, workloads

FEATURES = (
    upkeep.install,
    peers.install,
    checks.install,
    health.install,
    devices.install,
    events.install,
    placement.install,
    diagnosis.install,
    incidents.install,
    workloads.install,
    discovery.install,
    alerting.install,
    notifying.install,
    marking.install,
    metrics.install,
    dashboard.install,
)
