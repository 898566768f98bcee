"""Critical verdicts and findings as Alertmanager's alerts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from thermoledger.control.figures import DeviceFigures
from thermoledger.control.triage import is_alarming, verdict_of
from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.model.words import device_label

ALERT_NAME = "ThermoledgerFinding"
CRITICAL_ALERT_NAME = "ThermoledgerCritical"

Labels = tuple[tuple[str, str], ...]
Alerts = Mapping[Labels, Mapping[str, str]]  # each one's annotations


def alerts_of(
    devices: Iterable[DeviceFigures], kinds: Sequence[str], extra: Mapping[str, str]
) -> Alerts:
    alerts: dict[Labels, dict[str, str]] = {}
    for gpu in devices:
        if is_alarming(gpu):
            named = {"alertname": CRITICAL_ALERT_NAME, "severity": "critical"}
            alerts[_labels({**named, "id": gpu.device.id, "host": gpu.device.host, **extra})] = {
                "summary": f"{device_label(gpu.device)}: critical",
                "description": verdict_of(gpu).reason,
            }
        for finding in gpu.findings:
            if (kind := finding.kind) not in kinds:
                continue
            labels = {
                "alertname": ALERT_NAME,
                "severity": FINDING_KINDS[kind].severity,
                "id": gpu.device.id,
                "host": gpu.device.host,
                "kind": kind,
                "cause": finding.cause,
                **extra,
            }
            key = _labels(labels)
            if key in alerts:  # such as two links of one GPU
                alerts[key]["description"] += " " + finding.reason
                continue
            alerts[key] = {
                "summary": f"{device_label(gpu.device)}: {kind}",
                "description": finding.reason,
                "next_step": finding.next_step,
                "confidence": finding.confidence,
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
