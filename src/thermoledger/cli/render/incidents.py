"""Incidents for a terminal."""

from collections.abc import Iterator, Sequence

from thermoledger.cli.render.lines import heading, wrapped
from thermoledger.control.incidents.incident import Incident
from thermoledger.model.words import counted, local_date, local_minute


def incident_lines(incidents: Sequence[Incident], *, dated: bool = True) -> Iterator[str]:
    """Each has a heading, and below it, indented, why and what to do."""
    for incident in incidents:
        yield from heading(f"{incident.id}  {incident.title} ({_standing(incident, dated)})")
        note = incident.note and f"Note: {incident.note}"
        yield from wrapped(incident.description)
        yield from wrapped(f"Next: {incident.next_step} {note}")


def incident_count(incidents: Sequence[Incident]) -> str:
    aside = sum(incident.state != "open" for incident in incidents)
    return counted(len(incidents) - aside, "open incident") + (
        f", and {aside} set aside" if aside else ""
    )


def _standing(incident: Incident, dated: bool) -> str:
    parts = [incident.severity, f"{incident.confidence} confidence"]
    if incident.since_s and dated:
        parts.append(f"since {local_date(incident.since_s)}")
    if incident.lost_gpu_hours_per_day >= 0.1:
        parts.append(f"about {incident.lost_gpu_hours_per_day:,.1f} GPU-hours a day")
    if until_s := incident.silenced_until_s:
        parts.append(f"silenced until {local_minute(until_s)}")
    elif incident.state != "open":
        parts.append("under verification" if incident.state == "verifying" else incident.state)
    return ", ".join(parts)
