"""One device's readings and summaries, in blocks of time."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from thermoledger.history.summary import REARM_K, Summary, join, summarise
from thermoledger.model.series import Track
from thermoledger.store import codec, damage
from thermoledger.store.database import Connection, first_column
from thermoledger.store.schema import readings, summaries

HOUR_S = 3600
DAY_S = 24 * HOUR_S
MONTH_S = 32 * DAY_S  # only there to keep lifetime totals quick, so it needs no calendar
FINER_S = {MONTH_S: DAY_S, DAY_S: HOUR_S}

_READINGS = (
    "SELECT start_s, data FROM readings "
    "WHERE device_id = ? AND start_s BETWEEN ? AND ? ORDER BY start_s"
)
_OF_SPAN = "device_id = ? AND start_s BETWEEN ? AND ? AND span_s = ?"
_SUMMARIES = (
    "SELECT span_s, start_s, first_s, last_s, data FROM summaries "
    f"WHERE {_OF_SPAN} ORDER BY start_s"
)


class SummaryBlock(NamedTuple):
    span_s: int
    start_s: int
    first_s: float
    last_s: float
    data: bytes


def block_start_s(time_s: float, span_s: int) -> int:
    return int(time_s // span_s) * span_s


class Blocks:
    """Ranges here take in every block that holds a moment from `first_s` to `last_s`."""

    def __init__(self, connection: Connection, device_id: str, rearm_k: float = REARM_K) -> None:
        self._connection = connection
        self._device_id = device_id
        self._rearm_k = rearm_k

    def readings(self, first_s: float, last_s: float) -> dict[int, dict[str, Track]]:
        rows = self._connection.execute(_READINGS, self._range(HOUR_S, first_s, last_s))
        hours = {}
        for start_s, data in rows:
            try:
                hours[start_s] = codec.unpack_tracks(data)
            except codec.DamagedError:
                damage.note(readings, self._device_id, start_s)
        return hours

    def summaries(self, span_s: int, first_s: float, last_s: float) -> list[SummaryBlock]:
        rows = self._connection.execute(_SUMMARIES, (*self._range(span_s, first_s, last_s), span_s))
        return list(map(SummaryBlock._make, rows))

    def summary_of(self, block: SummaryBlock) -> Summary:
        """A damaged one is worked out again from finer records, and is empty if there are none."""
        try:
            return codec.unpack_summary(block.data)
        except codec.DamagedError:
            damage.note(summaries, self._device_id, block.span_s, block.start_s)
            return self.from_finer(block.span_s, block.start_s)

    def from_finer(self, span_s: int, start_s: int) -> Summary:
        if span_s != HOUR_S:
            parts = self.summaries(FINER_S[span_s], start_s, start_s + span_s - 1)
            return join(map(self.summary_of, parts), self._rearm_k)
        if not (tracks := self.readings(start_s, start_s).get(start_s)):
            return {}
        earlier = self.summaries(HOUR_S, start_s - HOUR_S, start_s - HOUR_S)
        before = [codec.unpack_summary(b.data) for b in earlier if codec.is_whole(b.data)]
        return summarise(tracks, before[0] if before else None, self._rearm_k)

    def roll_up(self, days_s: Collection[int], last_s: float) -> None:
        """Summarise these days, and their months, as far as they have ended by the last reading."""
        for span_s in (DAY_S, MONTH_S):
            starts_s = {block_start_s(day_s, span_s) for day_s in days_s}
            ended = [start_s for start_s in starts_s if start_s + span_s <= last_s]
            self.save_summaries(span_s, {each: self.from_finer(span_s, each) for each in ended})

    def has_hours(self, day_s: int) -> bool:
        query = f"SELECT 1 FROM summaries WHERE {_OF_SPAN} LIMIT 1"
        values = *self._range(HOUR_S, day_s, day_s + DAY_S - 1), HOUR_S
        return bool(self._connection.execute(query, values).fetchall())

    def extent_s(self) -> tuple[float, float] | None:
        """The times of the first and the last reading that hours and days account for."""
        query = (
            "SELECT min(first_s), max(last_s) FROM summaries WHERE device_id = ? AND span_s <= ?"
        )
        first_s, last_s = self._connection.execute(query, (self._device_id, DAY_S)).fetchone()
        return None if first_s is None else (first_s, last_s)

    def last_of_each_day_s(self, until_s: float, count: int) -> list[float]:
        """For the latest days that have ended."""
        query = f"SELECT last_s FROM summaries WHERE {_OF_SPAN} ORDER BY start_s DESC LIMIT ?"
        values = *self._range(DAY_S, 0, until_s), DAY_S, count
        return first_column(self._connection.execute(query, values))

    def remove_readings(self, hour_s: int) -> None:
        readings.delete(self._connection, (self._device_id, hour_s))

    def remove_summaries(self, span_s: int, first_s: float, last_s: float) -> None:
        values = *self._range(span_s, first_s, last_s), span_s
        self._connection.execute(f"DELETE FROM summaries WHERE {_OF_SPAN}", values)

    def save_readings(self, by_hour: Mapping[int, dict[str, Track]]) -> None:
        rows = [
            (self._device_id, start_s, codec.pack_tracks(tracks))
            for start_s, tracks in by_hour.items()
        ]
        readings.upsert(self._connection, rows)

    def save_hours(self, tracks: dict[str, Track], edges_s: Sequence[int]) -> None:
        """The same as `save_readings`, for readings that have yet to be cut into these hours."""
        packed = zip(edges_s, codec.pack_each(tracks, edges_s), strict=False)
        readings.upsert(
            self._connection, [(self._device_id, s, data) for s, data in packed if data]
        )

    def save_summaries(self, span_s: int, by_start: Mapping[int, Summary]) -> None:
        rows = [
            (
                self._device_id,
                span_s,
                start_s,
                min(part.first_s for part in summary.values()),
                max(part.last_s for part in summary.values()),
                codec.pack(summary),
            )
            for start_s, summary in by_start.items()
            if summary
        ]
        summaries.upsert(self._connection, rows)

    def expire(self, readings_before_s: float, hours_before_s: float) -> None:
        """Whole days at a time, so that a day has either all of its hours or none."""
        self._connection.execute(
            "DELETE FROM readings WHERE device_id = ? AND start_s < ?",
            (self._device_id, block_start_s(readings_before_s, DAY_S)),
        )
        self._connection.execute(
            "DELETE FROM summaries WHERE device_id = ? AND span_s = ? AND start_s < ?",
            (self._device_id, HOUR_S, block_start_s(hours_before_s, DAY_S)),
        )

    def _range(self, span_s: int, first_s: float, last_s: float) -> tuple[str, int, int]:
        return self._device_id, block_start_s(first_s, span_s), block_start_s(last_s, span_s)
