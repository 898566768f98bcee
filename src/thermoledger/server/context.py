"""What the server's features share."""

from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.model.settings import SettingsFile
from thermoledger.server.collection.sampling import Sampler
from thermoledger.server.jobs import Jobs
from thermoledger.server.settings import ServeSettings
from thermoledger.server.state.fleet import Fleet
from thermoledger.server.state.guards import Guards
from thermoledger.server.state.incidents import Incidents


@dataclass
class Context:
    settings: SettingsFile
    serving: ServeSettings  # `[serve]`, with the flags applied
    ledger: Ledger
    recorder: Recorder
    sampler: Sampler
    fleet: Fleet
    incidents: Incidents
    guards: Guards
    jobs: Jobs = field(default_factory=Jobs)
    # Each is called for every GET /metrics, and gives the text of some families.
    metrics: list[Callable[[], Iterable[str]]] = field(default_factory=list)
    # Each is entered on the event loop as the server starts, and left as it stops.
    services: list[AbstractAsyncContextManager[object]] = field(default_factory=list)
