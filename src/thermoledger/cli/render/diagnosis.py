"""A device's diagnosis in plain words."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from thermoledger.control.figures import DeviceFigures, FleetFigures
from thermoledger.control.triage import verdict_of
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.diagnosis.links.fabric import COUNTER_WORDS
from thermoledger.diagnosis.peers.hot_peer import heated_device
from thermoledger.diagnosis.upkeep.maintenance import JOB_WORDS
from thermoledger.ledger.diagnosis.history import Past
from thermoledger.ledger.records.maintenance import Done
from thermoledger.model.words import (
    capitalised,
    counted,
    device_label,
    duration,
    local_date,
    local_minute,
)

_PARTS = {
    "hbm": "HBM",
    "hbm_interior": "HBM interior",
    "vrm": "VRM",
    "vrm_junction": "VRM junction",
    "nvlink_connectors": "NVLink connectors",
}
_EXPLANATIONS = {"fan_speed": "slower fans", "workload": "a new workload", "room": "the room"}
_NOTABLE_K = 3.0
_LINKS_NAMED = 2
_LEAST_SHARE = 0.0001


@dataclass(frozen=True, slots=True)
class Story:
    at_s: float
    window_s: float
    figures: DeviceFigures
    found: DeviceDiagnosis
    fleet: FleetFigures
    past: Past


def paragraphs(story: Story) -> Iterator[tuple[str, str]]:
    """Headings and their text. A topic on which nothing is known is left out."""
    device, verdict = story.figures.device, verdict_of(story.figures)
    when = local_minute(story.at_s)
    yield "", f"{device_label(device)} ({device.name or 'unknown model'}), as of {when}"
    why = "" if verdict.level == "attention" else f" {verdict.reason}"  # its findings follow
    yield "Verdict", f"{verdict.level.capitalize()}.{why}"
    findings = [f for f in story.found.findings if f.kind != "maintenance_due"]
    for finding in findings:
        since = f" Since {local_date(finding.since_s)}." if finding.since_s else ""
        yield "Finding", f"{finding.reason}{since} Confidence: {finding.confidence}."
        yield "  Next", finding.next_step
    if not findings:
        yield "Finding", f"None. {_why_this_warm(story)}"
    topics = {
        "Heat": _heat,
        "Model": _model,
        "Peers": _peers,
        "Position": _position,
        "Drift": _drift,
        "Unseen": _unseen,
        "Throttling": _throttling,
        "Links": _links,
        "Fatigue": _fatigue,
        "Upkeep": _upkeep,
    }
    for heading, sentences in topics.items():
        if text := " ".join(sentences(story)):
            yield heading, text


def gain_words(job: Done) -> str:
    if not job.gains and job.job == "swap":
        return "the card was retired"
    if not job.gains:
        return "gain not measured yet"
    cooler_k = statistics.median(gain.cooler_k for gain in job.gains)
    words = f"{_by(-cooler_k)} at the same power"
    changes = [gain.resistance_change for gain in job.gains if gain.resistance_change is not None]
    return f"resistance {statistics.median(changes):+.0%}, {words}" if changes else words


def _why_this_warm(story: Story) -> str:
    peers = story.found.peers
    if neighbour := story.found.heated_by:
        return heated_device(neighbour).reason
    if peers is None:
        return f"It was not compared with peers: {story.found.peers_reason or 'it is retired'}."
    if (peers.position_offset_k or 0) >= _NOTABLE_K:
        return "Its host's position makes it warmer than others."
    if peers.offset_k >= _NOTABLE_K:
        return "It is on the warm side of the spread that slots and cards normally have."
    return "At the same power it is no hotter than its peers, so its heat comes from its load."


def _heat(story: Story) -> Iterator[str]:
    figures, die = story.figures, story.figures.period.sensors.get("die")
    if die and die.minutes_above is not None:
        yield (
            f"In {story.window_s / 3600:g} h: mean {die.mean_c:.0f} °C, peak "
            f"{die.peak_c:.0f} °C, {die.minutes_above:.0f} minutes above "
            f"{die.threshold_c:g} °C."
        )
    if "die" in figures.now:
        power = f" at {figures.now['power_w']:.0f} W" if "power_w" in figures.now else ""
        yield f"Now {figures.now['die']:.0f} °C{power}."
    elif figures.present and figures.present.age_s is not None:
        yield f"Last read {duration(figures.present.age_s)} earlier."


def _model(story: Story) -> Iterator[str]:
    model, outlook = story.found.model, story.found.outlook
    if model is None:
        yield f"{capitalised(story.found.model_reason or '')}."
        return
    lag = f"about {duration(model.time_constants_s[-1])}".replace("about under", "under")
    lifetime = story.figures.lifetime or story.figures.period
    if (step_s := lifetime.resolution_s or 0) > model.time_constants_s[-1]:
        lag = f"less than the {duration(step_s)} between its readings"
    yield (
        f"Each 100 W raises it {100 * model.resistance_k_per_w:.1f} K above an estimated inlet of "
        f"{model.inlet_c:.0f} °C. It follows a change of power in {lag}. This fits its readings "
        f"to {model.rmse_c:.1f} K."
    )
    if outlook:
        wait_s = outlook.time_to_throttle_s
        end = "short of" if wait_s is None else f"in {duration(wait_s)} reaching"
        yield (
            f"It stores {outlook.stored_heat_j / 1000:.1f} kJ of heat. At this power it heads for "
            f"{outlook.settles_at_c:.0f} °C, {end} its {outlook.throttle_c:g} °C limit."
        )


def _peers(story: Story) -> Iterator[str]:
    if peers := story.found.peers:
        whom = f"the median of {counted(peers.count, 'peer')} in its {peers.scope}"
        least = "" if peers.own_power_w is None else "at least "
        yield f"At {peers.power_w:.0f} W it is {least}{_by(peers.offset_k)} than {whom}."
        if peers.slot_offset_k is not None:
            yield f"It is {_by(peers.slot_offset_k)} than the same slot in other hosts."
        if peers.position_offset_k is not None:
            yield f"Its whole host is {_by(peers.position_offset_k)} than the others."


def _by(offset_k: float) -> str:
    return f"{abs(offset_k):.1f} K {'hotter' if offset_k > 0 else 'cooler'}"


def _position(story: Story) -> Iterator[str]:
    at = story.found.position
    parts = {
        "rack": at.rack,
        "height": at.height,
        "zone": at.zone,
        "loop": at.loop,
        "place": at.loop_order,
    }
    named = [
        f"{k} {v:g}" if isinstance(v, float) else f"{k} {v}"
        for k, v in parts.items()
        if v is not None
    ]
    if named:
        yield f"In {', '.join(named)}."
    for gradient in story.fleet.gradients:
        if gradient.name == getattr(at, gradient.along):
            yield f"The {gradient.along} goes {gradient.span_k:+.1f} K from {gradient.ends}."
    own_id = story.figures.device.id
    for stay in [stay for stay in story.past.occupants if stay.device_id != own_id][-1:]:
        mean = f", averaging {stay.mean_c:.0f} °C" if stay.mean_c is not None else ""
        yield f"Until {local_date(stay.last_s)} its slot held {stay.device_id}{mean}."
    for stay in story.past.stays[-2:-1]:
        yield f"Until {local_date(stay.last_s)} it sat in {stay.host}, slot {stay.index}."


def _drift(story: Story) -> Iterator[str]:
    drift = story.found.drift
    if drift is None:
        yield "Unknown: it takes five days of readings with power."
        return
    change = drift.resistance_change
    resistance = "" if change is None else f"resistance {change:+.1%}, "
    yield (
        f"Against its {drift.baseline_days}-day baseline: {resistance}"
        f"{drift.level_change_k:+.1f} K at the same power."
    )
    if drift.explained_by:
        yield f"That is put down to {_EXPLANATIONS[drift.explained_by]}."


def _unseen(story: Story) -> Iterator[str]:
    found = story.found
    if ranges := [f"{_part(e.part)} {e.low_c:.0f}–{e.high_c:.0f} °C" for e in found.estimates]:
        yield f"Estimates, not readings: {', '.join(ranges)}."
    for status in ("measured", "estimated", "unobservable"):
        if parts := [_part(part) for part, known in found.coverage.items() if known == status]:
            yield f"{status.capitalize()}: {', '.join(parts)}."


def _throttling(story: Story) -> Iterator[str]:
    cost = story.found.throttling
    if cost and not cost.throttled_s:
        yield "It has not been slowed for heat."
    elif cost:
        assumed = " (at an assumed slowdown)" if cost.basis == "assumed" else ""
        slowed, lost = duration(cost.throttled_s), duration(cost.lost_s)
        yield f"Slowed for heat for {slowed}, which lost {lost}{assumed}."
        if cost.added_minutes_above is not None and cost.added_wear_hours is not None:
            yield (
                f"By estimate, that changed its time above the threshold by "
                f"{cost.added_minutes_above:+.0f} minutes and its wear by "
                f"{cost.added_wear_hours:+.2f} hours."
            )


def _links(story: Story) -> Iterator[str]:
    worst = sorted(story.found.links, key=lambda link: (not link.rising, -link.per_hour))
    for link in worst[:_LINKS_NAMED]:
        name = "All links" if link.link is None else f"Link {link.link}"
        trend = "rising" if link.rising else "no clear rise"
        yield f"{name}: {link.per_hour:.4g} {COUNTER_WORDS[link.counter]} an hour, {trend}."
    for relation in story.fleet.fabric[:1] if worst else ():
        low, high = relation.interval
        yield (
            f"Over {relation.devices} GPUs, errors correlate with "
            f"{relation.history.replace('_', ' ')} at {relation.correlation:+.2f} "
            f"({low:+.2f} to {high:+.2f}), which shows no cause."
        )


def _fatigue(story: Story) -> Iterator[str]:
    if fatigue := story.found.fatigue:
        low, high = (
            f"{s:.2%}" if s >= _LEAST_SHARE else "under 0.01%" for s in fatigue.share_range
        )
        share = low if low == high else f"between {low} and {high}".replace("under 0.01%", "0")
        yield f"It has used {share} of the package's cycle budget, by estimate."
        if (fatigue.share_per_year or 0) >= 10 * _LEAST_SHARE:
            yield f"At its recent pace it uses {fatigue.share_per_year:.1%} or more a year."
        if die := (story.figures.lifetime or story.figures.period).sensors.get("die"):
            yield (
                f"Counted as 40↔80 °C cycles, the package went through "
                f"{die.package_reference_cycles:,.2f} and the die through "
                f"{die.reference_cycles:,.2f}."
            )
        yield "Use before monitoring began is unknown."


def _upkeep(story: Story) -> Iterator[str]:
    key, host = story.figures.device.id, story.figures.device.host
    jobs = [
        f"{JOB_WORDS[due.job]} {'now' if due.overdue else local_date(due.due_s)}"
        for due in story.fleet.due
        if due.host == host and (key in due.device_ids or not due.evidence)
    ]
    if jobs:
        yield f"Due: {', '.join(jobs)}."
    for job in story.past.maintenance[:1]:
        yield f"Last done: {JOB_WORDS[job.job]}, {local_date(job.time_s)}; {gain_words(job)}."


def _part(name: str) -> str:
    return _PARTS.get(name, name.replace("_", " "))
