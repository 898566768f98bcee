"""Incidents and critical verdicts as Alertmanager's alerts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from thermoledger.control.figures import DeviceFigures
from thermoledger.control.incidents.incident import Incident
from thermoledger.control.triage import verdict_of
from thermoledger.model.words import device_label

ALERT_NAME = "ThermoledgerFinding"  # of an incident; users' routes match on this name
CRITICAL_ALERT_NAME = "ThermoledgerCritical"

Labels = tuple[tuple[str, str], ...]
Alerts = Mapping[Labels, Mapping[str, str]]  # each one's annotations


def incident_labels(incident: Incident) -> dict[str, str]:
    """What tells one incident's alert from another's. Only one of a single GPU has an `id`."""
    if incident.scope == "gpu":
        where = {"id": incident.device_ids[0]}
    else:
        where = {"scope": incident.scope, "place": incident.place}
    if incident.is_within_host and incident.hosts:
        where["host"] = incident.hosts[0]
    return {"severity": incident.severity, **where, "kind": incident.kind, "cause": incident.cause}


def alerts_of(
    incidents: Iterable[Incident],
    alarming: Iterable[DeviceFigures],
    kinds: Sequence[str],
    extra: Mapping[str, str],
) -> Alerts:
    """One for each open incident with a finding of these kinds, and each alarming device."""
    alerts: dict[Labels, dict[str, str]] = {}
    for incident in incidents:
        if incident.state == "open" and not set(kinds).isdisjoint(incident.kinds):
            alerts[_labels({"alertname": ALERT_NAME, **incident_labels(incident), **extra})] = {
                "summary": incident.title,
                "description": incident.description,
                "next_step": incident.next_step,
                "confidence": incident.confidence,
                "incident": incident.id,
            }
    for figures in alarming:
        device, named = figures.device, {"alertname": CRITICAL_ALERT_NAME, "severity": "critical"}
        alerts[_labels({**named, "id": device.id, "host": device.host, **extra})] = {
            "summary": f"{device_label(device)}: critical",
            "description": verdict_of(figures).reason,
        }
    return alerts


@dataclass
class Notices:
    """What one Alertmanager must be told. An alert that is not sent again lapses by itself."""

    lifetime_s: float
    _open: dict[Labels, tuple[float, float, Mapping[str, str]]] = field(default_factory=dict)

    def due(self, firing: Alerts, now_s: float) -> list[dict[str, object]]:
        """Every open alert, and each that has ended since the last delivery."""
        for labels, annotations in firing.items():
            starts_s = self._open[labels][0] if labels in self._open else now_s
            self._open[labels] = starts_s, now_s + self.lifetime_s, annotations
        self._open = {labels: known for labels, known in self._open.items() if known[1] > now_s}
        return [
            {
                "labels": dict(labels),
                "annotations": annotations,
                "startsAt": _stamp(min(starts_s, now_s)),
                "endsAt": _stamp(lapses_s if labels in firing else now_s),
            }
            for labels, (starts_s, lapses_s, annotations) in self._open.items()
        ]

    def delivered(self, firing: Alerts) -> None:
        self._open = {labels: known for labels, known in self._open.items() if labels in firing}


def _labels(labels: Mapping[str, str | None]) -> Labels:
    return tuple((name, value) for name, value in labels.items() if value)


def _stamp(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="milliseconds")
