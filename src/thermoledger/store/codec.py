"""Readings and summaries as bytes: MessagePack in a checksummed Zstandard frame."""

import threading
from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from thermoledger.history.summary import Summary
from thermoledger.model.series import Cuts, Floats, Track
from thermoledger.store.database import StoreError

T = TypeVar("T")

# Times are kept to a millisecond, and values to a thousandth of their unit.
STEPS_PER_UNIT = 1000
# A column with a larger value is kept as floats, after one byte that makes its length odd.
_LARGEST_IN_STEPS = 2.0**51 / STEPS_PER_UNIT
_FLOATS = b"f"
_STORED_FLOAT = np.dtype("<f8")


# A damaged frame may claim any size, and a damaged row may give text for bytes.
_DAMAGE = (zstandard.ZstdError, MemoryError, OverflowError, TypeError)


class DamagedError(StoreError):
    pass


class _StoredTrack(msgspec.Struct, array_like=True):
    times: int  # which of the time columns; channels that are read together share one
    values: bytes
    interval_s: float


class _Codecs(threading.local):
    """Zstandard's contexts are costly to make, and not safe to share between threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def pack(value: object) -> bytes:
    return _codecs.compressor.compress(msgspec.msgpack.encode(value, enc_hook=_array_bytes))


def unpack(data: bytes, shape: type[T]) -> T:
    try:
        plain = _codecs.decompressor.decompress(data)
        return msgspec.msgpack.decode(plain, type=shape, dec_hook=_array)
    except (*_DAMAGE, msgspec.DecodeError) as error:
        raise DamagedError(f"a stored record is damaged ({error})") from error


def is_whole(data: bytes) -> bool:
    """Whether its checksum holds."""
    try:
        _codecs.decompressor.decompress(data)
    except _DAMAGE:
        return False
    return True


def unpack_summary(data: bytes) -> Summary:
    return unpack(data, Summary)


def as_stored(tracks: dict[str, Track]) -> dict[str, Track]:
    """The tracks as they would come back from the store."""
    stored = {}
    times: dict[int, tuple[Floats, slice | NDArray[np.bool_]]] = {}
    for channel, track in tracks.items():
        if id(track.time_s) not in times:
            time_s = rounded(track.time_s)
            distinct = np.ones(len(track), dtype=np.bool_)
            np.greater(time_s[1:], time_s[:-1], out=distinct[1:])
            kept = slice(None) if distinct.all() else distinct
            times[id(track.time_s)] = time_s[kept], kept
        time_s, kept = times[id(track.time_s)]
        stored[channel] = Track(time_s, rounded(track.values[kept]), track.interval_s)
    return stored


def pack_tracks(tracks: dict[str, Track]) -> bytes:
    times = {id(track.time_s): track.time_s for track in tracks.values()}
    packed = {key: _column_bytes(time_s) for key, time_s in times.items()}
    return _pack_columns(
        (channel, packed[id(track.time_s)], _column_bytes(track.values), track.interval_s)
        for channel, track in tracks.items()
    )


def pack_each(tracks: dict[str, Track], edges_s: Sequence[float]) -> list[bytes | None]:
    """As `pack_tracks` for the readings between each pair of edges, or None if it has none."""
    stretches: list[list[tuple[str, bytes, bytes, float]]] = [[] for _ in edges_s[1:]]
    shared: dict[int, tuple[Cuts, list[bytes]]] = {}
    for channel, track in tracks.items():
        if id(track.time_s) not in shared:
            cuts = Cuts.of(track.time_s, edges_s)
            shared[id(track.time_s)] = cuts, _columns_bytes(track.time_s, cuts)
        cuts, times = shared[id(track.time_s)]
        for place, *both in zip(
            cuts.places, times, _columns_bytes(track.values, cuts), strict=True
        ):
            stretches[place].append((channel, both[0], both[1], track.interval_s))
    return [_pack_columns(columns) if columns else None for columns in stretches]


def _pack_columns(columns: Iterable[tuple[str, bytes, bytes, float]]) -> bytes:
    places: dict[bytes, int] = {}
    stored = {
        channel: _StoredTrack(places.setdefault(times, len(places)), values, float(interval_s))
        for channel, times, values, interval_s in columns
    }
    return pack((list(places), stored))


def unpack_tracks(data: bytes) -> dict[str, Track]:
    columns, stored = unpack(data, tuple[list[bytes], dict[str, _StoredTrack]])
    times_s = [_column(column) for column in columns]
    return {
        channel: Track(
            time_s := times_s[track.times], _column(track.values, len(time_s)), track.interval_s
        )
        for channel, track in stored.items()
    }


def rounded(values: Floats) -> Floats:
    return np.rint(values * STEPS_PER_UNIT) / STEPS_PER_UNIT


def _column_bytes(values: Floats) -> bytes:
    """Differences, zigzag-coded, with like bytes together: mostly zeros, which compress away."""
    low, high = values.min(), values.max()
    if not -_LARGEST_IN_STEPS < low <= high < _LARGEST_IN_STEPS:
        return _FLOATS + values.astype("<f8").tobytes()
    if low == high:
        values = values[:1]  # most counters never move; the reader repeats a lone value
    return _zigzag(values, 0).T.tobytes()


def _columns_bytes(values: Floats, cuts: Cuts) -> list[bytes]:
    bounds = zip(cuts.starts.tolist(), cuts.stops.tolist(), strict=True)
    if not np.abs(values).max() < _LARGEST_IN_STEPS:
        return [_column_bytes(values[first:stop]) for first, stop in bounds]
    planes = _zigzag(values, cuts.starts).T.copy()
    moves = np.minimum.reduceat(values, cuts.starts) < np.maximum.reduceat(values, cuts.starts)
    return [
        planes[:, first : stop if moved else first + 1].tobytes()
        for (first, stop), moved in zip(bounds, moves.tolist(), strict=True)
    ]


def _zigzag(values: Floats, starts: NDArray[np.intp] | int) -> NDArray[np.uint8]:
    """Eight bytes for each difference. A row in `starts` holds its whole value."""
    whole = np.rint(values * STEPS_PER_UNIT).astype("<i8")
    steps = np.empty_like(whole)
    np.subtract(whole[1:], whole[:-1], out=steps[1:])
    steps[starts] = whole[starts]
    zigzag: np.ndarray = (steps << 1) ^ (steps >> 63)
    return zigzag.view(np.uint8).reshape(-1, 8)


def _column(data: bytes, lone_value_repeats: int = 1) -> Floats:
    if len(data) % 8:
        return np.frombuffer(data[len(_FLOATS) :], "<f8")
    if len(data) == 8:
        lone = int.from_bytes(data, "little")
        return np.full(lone_value_repeats, ((lone >> 1) ^ -(lone & 1)) / STEPS_PER_UNIT)
    zigzag = np.frombuffer(data, np.uint8).reshape(8, -1).T.copy().view("<i8").ravel()
    values: Floats = np.cumsum((zigzag >> 1) ^ -(zigzag & 1)) / STEPS_PER_UNIT
    return values


def _array_bytes(value: object) -> object:
    if isinstance(value, np.ndarray):
        return (value if value.dtype is _STORED_FLOAT else value.astype(_STORED_FLOAT)).tobytes()
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(type(value))


def _array(_: type, data: bytes) -> Floats:
    return np.frombuffer(data, _STORED_FLOAT)
