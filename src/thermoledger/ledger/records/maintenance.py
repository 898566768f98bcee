"""The record of maintenance that was done."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

import msgspec
from msgspec.structs import replace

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
from thermoledger.model.errors import ThermoledgerError, UnknownRecordError
from thermoledger.model.events import MAX_IDS_IN_EVENT, Event, check_note
from thermoledger.model.names import Names
from thermoledger.store import documents, events
from thermoledger.store.blocks import DAY_S
from thermoledger.store.devices import KnownDevice
from thermoledger.store.documents import Document

JOBS_LISTED = 20
_KIND = "maintenance"
_CLOCK_SKEW_S = 300.0
# The same job on the same GPUs, given no time, this soon again is a retry.
_RETRY_S = 3600.0
# A card that took over a slot this soon before a swap is recorded is the new one.
_SWAP_RECORDED_WITHIN_S = 14 * DAY_S
# A device may have been idle or off for a while on either side of a job.
_AROUND_JOB_S = 10 * GAIN_DAYS * DAY_S


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A job on one device, or on all the GPUs of a host. With one host, neither need be named."""

    job: JobName | Literal["rma"]  # another word for a swap
    host: str | None = None
    device: str | None = None
    time_s: float | None = None  # when it was finished; by default now
    note: str = ""


class Done(msgspec.Struct, frozen=True):
    id: str
    time_s: float
    job: JobName
    host: str | None
    device_ids: tuple[str, ...]
    note: str
    gains: list[Gain]


def record_job(ledger: Ledger, request: Request, now_s: float) -> Job:
    """A request that is sent again stores nothing new, except for a changed note."""
    time_s = now_s if request.time_s is None else request.time_s
    if not 0 <= time_s <= now_s + _CLOCK_SKEW_S:
        raise ThermoledgerError(
            "a job is recorded once it is done: its time cannot be in the future"
        )
    check_note(request.note)
    name: JobName = "swap" if request.job == "rma" else request.job
    known = [each for each in ledger.devices() if each.device.kind == "gpu"]
    gpus = _gpus_named(known, ledger.names(), request)
    host = gpus[0].host
    on_host = [each for each in known if each.device.host == host]
    if time_s < (first_s := min(each.first_s for each in on_host)):
        raise ThermoledgerError(
            f"a job cannot be dated before its host's first reading, which is of "
            f"{datetime.fromtimestamp(first_s).astimezone():%Y-%m-%d %H:%M %Z}"
        )
    present = _occupants(on_host, time_s)
    if name == "swap":
        gpus = [_replaced(gpus, on_host, request, time_s)]
    elif request.device is None or len(gpus) > 1:
        gpus = present
    ids = tuple(gpu.id for gpu in gpus)
    job = Job(time_s, name, host, ids, {gpu.id for gpu in present} <= set(ids), request.note)
    key = f"{name} on {ids[0] if len(ids) == 1 else f'host {host}'}"
    with ledger.database.writing(_KIND) as connection:
        within_s = _RETRY_S if request.time_s is None else 0.0
        for stored in documents.find(connection, _KIND, Job, since_s=time_s - within_s):
            earlier = stored.body
            is_same = (earlier.job, set(earlier.device_ids)) == (name, set(ids))
            if is_same and earlier.time_s <= time_s + within_s and earlier.voided_s is None:
                job = replace(earlier, note=request.note or earlier.note)
                documents.put(connection, _KIND, [stored._replace(body=job)])
                return job
        documents.put(connection, _KIND, [Document(key, time_s, job)])
        # The event log expires, so it only tells of the job. The document is the record.
        reason = f"{JOB_WORDS[name].capitalize()} done{f': {job.note}' if job.note else '.'}"
        events.add(connection, [Event(time_s, _KIND, name, reason, host, ids[:MAX_IDS_IN_EVENT])])
    return job


def void_job(ledger: Ledger, job_id: str, now_s: float) -> Job:
    """From then on the record counts for nothing. Voiding it again changes nothing."""
    with ledger.database.writing(_KIND) as connection:
        stored = [d for d in documents.find(connection, _KIND, Job) if d.body.id == job_id]
        if not stored:
            raise UnknownRecordError(
                f"no record has the id {job_id!r}; `thermoledger maintenance` lists them"
            )
        job = stored[0].body
        if job.voided_s is None:
            job = replace(job, voided_s=now_s)
            documents.put(connection, _KIND, [each._replace(body=job) for each in stored])
            reason = f"The record of a {JOB_WORDS[job.job]} ({job.id}) was voided."
            ids, when = job.device_ids[:MAX_IDS_IN_EVENT], {"done_s": job.time_s}
            told = Event(now_s, _KIND, "void", reason, job.host, ids, job.job, numbers=when)
            events.add(connection, [told])
    return job


def done_jobs(ledger: Ledger, until_s: float = math.inf) -> list[Job]:
    """Oldest first, without those that were voided."""
    with ledger.database.reading() as connection:
        jobs = [found.body for found in documents.find(connection, _KIND, Job)]
    valid = (job for job in jobs if job.time_s <= until_s and job.voided_s is None)
    return sorted(valid, key=lambda job: job.time_s)


def job_json(job: Job) -> dict[str, object]:
    return {"id": job.id, **msgspec.structs.asdict(job)}


def jobs_by_device(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    found: dict[str, list[Job]] = {}
    for job in jobs:
        for device_id in job.device_ids:
            found.setdefault(device_id, []).append(job)
    return found


def with_gains(ledger: Ledger, jobs: Sequence[Job], only_id: str | None = None) -> list[Done]:
    """These jobs, newest first, with what each gained where that is known yet."""
    listed = []
    for job in reversed(jobs):
        start_s, end_s = job.time_s - _AROUND_JOB_S, job.time_s + _AROUND_JOB_S
        gains = [
            gain_of(key, stored_observations(ledger, key, start_s, end_s), job.time_s)
            for key in ([only_id] if only_id else job.device_ids)
        ]
        known = [gain for gain in gains if gain]
        listed.append(Done(job.id, job.time_s, job.job, job.host, job.device_ids, job.note, known))
    return listed


def _gpus_named(known: list[KnownDevice], names: Names, request: Request) -> list[Device]:
    if request.device is not None and request.host is not None:
        raise ThermoledgerError("name a device or a host, not both")
    if name := request.device or request.host:
        return names.gpus(name)
    hosts = sorted({each.device.host or "" for each in known})
    named = [each.device for each in known if request.host in (None, each.device.host or "")]
    if not named or request.device == "" or (request.host is None and len(hosts) > 1):
        listed = ", ".join(hosts[:8]) or "no hosts"
        raise ThermoledgerError(f"name a host or a device; the ledger has {listed}")
    return named


def _occupants(on_host: list[KnownDevice], time_s: float) -> list[Device]:
    """The GPU in each slot at a time: the last to arrive by then, or else the first to come."""
    slots: dict[object, Device] = {}
    for known in sorted(on_host, key=lambda each: each.first_s):
        device = known.device
        slot = device.id if device.index is None else device.index
        if slot not in slots or known.first_s <= time_s:
            slots[slot] = device
    return sorted(slots.values(), key=lambda device: (device.index or 0, device.id))


def _replaced(
    named: list[Device], on_host: list[KnownDevice], request: Request, time_s: float
) -> Device:
    """The card that a swap took out. Its slot's name may already mean the new one."""
    device, *others = named
    if others:
        raise ThermoledgerError("a swap is of one GPU: name it as the device")
    if request.device == device.id or device.index is None:
        return device
    first_s = next(known.first_s for known in on_host if known.device.id == device.id)
    before = [k for k in on_host if k.device.index == device.index and k.last_s < first_s]
    if before and first_s > time_s - _SWAP_RECORDED_WITHIN_S:
        return max(before, key=lambda known: known.last_s).device
    return device
