"""An open finding stands just under its threshold, and ends well under it."""

import msgspec
import numpy as np
import pytest

from tests.diagnosis.test_findings import H100, clocked
from tests.diagnosis.test_peers import gpu
from tests.support.series import GPU, MIDNIGHT_S, series_of
from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.drift.latency import latency_drifts
from thermoledger.diagnosis.fleet import diagnose
from thermoledger.diagnosis.presence import Seen
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.survey import Subject, Survey
from thermoledger.diagnosis.upkeep.fatigue import Usage
from thermoledger.model.events import Event
from thermoledger.model.topology import Topology
from thermoledger.sim.ageing import AgeingFleet, Fault, racked_devices
from thermoledger.sim.ageing_trials import Trial


def found_in(subjects, earlier=None, now_s=MIDNIGHT_S + DAY_S, **settings):
    survey = Survey(subjects, now_s, DiagnosisSettings(**settings), Topology(), earlier)
    return diagnose(survey).findings()


def kinds_in(findings):
    return {finding.kind for own in findings.values() for finding in own}


def peers(extra_k):
    return Trial([gpu(n, extra_k * (n == 0)) for n in range(4)]).subjects_after(1)


def hosts(extra_k):
    return Trial(
        [gpu(n, extra_k * (h == "a"), h) for h in "abcd" for n in range(3)]
    ).subjects_after(1)


def slots(extra_k):
    gpus = [gpu(n, extra_k * ((h, n) == ("a", 0)), h) for h in "abc" for n in range(4)]
    return Trial(gpus).subjects_after(1)


def clocks(mhz):
    logs = [clocked(0, mhz, 130, 35), *(clocked(n, 2000, 600, 66) for n in (1, 2))]
    return Trial(logs).subjects_after(1)


def cycling(per_day):
    usage = Usage(DAY_S, per_day)
    return [Subject(H100, Seen(0, DAY_S), None, life=usage, recent=usage)]


@pytest.mark.parametrize(
    ("kind", "fleet_at", "over", "near", "well_under"),
    [
        ("hot_peer", peers, 11, 9, 5),
        ("hot_peer", hosts, 11, 9, 5),
        ("hot_peer", slots, 9, 7, 4),
        ("stuck_slow", clocks, 990, 1050, 1300),
        ("fatigue_budget", cycling, 41, 37, 20),
    ],
)
def test_an_open_finding_needs_less_than_a_new_one(kind, fleet_at, over, near, well_under):
    raised = found_in(fleet_at(over))
    assert kind in kinds_in(raised)
    assert found_in(fleet_at(near)) == {}
    assert kinds_in(found_in(fleet_at(near), raised)) == kinds_in(raised)
    assert found_in(fleet_at(well_under), raised) == {}


def test_a_finding_keeps_the_start_that_a_server_gave_it():
    raised = {
        key: [msgspec.structs.replace(finding, since_s=123.0) for finding in own]
        for key, own in found_in(peers(14)).items()
    }
    assert [f.since_s for f in found_in(peers(12), raised)["a/gpu0"]] == [123.0, 123.0]


def test_a_missing_gpu_stays_so_while_no_server_listens_and_until_it_answers():
    def gpu_seen(last_s, listened_until_s=None):
        return [Subject(GPU, Seen(0, last_s, 5, listened_until_s), None)]

    raised = found_in(gpu_seen(1000, 2000), now_s=2000)
    assert kinds_in(raised) == {"missing"}
    assert found_in(gpu_seen(1000), now_s=3000) == {}
    assert kinds_in(found_in(gpu_seen(1000), raised, now_s=3000)) == {"missing"}
    assert found_in(gpu_seen(2995, 3000), raised, now_s=3000) == {}


def changes_of(trial, days, *, remember):
    """How often each GPU's findings came or went, from day to day."""
    changes, earlier = dict.fromkeys(trial.devices, 0), {}
    for day in days:
        found = trial.after(day, earlier=earlier if remember else None).findings()
        for key in found.keys() ^ earlier.keys():
            changes[key] += 1
        earlier = found
    return changes


@pytest.mark.parametrize(("fault", "size", "count"), [("paste", 0.05, 1), ("inlet", 2.3, 3)])
def test_a_drift_at_its_threshold_is_raised_once(fault, size, count):
    devices = racked_devices(1, 3, 3)
    sick = [device.id for device in devices[:count]]
    trial = Trial(AgeingFleet(devices, 30, faults=[Fault(fault, sick, 14, size)]).days())
    assert max(changes_of(trial, range(15, 31), remember=False).values()) > 1
    changes = changes_of(trial, range(15, 31), remember=True)
    assert {key: n for key, n in changes.items() if n} == dict.fromkeys(sick, 1)


def test_a_drift_ends_when_its_fault_does():
    devices = racked_devices(1, 1, 4)
    fault = Fault("paste", [devices[0].id], 10, 0.15, end_day=15)
    trial = Trial(AgeingFleet(devices, 18, faults=[fault]).days())
    raised = trial.after(15).findings()
    assert "cooling_drift" in kinds_in(raised)
    assert trial.after(18, earlier=raised).findings() == {}


def test_a_link_that_jumped_stays_flagged_until_its_errors_fall():
    per_hour = np.repeat([1] * 20 + [40] * 8 + [1] * 4, 24)
    counts = np.random.default_rng(0).poisson(per_hour).cumsum()
    time_s = MIDNIGHT_S + 3600 * np.arange(len(counts))
    series = series_of(time_s, 3600, die=np.full(len(counts), 60), **{"nvlink_crc/3": counts})
    starts_s = MIDNIGHT_S + DAY_S * np.arange(32)
    trial = Trial(series.between(start_s, start_s + DAY_S) for start_s in starts_s)
    assert changes_of(trial, range(20, 29), remember=False)[GPU.id] > 1
    assert changes_of(trial, range(20, 29), remember=True)[GPU.id] == 1
    assert changes_of(trial, range(20, 33), remember=True)[GPU.id] == 2


@pytest.mark.parametrize(("slowdown", "new", "held"), [(0.06, 1, 1), (0.04, 0, 1), (0.02, 0, 0)])
def test_a_slow_backend_needs_less_to_stay_flagged(slowdown, new, held):
    def event(day):
        token_ms = 30 * (1 + slowdown * (day > 10))
        numbers = {"time_per_token_ms": token_ms, "concurrency": 4, "prompt_bytes": 99}
        return Event(day * DAY_S, "latency", "stream", "", device_ids=("a",), numbers=numbers)

    events = [event(day) for day in np.arange(0, 20, 0.1)]
    assert len(latency_drifts(events, 20 * DAY_S)) == new
    assert len(latency_drifts(events, 20 * DAY_S, open_ids={"a"})) == held
