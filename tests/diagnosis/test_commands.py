"""Diagnosis through the ledger: import, status, explain, maintenance and the server."""

import json
import shutil
import time

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.ageing import causes, flagged, heated, jobs_w, log_of
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually
from tests.support.server import serving_ledger
from thermoledger.cli.main import main
from thermoledger.ledger.diagnosis.days import stored_observations
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.model.devices import gpu_device
from thermoledger.sim.ageing import AgeingFleet, Fault, racked_devices

DAY_S = 86_400
DAYS = 18
START_S = (time.time() // DAY_S - DAYS) * DAY_S
DEVICES = racked_devices(racks=1, hosts_per_rack=2, gpus_per_host=3)
IDS = [device.id for device in DEVICES]
DRYING, DUSTY = IDS[0], IDS[3:]
CLEANED_DAY = 13.5
FAULTS = [
    Fault("paste", [DRYING], 13, 0.15),
    Fault("airflow", DUSTY, 8, 0.5, end_day=CLEANED_DAY),
    Fault("link", [IDS[1]], 4, per_day=0.4),
]
FOUND = {DRYING: {("cooling_drift", "paste")}, IDS[1]: {("fabric_drift", "crc")}}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    state_dir = tmp_path_factory.mktemp("ledger")
    fleet = AgeingFleet(DEVICES, DAYS, start_s=START_S, faults=FAULTS, reports_links=True)
    with open_ledger(state_dir) as ledger:
        import_series(ledger, fleet.days(), time.time())
    return state_dir


@pytest.fixture
def state_dir(imported, tmp_path):
    return shutil.copytree(imported, tmp_path / "state")


@pytest.fixture
def run(state_dir, capsys):
    def run(*words, status=0):
        assert main([*map(str, words), "--state-dir", str(state_dir)]) == status
        captured = capsys.readouterr()
        if status:
            return captured.err
        return json.loads(captured.out) if "--json" in words else captured.out

    return run


def on_day(day):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(START_S + day * DAY_S))


def by_id(fleet):
    return {device["id"]: device for device in fleet["devices"]}


def test_status_diagnoses_from_days_whose_readings_have_expired(run, state_dir):
    with open_ledger(state_dir) as ledger, ledger.history(DRYING) as history:
        assert not history.readings(START_S, START_S + DAY_S).tracks
    assert flagged(by_id(run("status", "--json", "--at", "last"))) == FOUND
    text = run("status", "--at", "last")
    assert "r1-node1/gpu0: cooling drift" in text
    assert "K from bottom to top" in text


def test_status_at_an_earlier_time_knows_only_what_was_known_then(run):
    devices = by_id(run("status", "--json", "--at", on_day(12.5)))
    assert causes(devices[DRYING]) == set()
    assert all(causes(devices[key]) == {("zone_drift", "airflow")} for key in DUSTY)


def test_explain_fits_a_screen_and_gives_cause_confidence_and_next_step(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    text = run("explain", "r1-node1/gpu0")
    assert len(text.splitlines()) <= 30
    words = " ".join(text.split())
    for phrase in (
        "paste or mounting",
        "Confidence:",
        "Inspect",
        "Estimates, not",
        "kJ",
        "rack r1",
    ):
        assert phrase in words
    assert "None." in run("explain", IDS[2])
    assert len(run("explain", DRYING, "--json")["past"]["days"]) == DAYS
    assert "no device is called" in run("explain", "nobody", status=1)


def test_evidence_pulls_a_job_forward_until_it_is_recorded(run):
    first, *others = run("maintenance", "--json")["due"]
    assert (first["job"], first["device_ids"], first["overdue"]) == ("paste", [DRYING], True)
    assert {(d["job"], round((d["due_s"] - START_S) / DAY_S)) for d in others} == {
        ("dust", 30),
        ("paste", 91),
        ("audit", 365),
    }
    assert "paste inspection; findings on 1 GPU (r1-node1/gpu0)" in run("maintenance")
    run("maintenance", "--record", "paste", "--device", "r1-node1/gpu0")
    listed = run("maintenance")
    assert "Nothing is due" in listed
    assert "gain not measured yet" in listed


def test_a_recorded_cleaning_is_followed_by_its_measured_gain(run):
    record = ("--record", "dust", "--host", "r1-node2", "--at", on_day(CLEANED_DAY))
    run("maintenance", *record, "--note", "filters\x1b[2J")
    listed = run("maintenance", "--json", "--host", "r1-node2")
    (done,) = listed["done"]
    assert [gain["device_id"] for gain in done["gains"]] == DUSTY
    assert all(g["resistance_change"] < -0.04 and g["cooler_k"] > 2 for g in done["gains"])
    assert listed["due"][0]["due_s"] == START_S + (CLEANED_DAY + 30) * DAY_S
    assert "K cooler at the same power" in run("maintenance")
    assert "\x1b" not in run("maintenance")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--record", "dust"), "name a host or a device"),
        (("--record", "dust", "--host", "typo"), "no device is called 'typo'"),
        (("--record", "dust", "--host", "r1-node1", "--at", on_day(99)), "future"),
        (("--device", DRYING), "go with --record"),
    ],
)
def test_a_job_that_is_unclear_is_refused(run, words, message):
    assert message in run("maintenance", *words, status=1)
    assert run("maintenance", "--json")["done"] == []


def test_history_follows_the_device_and_the_slot_through_a_swap(run, state_dir, tmp_path):
    power_w = jobs_w(600, rows_per_job=10)
    with open_ledger(state_dir) as ledger:
        for day, swapped in enumerate((("GPU-x", "GPU-y"), ("GPU-y", "GPU-x"))):
            for host, uuid, inlet_c in zip(("top", "low"), swapped, (38, 22), strict=True):
                device = gpu_device(uuid=uuid, host=host, index=0, name="L4")
                die_c = heated(power_w, 60, inlet_c=inlet_c)
                ledger.add(log_of(power_w, die_c, 60, device, START_S + day * DAY_S))
    with serving_ledger(state_dir) as client:

        def past():
            answer = client.get("/api/v1/diagnosis/device", params={"id": "GPU-y"})
            return answer.is_success and len(answer.json()["occupants"]) == 2 and answer.json()

        found = eventually(past)
    assert [(s["host"], round(s["inlet_c"])) for s in found["stays"]] == [("low", 22), ("top", 38)]
    assert [(s["device_id"], round(s["inlet_c"])) for s in found["occupants"]] == [
        ("GPU-x", 38),
        ("GPU-y", 38),
    ]
    assert "its slot held GPU-x" in " ".join(run("explain", "GPU-y").split())


def test_an_import_that_was_cut_short_is_observed_when_it_is_run_again(tmp_path):
    pieces = list(AgeingFleet(DEVICES[:1], 3, start_s=START_S).days())
    with open_ledger(tmp_path) as ledger:
        ledger.add(pieces[0])
        import_series(ledger, pieces, time.time())
        assert [bool(o.model) for o in stored_observations(ledger, DRYING)] == [True] * 3


def test_the_topology_file_is_found_beside_the_settings(run, tmp_path):
    (tmp_path / "racks.csv").write_text("host,loop,loop_order\nr1-node1,A,1\n")
    (tmp_path / "t.toml").write_text('[diagnosis]\ntopology = "racks.csv"\n')
    device = by_id(run("status", "--json", "--config", tmp_path / "t.toml"))[DRYING]
    assert (device["position"]["rack"], device["position"]["loop"]) == ("r1", "A")


def served(client):
    devices = by_id(client.get("/api/v1/devices").json())
    return flagged(devices)


def test_the_server_shows_findings_and_takes_maintenance(state_dir):
    with serving_ledger(state_dir) as client:
        eventually(lambda: served(client) == FOUND)
        families = text_string_to_metric_families(client.get("/metrics").text)
        samples = {family.name: family.samples for family in families}
        kinds = {
            (s.labels["id"], s.labels["kind"], s.labels["severity"])
            for s in samples["thermoledger_findings"]
        }
        assert (DRYING, "cooling_drift", "warning") in kinds
        assert len(samples["thermoledger_resistance_kelvin_per_watt"]) == len(IDS)
        assert client.get("/api/v1/diagnosis").json()["gradients"][0]["name"] == "r1"
        assert client.get("/api/v1/maintenance").json()["due"][0]["evidence"]
        for bad in ({"job": "wax"}, {"job": "dust"}, {"job": "dust", "device": "nobody"}):
            assert client.post("/api/v1/maintenance", json=bad).status_code in (404, 422)
        assert client.post(
            "/api/v1/maintenance", json={"job": "paste", "device": DRYING}
        ).is_success
        device = {"id": DRYING}
        eventually(
            lambda: client.get("/api/v1/device", params=device).json()["findings"][0]["verifying"]
        )
        assert client.get("/api/v1/maintenance").json()["done"][0]["device_ids"] == [DRYING]
        assert client.get("/api/v1/diagnosis/device", params={"id": "nobody"}).status_code == 404


def test_routers_latency_events_become_a_finding(state_dir, run):
    events = [
        {
            "time_s": time.time() - age_days * DAY_S,
            "kind": "latency",
            "code": "stream",
            "reason": "A quarter of an hour.",
            "subject": "http://backend",
            "device_ids": [IDS[2]],
            "numbers": {
                "time_per_token_ms": 30 - age_days / 2,
                "concurrency": 4,
                "prompt_bytes": 99,
            },
        }
        for age_days in np.arange(0, 14, 0.1).tolist()
    ]
    slower = {("latency_drift", "time_per_token")}
    with serving_ledger(state_dir) as client:
        assert client.post("/api/v1/events", json=events).is_success
        eventually(lambda: served(client).get(IDS[2]) == slower)
    assert causes(by_id(run("status", "--json"))[IDS[2]]) == slower


def test_a_gpu_that_stops_answering_is_missing(tmp_path):
    config = tmp_path / "t.toml"
    config.write_text("[diagnosis]\nmissing_after_s = 1\n")
    gpus = [{"GPU_TEMP": 50}, {"GPU_TEMP": 50}]
    lost = gpu_uuid("node-1", 1)
    with serving(lambda _: dcgm_text(gpus) if gpus else (503, "")) as url:
        flags = ("--config", config, "--source", f"scrape:{url}/metrics", "--interval", 0.2)
        with serving_ledger(tmp_path / "state", *flags) as client:
            eventually(lambda: len(client.get("/api/v1/devices").json()["devices"]) == 2)
            gpus.pop()
            eventually(lambda: served(client) == {lost: {("missing", "device")}})
            gpus.pop()
            eventually(lambda: served(client).get(gpu_uuid("node-1", 0)) == {("missing", "host")})
            gpus += [{"GPU_TEMP": 50}] * 2
            eventually(lambda: served(client) == {})
