"""Above which temperature each kind of sensor runs up debt."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from thermoledger.history.levels import is_level
from thermoledger.history.summary import REARM_K
from thermoledger.model import channels

MAX_REARM_K = 50


@dataclass(frozen=True)
class Thresholds:
    overrides_c: Mapping[str, float] = field(default_factory=dict)
    rearm_k: float = REARM_K

    def __post_init__(self) -> None:
        for sensor, threshold_c in self.overrides_c.items():
            if channels.kind(sensor) != "temperature":
                known = ", ".join(channels.TEMPERATURES)
                raise ValueError(f"thresholds: `{sensor}` is not a sensor; sensors are {known}")
            if not (channels.is_possible_temperature(threshold_c) and is_level(threshold_c)):
                raise ValueError(
                    f"thresholds: `{sensor}` must be from -40 to 150 °C, with one decimal at most"
                )
        if not (0 <= self.rearm_k <= MAX_REARM_K and is_level(self.rearm_k)):
            raise ValueError(f"`rearm_k` must be from 0 to {MAX_REARM_K}, with one decimal at most")

    def of(self, sensor: str) -> float:
        family = channels.family(sensor)
        for_family_c = self.overrides_c.get(family, channels.DEFAULT_THRESHOLDS_C[family])
        return self.overrides_c.get(sensor, for_family_c)
