"""Which card a log is about, when it names only a slot that the ledger knows by UUID."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.slots import Slot, slots
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.words import utc_minute

_VENDOR_WORDS = {"nvidia", "amd", "geforce", "tesla", "gpu"}


class _Stay(NamedTuple):
    card: Device
    arrived_s: float
    left_s: float  # at the latest
    # Before and after these the card was in another slot.
    earliest_s: float
    latest_s: float


def may_be_one_card(one: Device, other: Device) -> bool:
    """False only where their model names differ. Tools shorten a name in their own ways."""
    first, second = (set((d.name or "").casefold().split()) - _VENDOR_WORDS for d in (one, other))
    return first <= second or second <= first


class Identities:
    def __init__(self, ledger: Ledger) -> None:
        self.joined: dict[str, str] = {}  # the card's id, by the slot's
        self._ledger = ledger

    def settle(self, spans: Iterable[tuple[Device, float, float]]) -> None:
        """Raise any question about a log's devices now, before any of it is stored."""
        whole: dict[str, tuple[Device, float, float]] = {}
        for device, first_s, last_s in spans:
            _, from_s, to_s = whole.get(device.id, (device, first_s, last_s))
            whole[device.id] = device, min(from_s, first_s), max(to_s, last_s)
        for span in whole.values():
            self.device_for(*span)

    def device_for(self, device: Device, first_s: float, last_s: float) -> Device:
        """The device under which to store these readings. Refuses where it could be two cards."""
        if device.kind != "gpu" or device.identity == "hardware" or device.host is None:
            return device
        stays = self._stays.get(Slot(device.host, device.index or 0), [])
        stays = [stay for stay in stays if may_be_one_card(device, stay.card)]
        possible = [s for s in stays if s.earliest_s <= last_s and first_s <= s.latest_s]
        # A card that was seen there both before and after a time rules out the others.
        certain = [s for s in possible if s.arrived_s <= first_s and last_s <= s.left_s]
        earlier = [s for s in possible if s.left_s < first_s][-1:]
        later = [s for s in possible if s.arrived_s > last_s][:1]
        during = [s for s in possible if s.arrived_s <= last_s and first_s <= s.left_s]
        if during:
            earlier = earlier if first_s < during[0].arrived_s else []
            later = later if last_s > during[-1].left_s else []
        cards = {stay.card.id: stay for stay in certain or [*earlier, *during, *later]}
        moved = any(first_s < s.earliest_s or last_s > s.latest_s for s in cards.values())
        if len(cards) > 1 or moved:
            seen = " or ".join(
                f"{key} (there from {utc_minute(stay.arrived_s)})" for key, stay in cards.items()
            )
            raise ThermoledgerError(
                f"the log names no UUID for {device.id}: is it {seen}{', or another' * moved}? "
                "Add a uuid column that says which, or keep the log apart under another --host."
            )
        for card_id in cards:
            self.joined[device.id] = card_id
            return replace(device, id=card_id, identity="hardware", index=device.index or 0)
        return device

    @cached_property
    def _stays(self) -> dict[Slot, list[_Stay]]:
        """In order of arrival. A slot that already has history of its own goes on with that."""
        self._ledger.load_journal()
        known = {each.device.id: each for each in self._ledger.devices()}
        moves: dict[str, list[tuple[float, Slot]]] = defaultdict(list)
        with self._ledger.database.reading() as connection:
            for found in slots(connection):
                moves[found.key].append((found.time_s, found.body))
        stays: dict[Slot, list[_Stay]] = defaultdict(list)
        for key, each in known.items():
            card = each.device
            if card.identity != "hardware" or not card.host:
                continue
            own = moves[key] or [(each.first_s, Slot(card.host, card.index))]
            for place, (arrived_s, slot) in enumerate(own):
                latest_s = own[place + 1][0] if own[place + 1 :] else math.inf
                earliest_s = arrived_s if place else -math.inf
                stay = _Stay(card, arrived_s, min(latest_s, each.last_s), earliest_s, latest_s)
                stays[slot].append(stay)
        return {
            slot: sorted(found, key=lambda stay: stay.arrived_s)
            for slot, found in stays.items()
            if f"{slot.host}/gpu{slot.index}" not in known
        }
