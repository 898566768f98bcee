"""Figures straight from readings, in bounded memory and with nothing stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from thermoledger.control.figures import DeviceFigures, FleetFigures
from thermoledger.control.incidents.decisions import incidents_of
from thermoledger.diagnosis.daily.days import DayObserver
from thermoledger.diagnosis.daily.digest import digest
from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.diagnosis.fleet import diagnose
from thermoledger.diagnosis.presence import Seen
from thermoledger.diagnosis.survey import Subject, Survey
from thermoledger.history.figures import period_figures
from thermoledger.history.periods import Period
from thermoledger.history.stretches import MOST_READINGS_IN_A_STRETCH, summarise_apart
from thermoledger.history.summary import Summary, extend, join
from thermoledger.history.thresholds import Thresholds
from thermoledger.history.tracks import Tracks, value_count
from thermoledger.ledger.diagnosis.inputs import diagnosed, diagnosis_setup, subject_of
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Series
from thermoledger.model.settings import SettingsFile

VALUES_WORTH_A_THREAD = 20_000
_PIECES_AT_ONCE = 64


class Reporter:
    """Gathers each device's pieces, which must come in the order of time."""

    def __init__(self, settings: SettingsFile, thresholds_c: dict[str | None, float]) -> None:
        """The threshold under None is the die's, or the board's in an input that has no die."""
        self._configured = settings.section("ledger", LedgerSettings).sensor_thresholds()
        self._given_c = thresholds_c
        self._observer = DayObserver()
        self._devices: dict[str, Device] = {}
        self.rearm_k = self._configured.rearm_k
        self.setup = diagnosis_setup(settings)
        self._summaries: dict[str, Summary] = {}
        self._short: dict[str, Tracks] = {}  # pieces that wait to be summarised together
        self.observations: dict[str, list[Observation]] = {}
        _thresholds(self._configured, thresholds_c, channels.DIE)  # refuse a bad one at once

    def observe(self, series: Series) -> None:
        """For diagnosis."""
        self._observer.add(series)

    def count(self, series: Series) -> None:
        """For the figures."""
        key = series.device.id
        self._devices[key] = series.device
        if key in self._short or len(self._short) >= _PIECES_AT_ONCE:
            self._count_short()
        before = self._summaries.setdefault(key, {})
        if max(map(len, series.tracks.values()), default=0) <= MOST_READINGS_IN_A_STRETCH:
            self._short[key] = series.tracks
        else:
            self._summaries[key] = extend(before, series.tracks, self.rearm_k)

    @property
    def summaries(self) -> dict[str, Summary]:
        self._count_short()
        return self._summaries

    def _count_short(self) -> None:
        pieces = [(tracks, self._summaries[key]) for key, tracks in self._short.items()]
        for key, added in zip(self._short, summarise_apart(pieces, self.rearm_k), strict=True):
            self._summaries[key] = join([self._summaries[key], added], self.rearm_k)
        self._short = {}

    def thresholds(self) -> Thresholds:
        has_die = any(channels.DIE in summary for summary in self.summaries.values())
        main_sensor = channels.DIE if has_die else channels.BOARD
        return _thresholds(self._configured, self._given_c, main_sensor)

    def finish(self, earlier: Mapping[str, Summary] | None = None) -> FleetFigures:
        """`earlier` stands in for a device with nothing counted, so that it can be missed."""
        self.observations, thresholds = self._observer.finish(), self.thresholds()
        has_trends = any(len(days) > 1 for days in self.observations.values())
        figures, subjects = [], []
        for key, device in self._devices.items():
            own = DeviceFigures(device, period_figures(Period(self.summaries[key]), thresholds))
            figures.append(own)
            if summary := self.summaries[key] or (earlier or {}).get(key):
                days = self.observations.get(key)
                subjects.append(_subject(own, summary, days, thresholds, has_trends))
        end_s = max((subject.seen.last_s for subject in subjects), default=0.0)
        survey = Survey(subjects, end_s, self.setup.settings, self.setup.topology)
        fleet = diagnosed(figures, diagnose(survey))
        fleet.incidents = incidents_of(fleet.devices)
        return fleet


def report_on(
    pieces: Iterable[Series], settings: SettingsFile, thresholds_c: dict[str | None, float]
) -> FleetFigures:
    reporter = Reporter(settings, thresholds_c)
    for series in _passed_to(reporter.observe, pieces):
        reporter.count(series)
    return reporter.finish()


def _passed_to(take: Callable[[Series], None], pieces: Iterable[Series]) -> Iterator[Series]:
    """The same pieces. `take` has each long one on another core, while the caller works on it."""
    with ThreadPoolExecutor(1) as pool:
        taking = pool.submit(lambda: None)
        for series in pieces:
            taking.result()
            if value_count(series.tracks) < VALUES_WORTH_A_THREAD:
                take(series)
            else:
                taking = pool.submit(take, series)
            yield series
        taking.result()


def _subject(
    figures: DeviceFigures,
    summary: Summary,
    observations: list[Observation] | None,
    thresholds: Thresholds,
    has_trends: bool,
) -> Subject:
    """In a report, the present is the device's last reading."""
    last_s = max(part.last_s for part in summary.values())
    seen = Seen(
        min(p.first_s for p in summary.values()), last_s, figures.period.resolution_s or 0.0
    )
    now = {name: part.last_value for name, part in summary.items() if part.holds_until(last_s)}
    past = (
        digest(
            figures.device.id, observations, (), thresholds.of(channels.DIE), with_trend=has_trends
        )
        if observations
        else None
    )
    return subject_of(
        figures, seen, past, now, {name: part.last_value for name, part in summary.items()}
    )


def _thresholds(
    configured: Thresholds, given_c: dict[str | None, float], main_sensor: str
) -> Thresholds:
    named_c = {sensor or main_sensor: threshold_c for sensor, threshold_c in given_c.items()}
    try:
        return replace(configured, overrides_c={**configured.overrides_c, **named_c})
    except ValueError as error:
        raise ThermoledgerError(str(error)) from None
