"""Reading one device's history: its stored blocks, and then what is still pending."""

import math
from collections.abc import Collection, Iterator
from itertools import pairwise

from thermoledger.history.periods import Period, period_between
from thermoledger.history.summary import Summary, join, latest_parts, lone_reading, summarise
from thermoledger.history.tracks import Tracks, concatenated, later_than
from thermoledger.model.series import Series
from thermoledger.store.blocks import (
    DAY_S,
    FINER_S,
    HOUR_S,
    MONTH_S,
    Blocks,
    SummaryBlock,
    block_start_s,
)
from thermoledger.store.devices import KnownDevice


class DeviceHistory:
    """Valid while its transaction is open. Periods include their start, and not their end."""

    def __init__(
        self,
        known: KnownDevice,
        blocks: Blocks,
        folded_to_s: float,
        pending: Tracks,
        rearm_k: float,
    ) -> None:
        self.device = known.device
        self.first_s = known.first_s
        self.last_s = known.last_s
        self._blocks = blocks
        self._folded_to_s = folded_to_s
        self._pending = Series(known.device, pending)
        self._rearm_k = rearm_k
        # A window and a lifetime read many of the same blocks.
        self._hours: dict[int, Tracks] = {}
        self._summaries: dict[bytes, Summary] = {}

    def readings(self, start_s: float, end_s: float) -> Series:
        """Every reading that has not expired. There may be none."""
        stored = self._blocks.readings(max(start_s, self.first_s), min(end_s, self.last_s))
        tracks = concatenated([*stored.values(), self._pending.tracks])
        return Series(self.device, tracks).between(start_s, end_s)

    def summary(self, start_s: float = -math.inf, end_s: float = math.inf) -> Summary:
        """Of the readings in a period. Where they have expired, its edges round to whole blocks."""
        return join(self._tiling(start_s, end_s), self._rearm_k)

    def period(self, start_s: float, end_s: float) -> Period:
        """As `summary`, with the time for which the readings around its edges hold into it."""
        inside = self._tiling(start_s, end_s)
        seen = latest_parts(inside).keys()
        before = self._beside(start_s - HOUR_S, start_s, -1, seen) if self.first_s < start_s else {}
        after = self._beside(end_s, end_s + HOUR_S, 0, seen) if self.last_s >= end_s else {}
        return Period(
            period_between(start_s, end_s, inside, before, after, self._rearm_k).summary,
            start_s if self.first_s < start_s <= self.last_s else None,
            end_s if self.first_s < end_s <= self.last_s else None,
        )

    def by_block(self, span_s: int, start_s: float, end_s: float) -> dict[int, Summary]:
        """The summary of each hour, or each UTC day, that has readings in the period."""
        first_s, last_s = max(start_s, self.first_s), min(end_s - 1e-3, self.last_s)
        if first_s > last_s:
            return {}
        found = {
            b.start_s: self._summary_of(b) for b in self._blocks.summaries(span_s, first_s, last_s)
        }
        open_s = block_start_s(max(first_s, self._folded_to_s), span_s)
        for block_s in range(open_s, int(last_s) + 1, span_s):
            if summary := self.summary(block_s, block_s + span_s):
                found[block_s] = summary
        return found

    def days(self, start_s: float, end_s: float) -> dict[int, Period]:
        """Each UTC day with readings. A reading that holds over midnight is split between days."""
        return self.periods(DAY_S, start_s, end_s)

    def periods(self, span_s: int, start_s: float, end_s: float) -> dict[int, Period]:
        """As `days`, for hours or for days."""
        found = self.by_block(span_s, start_s - span_s, end_s + span_s)
        padded = [{}, *found.values(), {}]
        return {
            block_s: period_between(
                block_s, block_s + span_s, [block], before, after, self._rearm_k
            )
            for block_s, (before, block), after in zip(
                found, pairwise(padded), padded[2:], strict=False
            )
            if start_s - span_s < block_s < end_s
        }

    def _tiling(self, start_s: float, end_s: float) -> list[Summary]:
        """Summaries, in order, of all the readings in a period: stored, and then pending."""
        start_s, end_s = max(start_s, self.first_s), min(end_s, self.last_s + 1)
        span_s = MONTH_S if end_s - start_s > MONTH_S else DAY_S
        parts = list(self._parts(span_s, start_s, end_s))
        latest = latest_parts(parts)
        if pending := later_than(latest, self._pending.between(start_s, end_s).tracks):
            parts.append(summarise(pending, latest, self._rearm_k))
        return parts

    def _parts(self, span_s: int, start_s: float, end_s: float) -> Iterator[Summary]:
        """Stored summaries that tile the period, as coarse as fit in it."""
        if start_s >= end_s or start_s > self._folded_to_s:
            return
        for block in self._blocks.summaries(span_s, start_s, end_s):
            if start_s <= block.first_s and block.last_s < end_s:
                yield self._summary_of(block)
            elif start_s <= block.last_s and block.first_s < end_s:
                yield from self._cut(block, span_s, start_s, end_s)
        if span_s != HOUR_S:
            open_s = block_start_s(self._folded_to_s, span_s)
            yield from self._parts(FINER_S[span_s], max(start_s, open_s), end_s)

    def _cut(
        self, block: SummaryBlock, span_s: int, start_s: float, end_s: float
    ) -> Iterator[Summary]:
        from_s, to_s = max(start_s, block.start_s), min(end_s, block.start_s + span_s)
        if span_s == HOUR_S and (tracks := self._hour(block.start_s)):
            inside = Series(self.device, tracks).between(from_s, to_s)
            yield summarise(inside.tracks, None, self._rearm_k)
        elif span_s != HOUR_S and self._blocks.summaries(
            FINER_S[span_s], block.first_s, block.first_s
        ):
            yield from self._parts(FINER_S[span_s], from_s, to_s)
        elif start_s <= (block.first_s + block.last_s) / 2 < end_s:
            yield self._summary_of(block)

    def _summary_of(self, block: SummaryBlock) -> Summary:
        if block.data not in self._summaries:
            self._summaries[block.data] = self._blocks.summary_of(block)
        return self._summaries[block.data]

    def _hour(self, start_s: int) -> Tracks:
        if start_s not in self._hours:
            self._hours[start_s] = self._blocks.readings(start_s, start_s).get(start_s, {})
        return self._hours[start_s]

    def _beside(self, start_s: float, end_s: float, row: int, wanted: Collection[str]) -> Summary:
        """The wanted channels' first (0) or last (-1) readings in a period of an hour."""
        sources = [block_start_s(start_s, HOUR_S), block_start_s(end_s, HOUR_S), None]
        nearest: Summary = {}
        for hour_s in reversed(sources) if row else sources:
            if len(nearest) == len(wanted):
                break
            tracks = self._pending.tracks if hour_s is None else self._hour(hour_s)
            for name, track in Series(self.device, tracks).between(start_s, end_s).tracks.items():
                if name in wanted and name not in nearest:
                    time_s, value = float(track.time_s[row]), float(track.values[row])
                    nearest[name] = lone_reading(name, time_s, value, float(track.interval_s))
        return nearest
