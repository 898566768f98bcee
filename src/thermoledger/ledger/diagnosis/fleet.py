"""Diagnosis of the ledger's devices, for `status`, `explain` and the server."""

from collections.abc import Mapping, Sequence, Set

import msgspec

from thermoledger.control.figures import DeviceFigures
from thermoledger.diagnosis.daily.digest import Digest, digest, thinned
from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.diagnosis.drift.latency import LOOKBACK_S, LatencyDrift, latency_drifts
from thermoledger.diagnosis.fleet import FleetDiagnosis, diagnose
from thermoledger.diagnosis.presence import Seen
from thermoledger.diagnosis.survey import Survey
from thermoledger.diagnosis.upkeep.maintenance import Job
from thermoledger.ledger.diagnosis.days import day_of, observations_at
from thermoledger.ledger.diagnosis.inputs import Setup, subject_of
from thermoledger.ledger.diagnosis.stored import StoredDiagnosis, load_diagnosis
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.records.maintenance import done_jobs, jobs_by_device
from thermoledger.model import channels
from thermoledger.store import documents, events
from thermoledger.store.blocks import DAY_S
from thermoledger.store.devices import KnownDevice
from thermoledger.store.documents import Document

# A command reads at most this many device-days anew; a server or an import has stored the rest.
_FRESH_DEVICE_DAYS = 128
LARGE_FLEET = 1000
RECENT_DIAGNOSIS_S = 900.0
SAMPLED_KIND = "sampled"
_SLOWDOWNS = "latency_drift"


class _Slowdowns(msgspec.Struct, frozen=True):
    at_s: float
    drifts: list[LatencyDrift]


def diagnose_ledger(
    ledger: Ledger,
    known: Sequence[KnownDevice],
    figures: Mapping[str, DeviceFigures],
    at_s: float,
    setup: Setup,
) -> FleetDiagnosis:
    """As of a time, from each device's figures at that time. It stores nothing.

    A large fleet gets the server's own diagnosis, if that is recent and covers every GPU.
    """
    stored = _stored_by(ledger, known, at_s)
    is_recent = stored is not None and at_s - stored.at_s <= RECENT_DIAGNOSIS_S
    if (
        stored
        and is_recent
        and len(known) > LARGE_FLEET
        and all(k.device.id in stored.fleet.devices for k in known if k.device.kind == "gpu")
    ):
        return stored.fleet
    jobs = done_jobs(ledger, at_s)
    own_jobs, fresh_days = jobs_by_device(jobs), _FRESH_DEVICE_DAYS // max(len(known), 1)
    digests, today = {}, thinning_day(known, at_s)
    for found in known:
        key = found.device.id
        observations = observations_at(ledger, found, at_s, fresh_days)
        digests[key] = digest_of(ledger, key, observations, own_jobs.get(key, ()), today)
    sampled = sampled_ids(ledger)
    # The last reading that any sampled device sent shows until when a server was listening.
    heard = (figures[key].present for key in sampled & figures.keys())
    heard_s = max((present.last_seen_s or 0 for present in heard if present), default=0)
    subjects = [
        subject_of(own, seen, digests[k.device.id], own.now)
        for k in known
        if (seen := seen_in(own := figures[k.device.id], heard_s, k.device.id in sampled))
    ]
    slowdowns = _stored_slowdowns(ledger, at_s)
    earlier = stored.fleet.findings() if stored else {}
    return diagnose(
        Survey(subjects, at_s, setup.settings, setup.topology, earlier, slowdowns), jobs
    )


def _stored_by(ledger: Ledger, known: Sequence[KnownDevice], at_s: float) -> StoredDiagnosis | None:
    """The server's stored diagnosis, unless it rests on readings later than `at_s`."""
    stored = load_diagnosis(ledger)
    last_s = max((found.last_s for found in known), default=0.0)
    return stored if stored and at_s >= min(stored.at_s, last_s) else None


def digest_of(
    ledger: Ledger,
    device_id: str,
    observations: Sequence[Observation],
    jobs: Sequence[Job],
    thin_from_day: int | None,
) -> Digest | None:
    if not observations:
        return None
    whole = digest(device_id, observations, jobs, ledger.thresholds.of(channels.DIE))
    return whole if thin_from_day is None else thinned(whole, thin_from_day)


def thinning_day(known: Sequence[KnownDevice], at_s: float) -> int | None:
    """The day from which a large fleet's days are aged. A small one keeps them all."""
    if len(known) <= LARGE_FLEET:
        return None
    return day_of(min(at_s, max(found.last_s for found in known)))


def seen_in(figures: DeviceFigures, listened_until_s: float, sampled: bool) -> Seen | None:
    """None for a device that had no reading yet."""
    present = figures.present
    if present is None or present.last_seen_s is None:
        return None
    interval_s = (figures.lifetime or figures.period).resolution_s or 0.0
    until_s = listened_until_s if sampled else None
    first_s = present.last_seen_s if present.first_seen_s is None else present.first_seen_s
    return Seen(first_s, present.last_seen_s, interval_s, until_s)


def sampled_ids(ledger: Ledger) -> set[str]:
    """The devices that a server has read live, as against those that came from logs."""
    with ledger.database.reading() as connection:
        return {found.key for found in documents.find(connection, SAMPLED_KIND, bool)}


def note_sampled(ledger: Ledger, device_ids: set[str]) -> None:
    with ledger.database.writing() as connection:
        documents.put(connection, SAMPLED_KIND, [Document(key, 0.0, True) for key in device_ids])


def find_slowdowns(
    ledger: Ledger, now_s: float, threshold: float, open_ids: Set[str]
) -> tuple[list[LatencyDrift], int]:
    """The backends that have slowed down, and how many events were read to find them."""
    with ledger.database.reading() as connection:
        reported = events.find(connection, since_s=now_s - LOOKBACK_S, kinds=["latency"])
    return latency_drifts(reported, now_s, threshold, open_ids), len(reported)


def store_slowdowns(ledger: Ledger, now_s: float, drifts: list[LatencyDrift]) -> None:
    """So that `status` need not read months of events."""
    with ledger.database.writing() as connection:
        documents.put(connection, _SLOWDOWNS, [Document("", 0.0, _Slowdowns(now_s, drifts))])


def _stored_slowdowns(ledger: Ledger, at_s: float) -> list[LatencyDrift]:
    with ledger.database.reading() as connection:
        found = [stored.body for stored in documents.find(connection, _SLOWDOWNS, _Slowdowns)]
    return [drift for each in found if abs(each.at_s - at_s) < DAY_S for drift in each.drifts]
