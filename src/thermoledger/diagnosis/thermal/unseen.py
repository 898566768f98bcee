"""Temperatures that no sensor reads, as ranges that widen with load. They are rules of thumb."""

from collections.abc import Collection, Mapping

import msgspec

from thermoledger.model import channels

ABOVE_SENSOR_AT_IDLE_K = (0.0, 2.0)
ABOVE_SENSOR_UNDER_LOAD_K = (10.0, 20.0)
# Going by another part's sensor adds this much to each end of the range.
FAR_SENSOR_K = 5.0
_NEAREST_SENSORS = {
    "hbm_interior": channels.MEMORY,
    "interposer": channels.DIE,
    "vrm_junction": channels.VRM,
}


class Estimate(msgspec.Struct, frozen=True):
    part: str
    low_c: float
    high_c: float
    sensor: str  # the one that it is based on
    estimate: bool = True


def load_share(
    now: Mapping[str, float], power_limit_w: float | None, peak_w: float | None
) -> float | None:
    scales = (
        (channels.POWER_W, power_limit_w),
        (channels.UTILIZATION_PCT, 100.0),
        (channels.POWER_W, peak_w),
    )
    shares = (now[channel] / full for channel, full in scales if full and channel in now)
    return next((min(max(share, 0.0), 1.0) for share in shares), None)


def estimates(now: Mapping[str, float], load: float | None, has_hbm: bool) -> list[Estimate]:
    """With the load unknown, a range runs from its idle low to its loaded high."""
    least, most = (0.0, 1.0) if load is None else (load, load)
    found = []
    for part, nearest in _NEAREST_SENSORS.items():
        sensor = nearest if nearest in now else channels.DIE
        if sensor not in now or not (has_hbm or part == "vrm_junction"):
            continue
        margin_k = 0.0 if sensor == nearest else FAR_SENSOR_K
        low_c = now[sensor] + _above_k(0, least) - margin_k
        high_c = now[sensor] + _above_k(1, most) + margin_k
        found.append(Estimate(part, round(low_c, 1), round(high_c, 1), sensor))
    return found


def coverage(sensors: Collection[str], has_hbm: bool) -> dict[str, str]:
    """How well each part's temperature is known."""
    from_die = "estimated" if channels.DIE in sensors else "unobservable"
    hbm = "measured" if channels.MEMORY in sensors else from_die
    return {
        "die": "measured" if channels.DIE in sensors else "unobservable",
        "hbm": hbm if has_hbm else "unobservable",
        "package_bumps": from_die,
        "vrm": "measured" if channels.VRM in sensors else from_die,
        "nvlink_connectors": "unobservable",
        "board_traces": "unobservable",
    }


def _above_k(end: int, load: float) -> float:
    idle_k = ABOVE_SENSOR_AT_IDLE_K[end]
    return idle_k + (ABOVE_SENSOR_UNDER_LOAD_K[end] - idle_k) * load
