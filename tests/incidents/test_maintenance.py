"""A record changes no finding until the readings bear it out, and can be taken back."""

import math
import time

import pytest

from tests.incidents.commands import printed
from thermoledger.cli.main import main
from thermoledger.diagnosis.daily.days import DayObserver
from thermoledger.diagnosis.upkeep.maintenance import Job
from thermoledger.diagnosis.upkeep.repairs import repairs_of
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.sim.ageing import AgeingFleet, Fault, racked_devices

DAY_S, DAYS = 86_400, 17
START_S = (time.time() // DAY_S - DAYS) * DAY_S
DEVICES = racked_devices(racks=1, hosts_per_rack=2, gpus_per_host=3)
IDS = [device.id for device in DEVICES]
JOB_S = START_S + 13.5 * DAY_S


def ledger_with(folder, *faults):
    with open_ledger(folder) as ledger:
        fleet = AgeingFleet(DEVICES, DAYS, 300, start_s=START_S, faults=faults)
        import_series(ledger, fleet.days(), time.time())
    return "--state-dir", folder


def incidents(state, day=DAYS):
    found = printed("status", "--at", START_S + day * DAY_S - 1, "--json", *state)["incidents"]
    return {each["place"]: each for each in found}


def record(state, job, *where):
    return printed("maintenance", "--record", job, *where, "--at", JOB_S, "--json", *state)


def test_a_job_is_verified_and_a_finding_stands_unless_it_is_mended(tmp_path):
    mended, untouched = "r1-node1/gpu0", "r1-node2/gpu0"
    state = ledger_with(
        tmp_path,
        Fault("paste", [IDS[0]], 9, 0.38, end_day=13.5),
        Fault("paste", [IDS[3]], 9, 0.38),
    )
    before = incidents(state)
    jobs = [record(state, "repaste", "--device", name) for name in (mended, untouched)]
    assert {k: v["state"] for k, v in incidents(state, 14).items()} == dict.fromkeys(
        (mended, untouched), "verifying"
    )
    ((place, standing),) = incidents(state).items()
    assert (place, standing["state"]) == (untouched, "open")
    assert "showed no gain" in standing["reason"]
    assert standing["hotter_k"] == before[untouched]["hotter_k"]
    for _ in range(2):
        printed("maintenance", "--void", jobs[1]["id"], *state)
    assert incidents(state)[untouched] == before[untouched]
    assert [job["id"] for job in printed("maintenance", "--json", *state)["done"]] == [
        jobs[0]["id"]
    ]


def test_cleaning_one_host_leaves_the_findings_of_another(tmp_path):
    dusty = Fault("airflow", IDS[:3], 8, 0.6, end_day=13.5), Fault("airflow", IDS[3:], 8, 0.6)
    state = ledger_with(tmp_path, *dusty)
    (shared,) = incidents(state, 13).values()
    assert list(shared["device_ids"]) == IDS
    record(state, "dust", "--host", "r1-node1")
    for day in range(14, DAYS + 1):
        still_open = [each for each in incidents(state, day).values() if each["state"] == "open"]
        assert {key for each in still_open for key in each["device_ids"]} >= set(IDS[3:]), day
    assert [each["device_ids"] for each in still_open] == [IDS[3:]]


def test_a_retry_stores_one_record_and_a_date_before_the_host_is_refused(tmp_path, capsys):
    with open_ledger(tmp_path) as ledger:
        ledger.add(next(AgeingFleet(DEVICES[:1], 1, 300, start_s=START_S).days()))
    state = "--state-dir", str(tmp_path)
    first, again = (printed("maintenance", "--record", "dust", "--json", *state) for _ in range(2))
    assert first == again
    assert len(printed("maintenance", "--json", *state)["done"]) == 1
    assert main(["maintenance", "--record", "dust", "--at", str(START_S - 60), *state]) == 1
    assert main(["maintenance", "--void", "nothing", *state]) == 1
    refusals = capsys.readouterr().err
    assert "before its host's first reading" in refusals and "no record has the id" in refusals


def test_a_repair_that_only_helps_starts_no_new_baseline():
    def repair(*faults):
        observer = DayObserver(START_S)
        for series in AgeingFleet(DEVICES[:1], DAYS, 300, start_s=START_S, faults=faults).days():
            observer.add(series)
        job = Job(JOB_S, "dust", None, (IDS[0],), True)
        (found,) = repairs_of(observer.finish()[IDS[0]], [job], -math.inf)
        return found.outcome, found.starts_baseline

    mended, left = (Fault("paste", [IDS[0]], 9, 0.2, end_day=day) for day in (13.5, 99))
    assert repair(mended) == ("better", True)
    assert repair(mended, left) == ("better", False)


def test_a_job_dated_before_twenty_newer_ones_is_listed(tmp_path):
    state = ledger_with(tmp_path)
    for hours in (*range(10, 30), 5):
        words = "--record", "dust", "--device", IDS[0], "--at", START_S + 3600 * hours
        oldest = printed("maintenance", *words, "--json", *state)
    done = printed("maintenance", "--json", *state)["done"]
    assert (len(done), done[-1]["id"]) == (21, oldest["id"])


@pytest.mark.parametrize(("later_c", "state"), [(60, "verifying"), (97, "open"), (105, "open")])
def test_overheating_after_a_job_is_not_under_verification(tmp_path, later_c, state):
    die_c = [100] * 60 + [50] * 60 + [later_c] * 60
    rows = [f"{START_S + 5 * n},{value},300" for n, value in enumerate(die_c)]
    log, where = tmp_path / "gpu.csv", ("--state-dir", tmp_path / "state")
    log.write_text("\n".join(["timestamp,temperature.gpu,power.draw", *rows]))
    printed("import", log, "--host", "a", *where)
    printed("maintenance", "--record", "dust", "--host", "a", "--at", START_S + 450, *where)
    (incident,) = printed("status", "--at", "last", "--json", *where)["incidents"]
    assert (incident["kind"], incident["state"]) == ("overheating", state)


def test_a_short_power_brake_costs_only_its_share_of_the_day(tmp_path):
    rows = [f"{START_S + 10 * n},50,300,{0x80 * (n < 90):#018x}" for n in range(8640)]
    log = tmp_path / "gpu.csv"
    header = "timestamp,temperature.gpu,power.draw,clocks_event_reasons.active"
    log.write_text("\n".join([header, *rows]))
    (incident,) = printed("report", log, "--json")["incidents"]
    # Half of its speed for a quarter of an hour.
    assert incident["lost_gpu_hours_per_day"] == pytest.approx(0.125, abs=0.01)
