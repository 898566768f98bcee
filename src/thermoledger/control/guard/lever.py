"""Finds out whether a GPU's clock is what heats one of the host's sensors.

A sensor close to the GPU's own temperature is taken to follow the GPU. One far above it may be
heated by something else, most often the CPU, so the clock is cut for it only in stages. If a
stage does not cool it, the governor leaves that sensor alone.
"""

import math
from dataclasses import dataclass

# Under GPU load, a Spark's hottest zone is 8 to 12 K above the GPU; with busy CPU cores, 20 K.
FAR_ABOVE_GPU_K = 15.0
STAGE_SHARE = 0.7
STAGE_S = 15.0
RESPONSE_K = 1.0
# A sensor that was left alone is tried again once it has moved this far.
RETRY_K = 3.0


@dataclass(slots=True)
class _Stage:
    floor_mhz: float
    peak_c: float
    at_floor_since_s: float = math.inf


class LeverTrial:
    """One GPU's trial. Times are seconds on any clock that does not step."""

    def __init__(self, lowest_mhz: int) -> None:
        self._lowest_mhz = lowest_mhz
        self._stage: _Stage | None = None
        self._given_up_c: float | None = None

    @property
    def has_given_up(self) -> bool:
        return self._given_up_c is not None

    @property
    def floor_mhz(self) -> float:
        """How far the clock may be cut for the far sensor's sake."""
        return self._stage.floor_mhz if self._stage else 0.0

    def observe(self, now_s: float, far_c: float | None, target_c: float, cap_mhz: float) -> None:
        """`far_c` is the hottest host sensor that is far above the GPU, if there is one."""
        if far_c is None or far_c < target_c - RETRY_K:
            self._stage = self._given_up_c = None
            return
        if self._given_up_c is not None:
            if far_c < self._given_up_c + RETRY_K:
                return
            self._given_up_c = None
        stage = self._stage = self._stage or self._next_stage(far_c, cap_mhz)
        stage.peak_c = max(stage.peak_c, far_c)
        if far_c <= target_c or cap_mhz > stage.floor_mhz:
            stage.at_floor_since_s = math.inf
        elif far_c <= stage.peak_c - RESPONSE_K and cap_mhz > self._lowest_mhz:
            self._stage = self._next_stage(far_c, cap_mhz)
        elif now_s - stage.at_floor_since_s >= STAGE_S:
            self._stage, self._given_up_c = None, far_c
        else:
            stage.at_floor_since_s = min(stage.at_floor_since_s, now_s)

    def _next_stage(self, far_c: float, cap_mhz: float) -> _Stage:
        return _Stage(max(cap_mhz * STAGE_SHARE, self._lowest_mhz), far_c)
