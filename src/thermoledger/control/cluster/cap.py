"""How many of a pool's nodes or backends may be acted on at once."""

import math


def cap(share: float, count: int) -> int:
    return math.floor(share * count + 1e-9)
