"""Gives a GPU that shares its board with the CPU the board's temperature too."""

import functools
import re
from collections.abc import Iterable

from thermoledger.model import channels
from thermoledger.model.readings import Reading

MAX_BOARD_AGE_S = 15.0

_SHARED_BOARD = re.compile(r"\b(GB10|Spark|Jetson|Orin|Thor|Tegra|Xavier)\b", re.IGNORECASE)


@functools.lru_cache(maxsize=256)
def shares_board(model_name: str | None) -> bool:
    return bool(model_name and _SHARED_BOARD.search(model_name))


class SharedBoard:
    """Takes every source's readings, on any thread, since zones and GPUs have different ones."""

    def __init__(self) -> None:
        self._latest: dict[str | None, tuple[float, float]] = {}

    def apply(self, readings: Iterable[Reading]) -> None:
        """Adds `board` in place. A stale board temperature is unknown, so it is left out."""
        for reading in readings:
            device = reading.device
            if device.kind == "host" and channels.BOARD in reading.values:
                self._latest[device.host] = (reading.time_s, reading.values[channels.BOARD])
            elif shares_board(device.name) and (latest := self._latest.get(device.host)):
                time_s, board_c = latest
                if abs(reading.time_s - time_s) <= MAX_BOARD_AGE_S:
                    reading.values.setdefault(channels.BOARD, board_c)
