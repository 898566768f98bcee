"""The record of maintenance that was done."""

import math
from collections.abc import Iterable

import msgspec

from thermoledger.diagnosis.upkeep.maintenance import (
    GAIN_DAYS,
    JOB_WORDS,
    Gain,
    Job,
    JobName,
    gain_of,
)
from thermoledger.ledger.diagnosis.days import stored_observations
from thermoledger.ledger.ledger import Ledger
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.events import Event
from thermoledger.store import documents, events
from thermoledger.store.blocks import DAY_S
from thermoledger.store.documents import Document

MAX_NOTE_CHARACTERS = 500
JOBS_LISTED = 20
_KIND = "maintenance"
_CLOCK_SKEW_S = 300.0
# A device may have been idle or off for a while on either side of a job.
_AROUND_JOB_S = 10 * GAIN_DAYS * DAY_S


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A job on one device, or on all the GPUs of a host. With one host, neither need be named."""

    job: JobName
    host: str | None = None
    device: str | None = None
    time_s: float | None = None  # when it was finished; by default now
    note: str = ""


class Done(msgspec.Struct, frozen=True):
    time_s: float
    job: JobName
    host: str | None
    device_ids: tuple[str, ...]
    note: str
    gains: list[Gain]


def record_job(ledger: Ledger, request: Request, now_s: float) -> Job:
    """Recording the same job at the same time again only replaces its note."""
    time_s = now_s if request.time_s is None else request.time_s
    if not 0 <= time_s <= now_s + _CLOCK_SKEW_S:
        raise ThermoledgerError(
            "a job is recorded once it is done: its time cannot be in the future"
        )
    if len(request.note) > MAX_NOTE_CHARACTERS:
        raise ThermoledgerError(f"a note may have {MAX_NOTE_CHARACTERS} characters at most")
    gpus = _gpus_named(ledger, request)
    host, ids = gpus[0].host, tuple(gpu.id for gpu in gpus)
    on_host = ledger.names().exact_gpus(host) if host else _gpus_without_host(ledger)
    is_whole_host = {gpu.id for gpu in on_host} <= set(ids)
    job = Job(time_s, request.job, host, ids, is_whole_host, request.note)
    key = f"{job.job} on {ids[0] if request.device and len(ids) == 1 else f'host {host}'}"
    reason = f"{JOB_WORDS[job.job].capitalize()} done{f': {job.note}' if job.note else '.'}"
    with ledger.database.writing() as connection:
        documents.put(connection, _KIND, [Document(key, time_s, job)])
        # The event log expires, so it only tells of the job. The document is the record.
        events.add(connection, [Event(time_s, _KIND, job.job, reason, host, ids[:64])])
    return job


def done_jobs(ledger: Ledger, until_s: float = math.inf) -> list[Job]:
    """Oldest first."""
    with ledger.database.reading() as connection:
        jobs = [found.body for found in documents.find(connection, _KIND, Job)]
    return sorted((job for job in jobs if job.time_s <= until_s), key=lambda job: job.time_s)


def jobs_by_device(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    found: dict[str, list[Job]] = {}
    for job in jobs:
        for device_id in job.device_ids:
            found.setdefault(device_id, []).append(job)
    return found


def with_gains(ledger: Ledger, jobs: list[Job], only_id: str | None = None) -> list[Done]:
    """The latest of these jobs, newest first, with what each gained where that is known yet."""
    listed = []
    for job in jobs[::-1][:JOBS_LISTED]:
        start_s, end_s = job.time_s - _AROUND_JOB_S, job.time_s + _AROUND_JOB_S
        gains = [
            gain_of(key, stored_observations(ledger, key, start_s, end_s), job.time_s)
            for key in ([only_id] if only_id else job.device_ids)
        ]
        known = [gain for gain in gains if gain]
        listed.append(Done(job.time_s, job.job, job.host, job.device_ids, job.note, known))
    return listed


def _gpus_without_host(ledger: Ledger) -> list[Device]:
    return [k.device for k in ledger.devices() if k.device.kind == "gpu" and not k.device.host]


def _gpus_named(ledger: Ledger, request: Request) -> list[Device]:
    if request.device is not None and request.host is not None:
        raise ThermoledgerError("name a device or a host, not both")
    if name := request.device or request.host:
        return ledger.names().gpus(name)
    gpus = [known.device for known in ledger.devices() if known.device.kind == "gpu"]
    hosts = sorted({gpu.host or "" for gpu in gpus})
    named = [gpu for gpu in gpus if request.host in (None, gpu.host or "")]
    if not named or request.device == "" or (request.host is None and len(hosts) > 1):
        known = ", ".join(hosts[:8]) or "no hosts"
        raise ThermoledgerError(f"name a host or a device; the ledger has {known}")
    return named
