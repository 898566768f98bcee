from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from tests.support.ageing import flagged, heated, jobs_w, log_of, reported
from tests.support.series import GPU, MIDNIGHT_S, series_of
from thermoledger.diagnosis.daily.digest import thinned
from thermoledger.diagnosis.upkeep.maintenance import Job
from thermoledger.model.devices import host_device
from thermoledger.model.series import Series
from thermoledger.sim.ageing import SPARK, AgeingFleet, Fault, racked_devices
from thermoledger.sim.ageing_trials import Trial

pytestmark = pytest.mark.filterwarnings("error")

DEVICES = racked_devices(racks=3, hosts_per_rack=1, gpus_per_host=4)
IDS = [device.id for device in DEVICES]
LONE = racked_devices(1, 1, 1, SPARK)
PASTE = {("cooling_drift", "paste")}
ONSET = 7.3


def fleet_after(*faults, days=10, **options):
    return reported(AgeingFleet(DEVICES, days, faults=faults, **options).days())


def spark_after(*faults, days=10, **options):
    faults = [Fault(kind, [LONE[0].id], ONSET, *sizes) for kind, *sizes in faults]
    (device,) = reported(
        AgeingFleet(LONE, days, plant=SPARK, faults=faults, **options).days()
    ).values()
    return device


def kinds(device):
    return [(finding["kind"], finding["cause"]) for finding in device["findings"]]


@pytest.mark.parametrize("interval_s", [5, 60])
def test_one_paste_is_told_from_a_lighter_load_and_a_warmer_room(interval_s):
    devices = fleet_after(
        Fault("paste", IDS[:1], ONSET, 0.10),
        Fault("load", IDS[5:6], ONSET, -0.5),
        Fault("inlet", IDS, ONSET, 4.0),
        interval_s=interval_s,
    )
    assert flagged(devices) == {IDS[0]: PASTE}
    finding, job = devices[IDS[0]]["findings"]
    assert finding["evidence"]["resistance_change"] == pytest.approx(0.08, abs=0.03)
    assert round((finding["since_s"] - MIDNIGHT_S) / 86_400) in (7, 8)
    assert (job["kind"], job["cause"]) == ("maintenance_due", "paste")


@pytest.mark.parametrize(("kind", "size"), [("airflow", 0.35), ("inlet", 3.5)])
def test_a_zone_is_blamed_and_not_its_devices(kind, size):
    devices = fleet_after(Fault(kind, IDS[:4], ONSET, size))
    assert flagged(devices) == {key: {("zone_drift", kind)} for key in IDS[:4]}
    assert "zone z1" in devices[IDS[0]]["findings"][0]["reason"]


def test_without_topology_the_host_is_the_zone():
    bare = [replace(device, labels=()) for device in DEVICES]
    devices = reported(AgeingFleet(bare, 10, faults=[Fault("inlet", IDS[:4], ONSET, 4)]).days())
    assert flagged(devices) == {key: {("zone_drift", "inlet")} for key in IDS[:4]}
    assert "host r1-node1" in devices[IDS[0]]["findings"][0]["reason"]


def test_dust_everywhere_is_not_hidden_by_comparing_peers():
    devices = fleet_after(Fault("airflow", IDS, ONSET, 0.4))
    assert flagged(devices) == {key: {("zone_drift", "dust")} for key in IDS}


def test_one_blocked_intake_is_not_paste():
    devices = fleet_after(Fault("inlet", IDS[:1], ONSET, 6.0))
    assert flagged(devices) == {IDS[0]: {("cooling_drift", "position")}}


def test_a_zone_that_cools_does_not_accuse_the_others():
    assert flagged(fleet_after(Fault("inlet", IDS[:8], ONSET, -4.0), seed=2)) == {}


def test_a_lone_spark_finds_its_drying_paste_before_15_percent():
    assert ("cooling_drift", "paste") in kinds(spark_after(("paste", 0, 0.01), days=21))


@pytest.mark.parametrize("fault", [("inlet", 7.0), ("inlet", -7.0), ("load", -0.6)])
def test_a_lone_spark_is_not_fooled(fault):
    assert kinds(spark_after(fault, days=14)) == []


def test_a_slower_fan_is_named_and_is_not_paste():
    device = spark_after(("fan", -0.3), reports_fans=True)
    assert kinds(device) == []
    assert device["drift"]["resistance_change"] > 0.05
    assert device["drift"]["explained_by"] == "fan_speed"


def test_the_finding_outlasts_the_baseline_and_ends_with_the_fault():
    fault = Fault("paste", [LONE[0].id], 6, 0.12, end_day=40)
    trial = Trial(AgeingFleet(LONE, 43, plant=SPARK, faults=[fault]).days())
    found = [trial.causes_after(day)[LONE[0].id] for day in (6, 9, 25, 40, 43)]
    assert found == [set(), PASTE, PASTE, PASTE, set()]


def test_after_a_repair_the_next_fault_is_measured_from_the_new_baseline():
    key = LONE[0].id
    faults = [Fault("paste", [key], 0, 0.2, end_day=8.5), Fault("paste", [key], 16, 0.12)]
    trial = Trial(AgeingFleet(LONE, 19, plant=SPARK, faults=faults).days())
    repair = Job(MIDNIGHT_S + 8.5 * 86_400, "paste", LONE[0].host, (key,), True)
    assert trial.after(19).devices[key].findings == []
    assert trial.after(19, [repair]).devices[key].findings[0].cause == "paste"


def steady_day(day, extra_k, room_k):
    power_w = np.random.default_rng(day).normal(600, 3, 1440)
    start_s = MIDNIGHT_S + day * 86_400
    yield log_of(power_w, 25 + room_k + extra_k + 0.07 * power_w, 60, start_s=start_s)
    time_s = start_s + 60 * np.arange(1440)
    yield series_of(time_s, 60, host_device(GPU.host), inlet=np.full(1440, 25 + room_k))


@pytest.mark.parametrize(("extra_k", "room_k", "found"), [(5, 0, "unclear"), (0, 5, None)])
def test_at_a_steady_load_the_inlet_sensor_tells_the_device_from_the_room(extra_k, room_k, found):
    days = [
        s for day in range(10) for s in steady_day(day, extra_k * (day > 6), room_k * (day > 6))
    ]
    assert kinds(reported(days)[GPU.id]) == ([("cooling_drift", found)] if found else [])


def test_a_workload_at_new_powers_gets_a_baseline_of_its_own():
    def day_of(day):
        power_w = jobs_w(1440, *((80, 200) if day < 14 else (350, 700)), 10, seed=day)
        poles = [(0.075 * (1.12 if day > 24 else 1), 30)]
        return log_of(power_w, heated(power_w, 60, poles), 60, start_s=MIDNIGHT_S + day * 86_400)

    trial = Trial(map(day_of, range(28)))
    assert [trial.causes_after(day)[GPU.id] for day in (17, 24, 28)] == [set(), set(), PASTE]


def test_a_day_that_has_just_begun_is_not_judged():
    fleet = AgeingFleet(LONE, 10, plant=SPARK, faults=[Fault("paste", [LONE[0].id], 8, 0.2)])
    *days, last = fleet.days()
    for hours, found in ((3, set()), (14, PASTE)):
        trial = Trial([*days, last.between(last.first_s, last.first_s + hours * 3600)])
        assert trial.causes_after(10)[LONE[0].id] == found


def test_a_large_fleets_thinned_year_is_small_and_still_shows_a_fault():
    fault = Fault("paste", IDS[:1], 8, 0.12)
    trial = Trial(AgeingFleet(DEVICES[:4], 11, faults=[fault]).days())
    for key, days in trial.observations.items():
        year = [days[day % 8] for day in range(362)] + days[8:]
        trial.observations[key] = [
            structs.replace(o, day=trial.first_day + day) for day, o in enumerate(year)
        ]
    subjects = [
        replace(s, digest=thinned(s.digest, trial.first_day + 364))
        for s in trial.subjects_after(365)
    ]
    assert all(len(s.digest.trend.days) < 80 for s in subjects)
    found = trial.diagnose(subjects, 365).devices
    assert {key: d.findings[0].cause for key, d in found.items() if d.findings} == {IDS[0]: "paste"}


def test_a_move_to_another_host_is_no_drift():
    def moved(series):
        late = series.first_s >= MIDNIGHT_S + 7 * 86_400
        return Series(
            replace(series.device, host="other") if late else series.device, series.tracks
        )

    fleet = AgeingFleet(LONE, 10, plant=SPARK, faults=[Fault("airflow", [LONE[0].id], 7, 0.5)])
    assert flagged(reported(fleet.days())) == {LONE[0].id: PASTE}
    assert flagged(reported(map(moved, fleet.days()))) == {}
