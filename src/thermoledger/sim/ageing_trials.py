"""Run diagnosis over a simulated fleet, as it would have seen it at each moment."""

from collections.abc import Iterable, Sequence

from thermoledger.diagnosis.daily.digest import digest
from thermoledger.diagnosis.daily.observation import DAY_S, Observation
from thermoledger.diagnosis.daily.observe import observe
from thermoledger.diagnosis.fleet import FleetDiagnosis, diagnose
from thermoledger.diagnosis.presence import Seen
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.survey import FindingsById, Subject, Survey
from thermoledger.diagnosis.upkeep.maintenance import Job
from thermoledger.model.devices import Device
from thermoledger.model.series import Series
from thermoledger.model.topology import Topology

THRESHOLD_C = 75.0


class Trial:
    """Each Series is one device's readings for one day."""

    def __init__(self, days: Iterable[Series]) -> None:
        self.devices: dict[str, Device] = {}
        self.observations: dict[str, list[Observation]] = {}
        for series in days:
            self.devices[series.device.id] = series.device
            observation = observe(series, int(series.first_s // DAY_S))
            self.observations.setdefault(series.device.id, []).append(observation)
        self.first_day = min(days[0].day for days in self.observations.values())

    def after(
        self, day_count: int, jobs: Sequence[Job] = (), earlier: FindingsById | None = None
    ) -> FleetDiagnosis:
        return self.diagnose(self.subjects_after(day_count, jobs), day_count, jobs, earlier)

    def subjects_after(self, day_count: int, jobs: Sequence[Job] = ()) -> list[Subject]:
        end_day, subjects = self.first_day + day_count, []
        for key, observations in self.observations.items():
            if known := [o for o in observations if o.day < end_day]:
                own_jobs = [job for job in jobs if key in job.device_ids]
                seen = Seen(known[0].first_s, known[-1].last_s)
                past = digest(key, known, own_jobs, THRESHOLD_C)
                subjects.append(Subject(self.devices[key], seen, past))
        return subjects

    def diagnose(
        self,
        subjects: Sequence[Subject],
        day_count: int,
        jobs: Sequence[Job] = (),
        earlier: FindingsById | None = None,
    ) -> FleetDiagnosis:
        now_s = (self.first_day + day_count) * DAY_S
        return diagnose(Survey(subjects, now_s, DiagnosisSettings(), Topology(), earlier), jobs)

    def causes_after(self, day_count: int) -> dict[str, set[tuple[str, str]]]:
        """Each device's findings as (kind, cause), less the jobs that they call for."""
        return {
            key: {(f.kind, f.cause) for f in device.findings if f.kind != "maintenance_due"}
            for key, device in self.after(day_count).devices.items()
        }
