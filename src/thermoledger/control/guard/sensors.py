"""Turns readings into the ladder's sensors and bands. The guard, its replay and `wait` share it."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from thermoledger.control.guard.ladder import Band, Ladder, Sensor, Step
from thermoledger.control.guard.profiles import (
    PROFILES,
    Profile,
    band_for,
    detect_profile,
    profile_of,
)
from thermoledger.control.guard.settings import RuleSettings
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.host_sensors import is_cpu
from thermoledger.model.readings import Reading
from thermoledger.model.words import device_label

_AIR = (channels.INLET,)


@dataclass(frozen=True, slots=True)
class Sample:
    reading: Reading
    seen_s: float
    patience_s: float  # how long the next one may take, beside two polls


@functools.lru_cache(maxsize=1024)
def is_selected(channel: str, names: tuple[str, ...]) -> bool:
    return channel in names or channels.family(channel) in names


class SensorWatch:
    def __init__(self, settings: RuleSettings, interval_s: float | None = None) -> None:
        self._settings = settings
        self._choices = settings.band_choices()
        self.ladder = Ladder(
            interval_s=interval_s or settings.interval_s,
            hold_s=settings.hold_s,
            hysteresis_k=settings.hysteresis_k,
        )
        self.profile: Profile = PROFILES.get(settings.profile, PROFILES["generic"])
        self.devices: dict[str, Device] = {}
        self.samples_c: dict[Sensor, float] = {}  # the guarded sensors' at the latest poll
        self._known: dict[Sensor, float] = {}  # with the patience that each is due
        self._inverted: list[str] = []
        self._has_gpu = False

    @property
    def sensor_count(self) -> int:
        return len(self._known)

    @property
    def lacks_zones(self) -> bool:
        families = {channels.family(sensor.channel) for sensor in self._known}
        return self.profile.relies_on_zones and channels.BOARD not in families

    def observe(
        self, now_s: float, samples: Iterable[Sample], silent: Sequence[str] = ()
    ) -> list[Step]:
        samples_c: dict[Sensor, float] = {}
        count, has_changed = len(self._known), False
        for sample in samples:
            device = sample.reading.device
            has_changed |= device.id not in self.devices
            self.devices[device.id] = device
            if channels.ASLEEP in sample.reading.values:
                has_changed |= self._forget(device.id)
            for sensor, value_c in sensors_of(sample.reading).items():
                if value_c is not None:
                    samples_c[sensor] = max(value_c, samples_c.get(sensor, value_c))
                elif sensor.channel != channels.DIE:
                    continue
                self._known[sensor] = sample.patience_s
                if watch := self.ladder.watches.get(sensor):
                    watch.patience_s = sample.patience_s
        if has_changed or len(self._known) != count:
            self._assign_bands(now_s)
        watches = self.ladder.watches
        self.samples_c = {each: value_c for each, value_c in samples_c.items() if each in watches}
        if self.devices and not watches:
            silent = [*silent, "any sensor that has a band"]
        return self.ladder.observe(now_s, self.samples_c, silent)

    def hottest_c(self, names: tuple[str, ...], *, with_cpu: bool = False) -> float | None:
        """The highest confirmed temperature of these channels or families.

        Beside a GPU, an x86 CPU counts only if it is named: it may be at 95 °C for good.
        """
        with_cpu = with_cpu or not self._has_gpu
        return max(
            (
                value_c
                for sensor, value_c in self.ladder.confirmed().items()
                if is_selected(sensor.channel, names)
                and (with_cpu or sensor.channel in names or not is_cpu(sensor.channel))
            ),
            default=None,
        )

    def check(self) -> None:
        """Refuse settings that the sensors seen so far show to be mistakes."""
        if self._inverted:
            raise ThermoledgerError(self._inverted[0])
        seen = {sensor.channel for sensor in self._known}
        for key, channel in self._settings.named_channels():
            siblings = sorted(
                name for name in seen if is_selected(name, (channels.family(channel),))
            )
            if "/" in channel and siblings and channel not in siblings:
                raise ThermoledgerError(
                    f"[guard] `{key}`: there is no sensor {channel!r}, only {', '.join(siblings)}"
                )

    def describe(self) -> list[str]:
        groups: dict[tuple[str, Band | None], list[Sensor]] = {}
        for sensor in self._known:
            watch = self.ladder.watches.get(sensor)
            key = (channels.family(sensor.channel), watch.band if watch else None)
            groups.setdefault(key, []).append(sensor)
        lines = [f"Profile {self.profile.name} ({self.profile.purpose})"]
        for (family, band), sensors in groups.items():
            names = {sensor.channel for sensor in sensors}
            name = names.pop() if len(names) == 1 else family
            count = f" ({len(sensors)} sensors)" if len(sensors) > 1 else ""
            levels = (
                f"warning at {band.warn_c:g} °C, critical at {band.critical_c:g} °C"
                if band
                else "not guarded until it has a band in [guard.bands]"
            )
            lines.append(f"  {name}{count}: {levels}")
        if self.lacks_zones:
            lines.append("  board: no reading, though under load a Spark's zones run 8–12 K hotter")
        return lines

    def _forget(self, device_id: str) -> bool:
        """A sleeping GPU is powered down, so its silence is not the loss of a sensor."""
        sensors = [sensor for sensor in self._known if sensor.device_id == device_id]
        for sensor in sensors:
            del self._known[sensor]
            self.ladder.watches.pop(sensor, None)
        return bool(sensors)

    def _assign_bands(self, now_s: float) -> None:
        seen = {sensor.channel for sensor in self._known}
        is_detected = self._settings.profile not in PROFILES
        if is_detected:
            self.profile = detect_profile(self.devices.values(), seen)
        has_die = any(channels.family(channel) == channels.DIE for channel in seen)
        self._has_gpu = has_die = has_die or any(d.kind == "gpu" for d in self.devices.values())
        main_family = channels.DIE if has_die else channels.BOARD
        self._inverted = []
        self.ladder.device_labels = {key: device_label(each) for key, each in self.devices.items()}
        for sensor, patience_s in self._known.items():
            device = self.devices[sensor.device_id]
            profile = profile_of(device, self.profile) if is_detected else self.profile
            band = band_for(sensor.channel, device, profile, self._choices, main_family=main_family)
            if band is None:
                continue
            if band.warn_c >= band.critical_c:
                self._inverted.append(
                    f"[guard]: `warn_c` (--warn) is {band.warn_c:g} °C for {sensor.channel}, and "
                    f"must be below `critical_c` (--critical), {band.critical_c:g} °C; set both"
                )
                # A sensor that turns up after the start cannot stop it, so it gets the safer edge.
                band = Band(band.critical_c, band.critical_c)
            self.ladder.watch(sensor, band, now_s=now_s, patience_s=patience_s)


def sensors_of(reading: Reading) -> dict[Sensor, float | None]:
    """Parts in place of their family, so that the loss of the hottest is not taken for cooling.

    An unusable value is None. A GPU's die is always listed, unless it is asleep.
    """
    device, values = reading.device, reading.values
    if channels.ASLEEP in values:
        return {}
    sensors: dict[Sensor, float | None] = {}
    for sensor, lowest_c in _listed_sensors(device.id, device.kind == "gpu", tuple(values)):
        value_c = values.get(sensor.channel, lowest_c)
        sensors[sensor] = value_c if lowest_c < value_c <= channels.MAX_TEMPERATURE_C else None
    return sensors


@functools.lru_cache(maxsize=256)
def _listed_sensors(
    device_id: str, is_gpu: bool, names: tuple[str, ...]
) -> tuple[tuple[Sensor, float], ...]:
    """Each with the value that it must exceed: in a running machine only air can be freezing."""
    with_parts = {channels.family(name) for name in names if "/" in name}
    return tuple(
        (Sensor(device_id, name), channels.MIN_TEMPERATURE_C if is_selected(name, _AIR) else 0.0)
        for name in dict.fromkeys((channels.DIE, *names) if is_gpu else names)
        if name not in with_parts and channels.kind(name) == "temperature"
    )
