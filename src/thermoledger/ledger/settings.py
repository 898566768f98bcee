"""The [ledger] section."""

from collections.abc import Mapping

from thermoledger.history.summary import REARM_K
from thermoledger.history.thresholds import Thresholds
from thermoledger.model import channels
from thermoledger.model.settings import Section, SettingsFile

MIN_READING_DAYS = 3
MAX_DAYS = 3660


class LedgerSettings(Section, frozen=True):
    store: str | None = None  # a PostgreSQL URL
    window_hours: float = 24.0
    thresholds: dict[str, float] = {}  # noqa: RUF012 - msgspec copies it
    rearm_k: float = REARM_K
    keep_readings_days: int = 14
    keep_hours_days: int = 100
    keep_events_days: int = 400

    def __post_init__(self) -> None:
        self.sensor_thresholds()
        if not MIN_READING_DAYS <= self.keep_readings_days <= self.keep_hours_days <= MAX_DAYS:
            raise ValueError(
                f"`keep_readings_days` must be from {MIN_READING_DAYS} to `keep_hours_days`, "
                f"which may be {MAX_DAYS} at most"
            )
        if not 0 < self.window_hours <= 24 * self.keep_hours_days:
            raise ValueError("`window_hours` must be above 0 and within `keep_hours_days`")
        if not 0 < self.keep_events_days <= MAX_DAYS:
            raise ValueError(f"`keep_events_days` must be from 1 to {MAX_DAYS}")

    @property
    def window_s(self) -> float:
        return self.window_hours * 3600

    def sensor_thresholds(self) -> Thresholds:
        return Thresholds(self.thresholds, self.rearm_k)


def with_options(
    file: SettingsFile, store: str | None, thresholds_c: Mapping[str | None, float]
) -> LedgerSettings:
    """The file's section, overridden by what was given. The threshold under None is the die's."""
    given_c = {sensor or channels.DIE: value for sensor, value in thresholds_c.items()}
    all_c = file.section("ledger", LedgerSettings).thresholds | given_c
    return file.section("ledger", LedgerSettings, store=store, thresholds=all_c)
