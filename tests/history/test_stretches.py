from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pytest

from tests.support.series import GPU, MIDNIGHT_S
from thermoledger.history.cycles import Cycles
from thermoledger.history.stretches import summarise_apart, summarise_each
from thermoledger.history.summary import summarise
from thermoledger.model.series import Series, Track
from thermoledger.store import codec

EDGES_S = [MIDNIGHT_S + 600 * n for n in range(13)]


def rough_readings(rng):
    """With gaps, lone readings, ties, resets, and channels that are missing now and then."""
    steps_s = rng.choice([5, 30, 100, 1000], 300, p=[0.5, 0.46, 0.03, 0.01]) + rng.random(300)
    time_s = MIDNIGHT_S - 300 + steps_s.cumsum()
    columns = {
        "die": rng.choice([60.0, 61, 64, 70, 70, 85], 300),
        "memory": 70 + rng.normal(0, 3, 300).cumsum() % 50 - 80,
        "board": np.full(300, 40.0),
        "power_w": rng.uniform(100, 700, 300),
        "energy_j": rng.integers(0, 9, 300).cumsum() % 200 * rng.choice([1.0, 1e16]),
    }
    tracks = {name: Track(time_s, values, 30.0) for name, values in columns.items()}
    tracks["vrm"] = tracks["die"].select(rng.random(300) < 0.2)
    return Series(GPU, codec.as_stored(tracks))


def numbers(value):
    if isinstance(value, Cycles):  # rounding can make a steady package seem to turn
        moved = np.abs(np.diff(value.residue_c, prepend=np.inf)) > 1e-9
        value = msgspec.structs.replace(value, residue_c=value.residue_c[moved])
    if isinstance(value, msgspec.Struct):
        return [number for part in msgspec.structs.astuple(value) for number in numbers(part)]
    if value is None:
        return []
    return [len(value), *value.tolist()] if isinstance(value, np.ndarray) else [value]


@pytest.mark.parametrize("seed", range(25))
def test_stretches_summarised_and_packed_together_are_as_one_by_one(seed):
    whole = rough_readings(np.random.default_rng(seed))
    before = summarise(whole.between(0, EDGES_S[0]).tracks)
    tracks = whole.between(EDGES_S[0], EDGES_S[-1]).tracks
    found = zip(
        summarise_each(tracks, EDGES_S, before, 3), codec.pack_each(tracks, EDGES_S), strict=True
    )
    for edges_s, (summary, packed) in zip(pairwise(EDGES_S), found, strict=True):
        stretch = whole.between(*edges_s).tracks
        before = summarise(stretch, before, 3)
        assert packed == (codec.pack_tracks(stretch) if stretch else None)
        assert summary.keys() == before.keys()
        for channel, part in before.items():
            assert numbers(summary[channel]) == pytest.approx(numbers(part), rel=1e-9, abs=1e-9)


def test_unrelated_stretches_summarised_together_are_as_one_by_one():
    rng, stretches = np.random.default_rng(0), []
    for _ in range(60):
        whole, interval_s = rough_readings(rng), rng.choice([1.0, 30.0, 60.0])
        whole.tracks.update({k: replace(t, interval_s=interval_s) for k, t in whole.tracks.items()})
        tracks = whole.between(EDGES_S[0], EDGES_S[0] + rng.choice([20, 600, 3600])).tracks
        stretches.append((tracks, summarise(whole.between(0, EDGES_S[0]).tracks)))
    for stretch, summary in zip(stretches, summarise_apart(stretches, 3), strict=True):
        alone = summarise(*stretch, 3)
        assert list(summary) == list(alone)
        for channel, part in alone.items():
            assert numbers(summary[channel]) == pytest.approx(numbers(part), rel=1e-9, abs=1e-9)
