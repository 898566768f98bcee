"""Finds the highest clock cap that keeps a temperature just under a ceiling.

It cuts at once and gives back slowly. A die answers a clock change within seconds, so a cap that
sprang back in every pause would meet the next burst of work too high. Speed also grows much more
slowly with the clock than heat does, so a steady cap does more work than a swinging one.
"""

import math

CLOCK_STEP_MHZ = 15
# Room for the rise that a burst of work causes before the next reading can show it.
MARGIN_K = 1.25
# The response that cuts are sized for: kelvin per e-fold of the clock, and how quickly.
FAST_RISE_K = 36.0
FAST_TIME_CONSTANT_S = 2.0
# The cap grows by this share for each second and each kelvin of room, up to a few kelvin.
GROWTH_PER_K_S = 0.004
MAX_ROOM_K = 3.0
MAX_GROWTH_PER_K = 0.02
DEEPEST_CUT = 0.75
# A rise above this in one second (and with the root of longer times) waits for a second reading.
WILD_RISE_K = 10.0


class Governor:
    """One GPU's cap. Times are seconds on any clock that does not step."""

    def __init__(self, ceiling_c: float, *, lowest_mhz: int, highest_mhz: int) -> None:
        self._target_c = ceiling_c - MARGIN_K
        self._lowest_mhz = min(lowest_mhz, highest_mhz)
        self._highest_mhz = highest_mhz
        self._exact_mhz = float(highest_mhz)
        self._previous: tuple[float, float] | None = None
        self._doubting = False
        self.cap_mhz: int | None = None  # None while nothing needs holding back

    @property
    def allowed_mhz(self) -> int:
        return self.cap_mhz or self._highest_mhz

    def set_ceiling(self, ceiling_c: float) -> None:
        self._target_c = ceiling_c - MARGIN_K

    def resume(self, cap_mhz: int) -> None:
        """Starts from an earlier governor's cap."""
        self._exact_mhz = float(cap_mhz)
        self._settle()

    def observe(
        self,
        now_s: float,
        hottest_c: float,
        clock_mhz: float | None = None,
        *,
        may_raise: bool = True,
        floor_mhz: float = 0.0,
    ) -> int | None:
        """The cap after a new reading. Without readings, do not call: the cap then stays."""
        if self._previous is None:
            self._previous = (now_s, hottest_c)
            return self.cap_mhz
        previous_s, previous_c = self._previous
        elapsed_s, rise_k = now_s - previous_s, hottest_c - previous_c
        if elapsed_s <= 0:
            return self.cap_mhz
        is_wild = abs(rise_k) > WILD_RISE_K * math.sqrt(min(max(elapsed_s, 1), 4))
        self._doubting = is_wild and not self._doubting
        if self._doubting:
            return self.cap_mhz
        self._previous = (now_s, hottest_c)

        # Readings closer than a second apart differ mostly by noise: each does a part of the job.
        share, ahead_s = min(elapsed_s, 1), max(elapsed_s, 1)
        lasting = math.exp(-ahead_s / FAST_TIME_CONSTANT_S)
        room_k = self._target_c - (hottest_c + max(rise_k, 0) * lasting)
        if room_k < 0:
            least_mhz = min(floor_mhz, self._exact_mhz)
            self._cut(share * room_k / (FAST_RISE_K * (1 - lasting)), clock_mhz)
            self._exact_mhz = max(self._exact_mhz, least_mhz)
        elif may_raise:
            growth_per_k = min(GROWTH_PER_K_S * elapsed_s, MAX_GROWTH_PER_K)
            self._exact_mhz *= 1 + growth_per_k * min(room_k, MAX_ROOM_K)
        return self._settle()

    def _cut(self, log_change: float, clock_mhz: float | None) -> None:
        # A cap above the running clock does nothing, so the cut starts from that clock.
        if clock_mhz is not None and clock_mhz < self._exact_mhz:
            self._exact_mhz = max(clock_mhz, self._exact_mhz * DEEPEST_CUT)
        self._exact_mhz *= max(math.exp(log_change), DEEPEST_CUT)

    def _settle(self) -> int | None:
        self._exact_mhz = min(max(self._exact_mhz, self._lowest_mhz), self._highest_mhz)
        if self._exact_mhz >= self._highest_mhz:
            self.cap_mhz = None
        else:
            stepped_mhz = int(self._exact_mhz // CLOCK_STEP_MHZ) * CLOCK_STEP_MHZ
            self.cap_mhz = max(stepped_mhz, self._lowest_mhz)
        return self.cap_mhz
