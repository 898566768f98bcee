"""One device's readings and summaries, in blocks of time."""

from collections.abc import Mapping
from typing import NamedTuple

from thermoledger.history.summary import Summary
from thermoledger.model.series import Track
from thermoledger.store import codec
from thermoledger.store.database import Connection
from thermoledger.store.schema import readings, summaries

HOUR_S = 3600
DAY_S = 24 * HOUR_S
MONTH_S = 32 * DAY_S  # only there to keep lifetime totals quick, so it needs no calendar

_READINGS = (
    "SELECT start_s, data FROM readings "
    "WHERE device_id = ? AND start_s BETWEEN ? AND ? ORDER BY start_s"
)
_SUMMARIES = (
    "SELECT start_s, first_s, last_s, data FROM summaries "
    "WHERE device_id = ? AND start_s BETWEEN ? AND ? AND span_s = ? ORDER BY start_s"
)


class SummaryBlock(NamedTuple):
    start_s: int
    first_s: float
    last_s: float
    data: bytes

    def summary(self) -> Summary:
        return codec.unpack_summary(self.data)


def block_start_s(time_s: float, span_s: int) -> int:
    return int(time_s // span_s) * span_s


class Blocks:
    """Ranges here take in every block that holds a moment from `first_s` to `last_s`."""

    def __init__(self, connection: Connection, device_id: str) -> None:
        self._connection = connection
        self._device_id = device_id

    def readings(self, first_s: float, last_s: float) -> dict[int, dict[str, Track]]:
        rows = self._connection.execute(_READINGS, self._range(HOUR_S, first_s, last_s))
        return {start_s: codec.unpack_tracks(data) for start_s, data in rows}

    def summaries(self, span_s: int, first_s: float, last_s: float) -> list[SummaryBlock]:
        rows = self._connection.execute(_SUMMARIES, (*self._range(span_s, first_s, last_s), span_s))
        return list(map(SummaryBlock._make, rows))

    def save_readings(self, by_hour: Mapping[int, dict[str, Track]]) -> None:
        rows = [
            (self._device_id, start_s, codec.pack_tracks(tracks))
            for start_s, tracks in by_hour.items()
        ]
        readings.upsert(self._connection, rows)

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
