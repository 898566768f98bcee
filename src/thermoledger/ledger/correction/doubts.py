"""What looks wrong in a ledger that only a person can settle, each with how to settle it."""

from collections.abc import Iterable

from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.identities import may_be_one_card
from thermoledger.model.devices import Device
from thermoledger.model.series import CLOCK_SKEW_S
from thermoledger.model.words import device_label, utc_minute
from thermoledger.store import devices


def doubts(ledger: Ledger, known: Iterable[Device], now_s: float) -> list[str]:
    return list(filter(None, (future_readings(ledger, now_s), doubled_slots(known))))


def future_readings(ledger: Ledger, now_s: float) -> str | None:
    with ledger.database.reading() as connection:
        newest_s = devices.newest_s(connection)
    if ledger.pending.newest_s > now_s + CLOCK_SKEW_S:
        newest_s = max([newest_s, *(known.last_s for known in ledger.pending.devices())])
    if newest_s <= now_s + CLOCK_SKEW_S:
        return None
    return (
        f"the ledger has readings until {utc_minute(newest_s)}, which by this machine's clock is "
        "in the future. Live readings are still shown, but are not stored for times that those "
        "cover. Set the clock; or, if it is right, see `thermoledger forget --all --since now`"
    )


def doubled_slots(known: Iterable[Device]) -> str | None:
    """A slot that was recorded without a UUID before a card was read in it."""
    gpus = [device for device in known if device.kind == "gpu" and device.host]
    unnamed = {device.id: device for device in gpus if device.identity == "position"}
    pairs = [
        (twin, card)
        for card in gpus
        if card.identity == "hardware"
        and (twin := unnamed.get(device_label(card)))
        and may_be_one_card(twin, card)
    ]
    if not pairs:
        return None
    (twin, card), more = pairs[0], f" (and so for {len(pairs) - 1} more)" if pairs[1:] else ""
    return (
        f"is {twin.id}, which was recorded without a UUID, the card {card.id} that has been read "
        f"in that slot{more}? If so, `thermoledger forget {twin.id}` and import its log again, "
        "which then joins the card. If not, forget it and import it with another --host"
    )
