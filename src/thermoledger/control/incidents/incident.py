"""One thing to do: the findings that have one cause in one place.

Its id follows its kind, its cause and its place. So an incident that spreads to a wider place, or
gets a better explanation, is a new one, and what people said of the old one no longer holds.
"""

from typing import Literal

import msgspec

Scope = Literal["gpu", "host", "rack", "loop", "zone", "fleet"]
State = Literal["open", "acknowledged", "verifying", "silenced"]
Severity = Literal["critical", "warning", "info"]
STATES: tuple[State, ...] = ("open", "acknowledged", "verifying", "silenced")  # as they are listed
SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "info")


class Incident(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # the same for as long as the kind, the cause and the place are
    kind: str  # of the finding that names the cause
    cause: str
    scope: Scope
    place: str  # as people say it: "node-1/gpu3", "node-1" or "loop A"
    title: str
    device_ids: tuple[str, ...]
    hosts: tuple[str, ...]
    kinds: tuple[str, ...]  # of all its findings, symptoms included
    reason: str
    next_step: str
    confidence: str
    since_s: float | None
    severity: Severity
    lost_gpu_hours_per_day: float  # an estimate, at the pace of the window
    hotter_k: float | None  # its worst GPU, against its baseline or its peers
    state: State = "open"  # only an open one raises alerts and notices
    silenced_until_s: float | None = None
    note: str = ""  # of whoever last acknowledged, silenced or reopened it
    reopened: str | None = None  # how it has become worse since it was set aside

    @property
    def is_within_host(self) -> bool:
        return self.scope in ("gpu", "host")

    @property
    def description(self) -> str:
        return " ".join(filter(None, (self.reopened, self.reason)))


def rank(incident: Incident) -> tuple[int, int, float, float, str]:
    """A sort key: open ones first, then by severity, by cost, and by how much heat is at stake."""
    return (
        STATES.index(incident.state),
        SEVERITIES.index(incident.severity),
        -incident.lost_gpu_hours_per_day,
        -(incident.hotter_k or 1.0) * len(incident.device_ids),
        incident.id,
    )
