"""Figures straight from readings, in bounded memory and with nothing stored."""

from collections.abc import Callable, Iterable, Iterator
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
from thermoledger.history.summary import Summary, extend
from thermoledger.history.thresholds import Thresholds
from thermoledger.history.tracks import value_count
from thermoledger.ledger.diagnosis.inputs import diagnosed, diagnosis_setup, subject_of
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Series
from thermoledger.model.settings import SettingsFile

VALUES_WORTH_A_THREAD = 20_000


def report_on(
    pieces: Iterable[Series], settings: SettingsFile, thresholds_c: dict[str | None, float]
) -> FleetFigures:
    """The threshold under None is the die's, or the board's in an input that has no die."""
    configured = settings.section("ledger", LedgerSettings).sensor_thresholds()
    _thresholds(configured, thresholds_c, channels.DIE)  # refuse a bad one before the long read
    setup, observer = diagnosis_setup(settings), DayObserver()
    devices: dict[str, Device] = {}
    summaries: dict[str, Summary] = {}
    for series in _passed_to(observer.add, pieces):
        device_id = series.device.id
        devices[device_id] = series.device
        summaries[device_id] = extend(
            summaries.get(device_id, {}), series.tracks, configured.rearm_k
        )
    has_die = any(channels.DIE in summary for summary in summaries.values())
    thresholds = _thresholds(configured, thresholds_c, channels.DIE if has_die else channels.BOARD)
    observed, figures, subjects = observer.finish(), [], []
    has_trends = any(len(days) > 1 for days in observed.values())
    for key, device in devices.items():
        own = DeviceFigures(device, period_figures(Period(summaries[key]), thresholds))
        figures.append(own)
        if summaries[key]:
            subjects.append(
                _subject(own, summaries[key], observed.get(key), thresholds, has_trends)
            )
    end_s = max((subject.seen.last_s for subject in subjects), default=0.0)
    diagnosis = diagnose(Survey(subjects, end_s, setup.settings, setup.topology))
    fleet = diagnosed(figures, diagnosis)
    fleet.incidents = incidents_of(fleet.devices)
    return fleet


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
