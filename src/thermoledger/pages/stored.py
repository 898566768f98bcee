"""A chart's columns from the ledger, read at the coarsest detail that still fills them."""

from thermoledger.ledger.queries.device_history import DeviceHistory
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.pages.envelope import Envelope, Seams
from thermoledger.store.blocks import DAY_S, HOUR_S, block_start_s

# Readings are read this much at a time, which bounds memory at any sampling rate.
_PIECE_S = 6 * HOUR_S
# A reading from this far outside the chart may hold into it.
_MARGIN_S = 900.0


def fill(envelope: Envelope, history: DeviceHistory, settings: LedgerSettings) -> Envelope:
    """Where finer history is past its time, coarser history stands in for it."""

    def kept_since_s(days: int) -> int:
        return block_start_s(history.last_s - days * DAY_S, DAY_S)

    start_s = max(envelope.start_s, history.first_s)
    end_s = min(envelope.end_s, history.last_s + 1)
    if envelope.step_s < HOUR_S and start_s < end_s:
        oldest_s = kept_since_s(settings.keep_readings_days)
        _add_readings(envelope, history, max(start_s - _MARGIN_S, oldest_s), end_s + _MARGIN_S)
        end_s = min(end_s, oldest_s)
    if envelope.step_s < DAY_S and start_s < end_s:
        oldest_s = kept_since_s(settings.keep_hours_days)
        envelope.add_blocks(history.by_block(HOUR_S, max(start_s, oldest_s), end_s), HOUR_S)
        end_s = min(end_s, oldest_s)
    if start_s < end_s:
        envelope.add_blocks(history.by_block(DAY_S, start_s, end_s), DAY_S)
    return envelope


def _add_readings(envelope: Envelope, history: DeviceHistory, start_s: float, end_s: float) -> None:
    seams = Seams()
    while start_s < end_s:
        stop_s = min(block_start_s(start_s, _PIECE_S) + _PIECE_S, end_s)
        # Just short of the next hour, so that its block is not unpacked for nothing.
        envelope.add_tracks(seams.bridged(history.readings(start_s, stop_s - 1e-4).tracks))
        start_s = stop_s
