"""Notices of a fleet: hosts that have gone silent, and incidents."""

from collections.abc import Mapping, Sequence

from thermoledger.control.incidents.incident import Incident
from thermoledger.control.notices.alarms import Alarms
from thermoledger.control.notices.outbox import Notice
from thermoledger.model.words import duration

# A host that has been silent this long was probably taken out on purpose.
FORGET_AFTER_S = 7 * 86_400.0
_SILENT, _INCIDENT = "silent: ", "incident: "


def silence_notices(
    alarms: Alarms,
    heard: set[str],
    ages_s: Mapping[str, float],
    silent_after_s: float,
    now_s: float,
) -> list[Notice]:
    """`ages_s` is the time since each host's last reading. `heard` is kept up to date.

    Only a host that was once heard live can go silent, so an imported log raises nothing.
    """
    notices = []
    for host, age_s in ages_s.items():
        if age_s < silent_after_s:
            heard.add(host)
            if (key := _SILENT + host) in alarms.titles:
                notices += alarms.clear(now_s, [key], f"{host} is back", f"{host} reports again.")
        elif host in heard:
            text = (
                f"{host} has sent no reading for {duration(age_s)}. It may have powered off, or "
                "lost its network or its exporter."
            )
            notices += alarms.open(now_s, _SILENT + host, "critical", f"{host} is silent", text)
    gone = {host for host in heard if ages_s.get(host, FORGET_AFTER_S) >= FORGET_AFTER_S}
    heard -= gone
    alarms.drop(_SILENT + host for host in gone)
    return notices


def incident_notices(
    alarms: Alarms, heard: set[str], incidents: Sequence[Incident], now_s: float
) -> list[Notice]:
    notices = []
    for incident in incidents:
        key = _INCIDENT + incident.id
        is_silence = (incident.kind, incident.cause) == ("missing", "host")
        is_told_as_silence = is_silence and heard.issuperset(incident.hosts)
        if incident.state != "open":
            alarms.drop([key])  # A person has it in hand. If it opens again, that is news.
        elif not is_told_as_silence:
            text = f"{incident.title}. {incident.reason} {incident.next_step}"
            notices += alarms.open(now_s, key, incident.severity, incident.title, text)
    listed = {_INCIDENT + incident.id for incident in incidents}
    for key in alarms.starting(_INCIDENT):
        if key not in listed:
            title = f"Resolved: {alarms.titles[key]}"
            notices += alarms.clear(now_s, [key], title, f"{title}.")
    return notices
