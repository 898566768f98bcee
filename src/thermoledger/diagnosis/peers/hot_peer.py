"""Puts a hot GPU, a hot host and a GPU that its neighbour heats into the words of a finding."""

import msgspec

from thermoledger.diagnosis.findings import Confidence, Finding, evidence
from thermoledger.diagnosis.peers.neighbours import Neighbour


class Peers(msgspec.Struct):
    offset_k: float  # from the median of its peers
    power_w: float
    count: int
    scope: str
    slot_offset_k: float | None = None  # from the same slot of other hosts
    position_offset_k: float | None = None  # its host, from the other hosts
    own_power_w: float | None = None  # set if it ran at another power: the offset is then a least


def hot_device(
    peers: Peers, where: str, unusual_k: float | None, confidence: Confidence
) -> Finding:
    whom = f"the median of {peers.count} peers" if peers.count > 1 else "its peer"
    hotter = f"{peers.offset_k:.0f} K hotter than {whom} in {where}"
    if peers.own_power_w is None:
        reason = f"At {peers.power_w:.0f} W it runs {hotter}"
    elif peers.own_power_w < peers.power_w:
        reason = f"At only {peers.own_power_w:.0f} W it runs {hotter} at {peers.power_w:.0f} W"
    else:
        reason = f"Allowing for its {peers.own_power_w:.0f} W, it runs at least {hotter}"
    if unusual_k is not None:
        reason += f", {unusual_k:.0f} K more than is usual for its slot"
    return Finding(
        kind="hot_peer",
        cause="device",
        reason=f"{reason}.",
        confidence=confidence,
        next_step="Check its airflow or coolant flow, then its paste. "
        "Swap it with a peer to tell the slot from the card.",
        evidence=evidence(
            offset_k=peers.offset_k,
            power_w=peers.power_w,
            own_power_w=peers.own_power_w,
            peers=peers.count,
            beyond_slot_k=unusual_k,
        ),
    )


def hot_host(offset_k: float, power_w: float, others: int, confidence: Confidence) -> Finding:
    return Finding(
        kind="hot_peer",
        cause="host",
        reason=f"At {power_w:.0f} W the GPUs of its host run {offset_k:.0f} K hotter than those "
        f"of {others} other hosts.",
        confidence=confidence,
        next_step="Check the host's fans or coolant flow, and its place in the rack.",
        evidence=evidence(offset_k=offset_k, power_w=power_w, peers=others),
    )


def heated_device(neighbour: Neighbour) -> Finding:
    reason = (
        f"The load of its neighbour {neighbour.label} heats it by {neighbour.heats_k:.0f} K."
        if neighbour.measured
        else f"It idles {neighbour.heats_k:.0f} K hotter than its peers, probably because its "
        f"neighbour {neighbour.label} is under load."
    )
    return Finding(
        kind="hot_peer",
        cause="neighbour",
        reason=reason,
        confidence="medium" if neighbour.measured else "low",
        next_step="Leave a slot free between the two cards, blow air between them, or lower the "
        "neighbour's power limit.",
        evidence=evidence(offset_k=neighbour.heats_k),
    )
