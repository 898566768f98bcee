"""The dashboard's banner: what keeps the server from seeing or recording the fleet."""

from collections.abc import Iterable

import numpy as np

from thermoledger.control.fleet_triage import FleetTriage
from thermoledger.model.words import first_few, natural
from thermoledger.server.context import Context

MAX_SOURCES = 5
MAX_HOSTS = 5


def problems(context: Context, fleet: FleetTriage) -> list[str]:
    found = []
    if context.recorder.store_problem:
        found.append(f"The ledger cannot be written: {context.recorder.store_problem}")
    if problem := context.recorder.problem:
        found.append(problem)
    found += [f"The job “{name}” fails: {why}" for name, why in context.jobs.problems.items()]
    guards = context.guards.problems()
    return found + _failing_sources(context, fleet) + guards[:MAX_SOURCES]


def _failing_sources(context: Context, fleet: FleetTriage) -> list[str]:
    """People know a machine by its name, so that comes before its source's address."""
    statuses = context.sampler.statuses(failing_only=True)
    failing = [status for status in statuses if status.state not in ("ok", "starting")]
    if not failing:
        return []
    is_silent = fleet.exists & np.isnan(fleet.now_c) & ~fleet.signs.retired & ~fleet.shows_lifetime
    silent = [fleet.columns.devices[row] for row in np.flatnonzero(is_silent).tolist()]
    host_of = {device.id: device.host for device in silent if device.host}
    found, unnamed = [], set(host_of.values())
    for status in failing[:MAX_SOURCES]:
        hosts = {host_of[key] for key in context.recorder.devices_of(status.name) & host_of.keys()}
        unnamed -= hosts
        reason = status.reason or status.state
        if (status.name.partition(":")[2] or status.name) not in reason:
            reason = f"{status.name}: {reason}"
        lead = _not_reporting(hosts) or "A source cannot be read"
        found.append(f"{lead}: {reason}. {status.fix or ''}".strip())
    if len(failing) > MAX_SOURCES:
        found.append(f"{len(failing) - MAX_SOURCES} more sources fail.")
    # A source that has failed since before the server started has named no device.
    return [f"{_not_reporting(unnamed)}.", *found] if unnamed else found


def _not_reporting(hosts: Iterable[str]) -> str:
    names = sorted(hosts, key=natural)
    if not names:
        return ""
    return f"{first_few(names, MAX_HOSTS)} {'are' if names[1:] else 'is'} not reporting"
