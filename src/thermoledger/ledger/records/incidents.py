"""Acknowledging, silencing and reopening incidents. Incidents themselves are never stored."""

import difflib
from collections.abc import Sequence

from thermoledger.control.figures import FleetFigures
from thermoledger.control.incidents.decisions import Action, Decision, decision_on, incidents_of
from thermoledger.control.incidents.incident import Incident
from thermoledger.model.errors import ThermoledgerError, UnknownRecordError
from thermoledger.model.events import MAX_IDS_IN_EVENT, Event, check_note
from thermoledger.store import documents, events
from thermoledger.store.blocks import DAY_S
from thermoledger.store.database import Database
from thermoledger.store.documents import Document

KIND = "incident"
MAX_SILENCE_DAYS = 3660
_DONE = {"ack": "Acknowledged", "silence": "Silenced", "reopen": "Reopened"}


def load_decisions(database: Database) -> list[Decision]:
    """Oldest first."""
    with database.reading() as connection:
        found = [stored.body for stored in documents.find(connection, KIND, Decision)]
    return sorted(found, key=lambda decision: decision.time_s)


def add_incidents(database: Database, fleet: FleetFigures, at_s: float) -> None:
    """With the decisions that stand now, also for a time in the past."""
    fleet.incidents = incidents_of(fleet.devices, load_decisions(database), at_s)


def find_incident(incidents: Sequence[Incident], name: str) -> Incident:
    """By its id or the start of it, or by its place if that has only one."""
    found = [each for each in incidents if name in (each.id, each.place)]
    found = found or [each for each in incidents if name and each.id.startswith(name)]
    if len(found) == 1:
        return found[0]
    known = {word: each for each in incidents for word in (each.id, each.place)}
    near = found or [known[word] for word in difflib.get_close_matches(name[:80], known)]
    listed = ", ".join(f"{each.id} ({each.title})" for each in (near or incidents)[:5])
    problem = "fits several incidents" if found else "is no incident"
    raise UnknownRecordError(
        f"{name!r} {problem}; {f'try {listed}' if listed else 'there are none'}"
    )


def decide(
    database: Database,
    incident: Incident,
    action: Action,
    now_s: float,
    until_s: float | None = None,
    note: str = "",
) -> None:
    if (action == "silence") != (until_s is not None):
        raise ThermoledgerError("a silence needs the time at which it ends, and nothing else does")
    if until_s is not None and not now_s < until_s <= now_s + MAX_SILENCE_DAYS * DAY_S:
        raise ThermoledgerError("a silence must end in the future, within ten years")
    check_note(note)
    decision = decision_on(incident, action, now_s, until_s, note)
    said = note and f"Note: {note}"
    reason = f"{_DONE[action]}: {incident.title}. {decision.worse or said}".strip()
    host = incident.hosts[0] if len(incident.hosts) == 1 else None
    ids, until = (
        incident.device_ids[:MAX_IDS_IN_EVENT],
        {} if until_s is None else {"until_s": until_s},
    )
    told = Event(now_s, KIND, action, reason, host, ids, incident.id, numbers=until)
    with database.writing(KIND) as connection:
        documents.remove(connection, KIND, key=incident.id)
        documents.put(connection, KIND, [Document(incident.id, now_s, decision)])
        events.add(connection, [told])


def drop_decision(database: Database, decision: Decision) -> None:
    """Unless a newer one has taken its place."""
    with database.writing(KIND) as connection:
        key, before_s = decision.incident_id, decision.time_s + 1e-3
        documents.remove(connection, KIND, key=key, before_s=before_s)
