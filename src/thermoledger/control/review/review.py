"""What a manager asks of a period: which nodes to open, what heat cost, and how that changed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from thermoledger.control.incidents.incident import Incident
from thermoledger.control.review.jobs import HitJob, Runs, by_job, hit_jobs, hours
from thermoledger.control.review.settings import ReviewSettings
from thermoledger.control.review.slowdowns import Slowdown
from thermoledger.history.figures import PeriodFigures
from thermoledger.model.devices import Device
from thermoledger.model.words import counted

NODES_TO_OPEN = 5
JOBS_LISTED = 1000
_LEAST_NODE_HOURS = 0.1


class Span(NamedTuple):
    start_s: float
    end_s: float

    @property
    def before(self) -> "Span":
        """The period of the same length that ends as this one starts."""
        return Span(max(0.0, 2 * self.start_s - self.end_s), self.start_s)


class GpuPeriods(NamedTuple):
    device: Device
    within: PeriodFigures
    before: PeriodFigures


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    """Over all GPUs. A loss is None if no GPU said whether it was slowed for heat."""

    since_s: float
    until_s: float
    gpu_count: int
    gpu_hours: float  # with readings
    gpu_hours_above_threshold: float
    gpus_not_telling: int  # whether they were slowed, so the losses leave them out
    throttled_gpu_hours: float | None
    lost_gpu_hours: float | None
    assumed_lost_gpu_hours: float | None  # the part for which no clock was read
    estimated_waited_gpu_hours: float | None  # None where no job is known
    lost_money: float | None
    estimated_waited_money: float | None


class Node(msgspec.Struct, frozen=True, kw_only=True):
    host: str | None
    reason: str
    next_step: str
    incident_ids: tuple[str, ...]
    lost_gpu_hours: float


class Review(Totals, frozen=True, kw_only=True):
    gpu_hour_price: float | None
    currency: str
    before: Totals | None  # None if that period has no readings
    lost_gpu_hours_change: float | None
    nodes: list[Node]
    job_count: int
    hit_job_count: int
    jobs: list[HitJob]


def review_of(
    span: Span,
    gpus: Sequence[GpuPeriods],
    slowdowns: Mapping[str, Slowdown],
    runs: Runs,
    incidents: Sequence[Incident],
    settings: ReviewSettings,
) -> Review:
    devices = {gpu.device.id: gpu.device for gpu in gpus}
    slowdowns = {key: slowdown for key, slowdown in slowdowns.items() if key in devices}
    jobs, jobs_before = by_job(runs, *span), by_job(runs, *span.before)
    hit, hit_before = (hit_jobs(each, slowdowns, devices) for each in (jobs, jobs_before))
    price = settings.gpu_hour_price
    now = _totals(span, [g.within for g in gpus], slowdowns, hit if jobs else None, price)
    before = _totals(
        span.before, [g.before for g in gpus], slowdowns, hit_before if jobs_before else None, price
    )
    change = None
    if now.lost_gpu_hours is not None and before.lost_gpu_hours is not None:
        change = round(now.lost_gpu_hours - before.lost_gpu_hours, 3)
    lost_s: dict[str | None, float] = {}
    for key, slowdown in slowdowns.items():
        host = devices[key].host
        lost_s[host] = lost_s.get(host, 0.0) + slowdown.between(slowdown.lost_s, *span)
    return Review(
        **msgspec.structs.asdict(now),
        gpu_hour_price=price,
        currency=settings.currency,
        before=before if before.gpu_count else None,
        lost_gpu_hours_change=change,
        nodes=_nodes(incidents, lost_s),
        job_count=len(jobs),
        hit_job_count=len(hit),
        jobs=hit[:JOBS_LISTED],
    )


def _totals(
    span: Span,
    periods: Sequence[PeriodFigures],
    slowdowns: Mapping[str, Slowdown],
    hit: Sequence[HitJob] | None,
    price: float | None,
) -> Totals:
    read = [period for period in periods if period.sensors]
    telling = sum(period.thermal_throttle_s is not None for period in read)

    def total(name: str) -> float | None:
        seconds = (each.between(getattr(each, name), *span) for each in slowdowns.values())
        return hours(sum(seconds)) if telling else None

    lost, waited = total("lost_s"), None
    if hit is not None and telling:
        waited = round(sum(job.estimated_waited_gpu_hours for job in hit), 3)
    return Totals(
        since_s=span.start_s,
        until_s=span.end_s,
        gpu_count=len(read),
        gpu_hours=hours(sum(period.covered_s for period in read)),
        gpu_hours_above_threshold=hours(60 * sum(period.debt_minutes or 0.0 for period in read)),
        gpus_not_telling=len(read) - telling,
        throttled_gpu_hours=total("slowed_s"),
        lost_gpu_hours=lost,
        assumed_lost_gpu_hours=total("assumed_s"),
        estimated_waited_gpu_hours=waited,
        lost_money=round(lost * price, 2) if price and lost is not None else None,
        estimated_waited_money=round(waited * price, 2) if price and waited is not None else None,
    )


def _nodes(incidents: Sequence[Incident], lost_s: Mapping[str | None, float]) -> list[Node]:
    """Those with a fault of their own, as their incidents rank; then those that lost most."""
    waiting = [each for each in incidents if each.state != "verifying"]
    own: dict[str | None, list[Incident]] = {}
    shared: dict[str | None, list[Incident]] = {}
    for incident in waiting:
        for host in incident.hosts or (None,):
            (own if incident.is_within_host else shared).setdefault(host, []).append(incident)
    mended = {host for each in incidents if each.state == "verifying" for host in each.hosts}
    losing = [
        h for h, own_s in lost_s.items() if hours(own_s) >= _LEAST_NODE_HOURS and h not in mended
    ]
    others = sorted({*shared, *losing} - own.keys(), key=lambda h: (-lost_s.get(h, 0.0), h or ""))
    return [
        _node(host, own.get(host, []), shared.get(host, []), hours(lost_s.get(host, 0.0)))
        for host in [*own, *others][:NODES_TO_OPEN]
    ]


def _node(host: str | None, own: list[Incident], shared: list[Incident], lost: float) -> Node:
    reasons = [f"{each.title}. {each.reason}" for each in own]
    reasons += [
        f"It shares an incident of {counted(len(each.hosts), 'host')} ({each.title})."
        for each in shared
    ]
    step = "See what has changed since: `thermoledger explain` takes a host's name."
    first = next(iter(own + shared), None)
    return Node(
        host=host,
        reason=" ".join(reasons) or "It was slowed for heat, and has no open incident.",
        next_step=first.next_step if first else step,
        incident_ids=tuple(each.id for each in own + shared),
        lost_gpu_hours=lost,
    )
