"""Which backends probably hold a prompt's prefix in their cache. Only hashes are kept."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from zlib import crc32

BYTES_PER_TOKEN = 4
# Prefixes are compared at these lengths. They grow geometrically, so a prompt of any size
# costs a few look-ups, and a match is underestimated by a third at most.
CHECKPOINT_TOKENS = tuple(base << shift for shift in range(13) for base in (128, 192))
MAX_PREFIXES = 100_000
_CHECKPOINT_BYTES = tuple(tokens * BYTES_PER_TOKEN for tokens in CHECKPOINT_TOKENS)
_SPANS = tuple(enumerate(slice(*ends) for ends in pairwise((0, *_CHECKPOINT_BYTES))))


def estimate_tokens(size_bytes: int) -> int:
    return size_bytes // BYTES_PER_TOKEN


def prefix_hashes(prompt: bytes | memoryview, seed: int = 0) -> tuple[int, ...]:
    """One hash for each checkpoint that the prompt reaches. `seed` keeps models apart."""
    view = memoryview(prompt)
    hashes = []
    checksum = seed
    for level, span in _SPANS[: bisect_right(_CHECKPOINT_BYTES, len(view))]:
        checksum = crc32(view[span], checksum)
        hashes.append(checksum << 5 | level)
    return tuple(hashes)


class PrefixIndex:
    """The most recently seen prefixes, each with its holders as a mask of one bit per backend."""

    def __init__(self, capacity: int = MAX_PREFIXES) -> None:
        self._capacity = capacity
        self._holders: OrderedDict[int, int] = OrderedDict()

    def __len__(self) -> int:
        return len(self._holders)

    def record(self, hashes: Sequence[int], bit: int) -> int:
        """Note that a backend has seen a prompt. Returns how many tokens of it it had before."""
        index = self._holders
        levels_held = 0
        for prefix in hashes:
            holders = index.pop(prefix, 0)
            index[prefix] = holders | bit
            if holders & bit:
                levels_held += 1
            elif len(index) > self._capacity:
                index.popitem(last=False)
        return CHECKPOINT_TOKENS[levels_held - 1] if levels_held else 0

    def matches(self, hashes: Sequence[int]) -> list[tuple[int, int]]:
        """(holders, tokens matched), longest match first."""
        found: list[tuple[int, int]] = []
        longer = 0
        for level in range(len(hashes) - 1, -1, -1):
            holders = self._holders.get(hashes[level])
            if holders and holders != longer:
                found.append((holders, CHECKPOINT_TOKENS[level]))
                longer = holders
        return found

    def forget(self, bit: int) -> None:
        for prefix, holders in list(self._holders.items()):
            if holders & bit:
                self._holders[prefix] = holders & ~bit


def cached_tokens(matches: list[tuple[int, int]], bit: int) -> int:
    for holders, tokens in matches:
        if holders & bit:
            return tokens
    return 0
