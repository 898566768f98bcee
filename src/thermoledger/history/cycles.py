"""Totals of rainflow cycles that can be joined in time order."""

from collections.abc import Sequence

import msgspec
import numpy as np

from thermoledger.history.ageing import reference_cycles
from thermoledger.history.rainflow import Rainflow, Rainflows
from thermoledger.model.series import Floats

MIN_RANGE_K = 3
# So that 91.1 − 88.1 is a range of 3 K, whichever way the floats round.
_ROUNDING_K = 1e-9


class Cycles(msgspec.Struct, frozen=True, array_like=True):
    closed_by_range: Floats  # counts, indexed by the range in whole kelvin
    closed_reference_cycles: float
    residue_c: Floats

    def totals(self) -> tuple[Floats, float]:
        """Counts by range, and reference cycles, with the residue as half cycles."""
        by_range, damage = _tally(self.residue_c[:-1], self.residue_c[1:])
        return _added([self.closed_by_range, by_range / 2]), (
            self.closed_reference_cycles + damage / 2
        )


def cycles_of(counted: Rainflow, earlier: Sequence[Cycles] = ()) -> Cycles:
    """`counted` as totals, on top of what had closed in the parts whose residues it joins."""
    by_range, damage = _tally(*counted.ends)
    return Cycles(
        _added([by_range, *(part.closed_by_range for part in earlier)]),
        damage + sum(part.closed_reference_cycles for part in earlier),
        counted.residue,
    )


def cycles_of_each(counted: Rainflows) -> list[Cycles]:
    range_k = np.abs(counted.ends[1] - counted.ends[0])
    large = range_k >= MIN_RANGE_K - _ROUNDING_K
    range_k, owners, count = range_k[large], counted.owners[large], len(counted.residues)
    damage = reference_cycles(range_k, np.maximum(*counted.ends)[large])
    whole_k = (range_k + _ROUNDING_K).astype(np.intp)
    width = int(whole_k.max(initial=0)) + 1
    table = np.bincount(owners * width + whole_k, minlength=count * width).reshape(count, width)
    lengths = ((table > 0) * np.arange(1, width + 1)).max(axis=1).tolist()
    by_range = [row[:length] for row, length in zip(table.astype(np.float64), lengths, strict=True)]
    totals = np.bincount(owners, damage, count).astype(np.float64).tolist()
    return list(map(Cycles, by_range, totals, counted.residues))


def joined_residues(parts: Sequence[Cycles]) -> Floats:
    return np.concatenate([part.residue_c for part in parts])


def _tally(starts_c: Floats, stops_c: Floats) -> tuple[Floats, float]:
    range_k = np.abs(stops_c - starts_c)
    (counted,) = (range_k >= MIN_RANGE_K - _ROUNDING_K).nonzero()
    if not len(counted):
        return np.zeros(0), 0.0
    range_k = range_k[counted]
    peak_c = np.maximum(starts_c[counted], stops_c[counted])
    by_range = np.bincount((range_k + _ROUNDING_K).astype(np.intp)).astype(np.float64)
    return by_range, float(reference_cycles(range_k, peak_c).sum())


def _added(histograms: list[Floats]) -> Floats:
    if len(histograms) == 1:
        return histograms[0]
    # Padded as bytes, since a numpy call for each of a day's hours costs several times more.
    size = max(map(len, histograms))
    rows = b"".join([row.tobytes().ljust(size * row.itemsize, b"\0") for row in histograms])
    total: Floats = np.frombuffer(rows).reshape(len(histograms), size).sum(axis=0)
    return total
