"""Findings and their starts across a restart, and between the servers of one ledger."""

import time

import pytest
from msgspec import structs

from tests.diagnosis.test_commands import by_id, served
from tests.diagnosis.test_peers import gpu
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually
from tests.support.server import serving_ledger
from thermoledger.diagnosis.fleet import FleetDiagnosis
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.ledger.diagnosis.inputs import Setup
from thermoledger.ledger.diagnosis.stored import load_diagnosis, store_diagnosis
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.queries.status import fleet_status
from thermoledger.ledger.recording.importing import import_series
from thermoledger.store import documents
from thermoledger.store.documents import Document


def findings_of(client, key):
    return by_id(client.get("/api/v1/devices").json()).get(key, {}).get("findings")


@pytest.fixture
def hot_peer(tmp_path):
    with open_ledger(tmp_path) as ledger:
        import_series(ledger, [gpu(n, 11 * (n == 0)) for n in range(4)], time.time())
    return tmp_path


def test_a_finding_and_its_start_survive_a_kill_and_a_threshold_just_above_it(hot_peer):
    with serving_ledger(hot_peer) as client, open_ledger(hot_peer) as ledger:
        before = eventually(lambda: findings_of(client, "a/gpu0"))
        first_s = eventually(lambda: load_diagnosis(ledger)).at_s
        client.process.kill()
    assert before[0]["since_s"] == pytest.approx(first_s, abs=0.01)
    (config := hot_peer / "t.toml").write_text("[diagnosis]\nhot_peer_k = 12\n")
    with serving_ledger(hot_peer, "--config", config) as client, open_ledger(hot_peer) as ledger:
        import_series(ledger, [gpu(0, host="b", name="L4")], time.time())

        def is_diagnosed_again():
            assert findings_of(client, "a/gpu0") in (None, before)
            return "b/gpu0" in load_diagnosis(ledger).fleet.devices

        eventually(is_diagnosed_again)
        assert findings_of(client, "a/gpu0") == before
    with open_ledger(hot_peer) as ledger:
        setup = Setup(DiagnosisSettings(hot_peer_k=12))
        assert [bool(d.findings) for d in fleet_status(ledger, time.time(), setup).devices].count(
            True
        ) == 1


def test_a_host_that_is_down_stays_missing_across_a_restart(tmp_path):
    (config := tmp_path / "t.toml").write_text("[diagnosis]\nmissing_after_s = 1\n")
    gpus, lost = [{"GPU_TEMP": 50}], gpu_uuid("node-1", 0)
    with serving(lambda _: dcgm_text(gpus) if gpus else (503, "")) as url:
        flags = ("--config", config, "--source", f"scrape:{url}/metrics", "--interval", 0.2)
        with serving_ledger(tmp_path, *flags) as client:
            eventually(lambda: findings_of(client, lost) == [])
            gpus.clear()
            (before,) = eventually(lambda: findings_of(client, lost))
        config.write_text("")  # so that it has not listened long enough to raise it anew
        with serving_ledger(tmp_path, *flags) as client:

            def is_diagnosed_again():
                found = findings_of(client, lost)
                assert found != []
                return found and found[0]["evidence"] != before["evidence"]

            eventually(is_diagnosed_again)
            gpus.append({"GPU_TEMP": 50})
            eventually(lambda: served(client) == {})


def test_a_damaged_stored_diagnosis_is_worked_out_again(hot_peer):
    with open_ledger(hot_peer) as ledger:
        with ledger.database.writing() as connection:
            documents.put(connection, "diagnosis", [Document("fleet", 0.0, b"not a diagnosis")])
        assert load_diagnosis(ledger) is None
        with serving_ledger(hot_peer):
            assert "a/gpu0" in eventually(lambda: load_diagnosis(ledger)).fleet.findings()


def test_status_on_a_large_fleet_uses_the_stored_diagnosis_while_it_is_recent(
    hot_peer, monkeypatch
):
    monkeypatch.setattr("thermoledger.ledger.diagnosis.fleet.LARGE_FLEET", 3)
    now_s = time.time()
    with open_ledger(hot_peer) as ledger:
        devices = fleet_status(ledger, now_s).devices
        cleared = {d.device.id: structs.replace(d.diagnosis, findings=[]) for d in devices}
        store_diagnosis(ledger, FleetDiagnosis(cleared, [], [], []), now_s)
        assert not any(d.findings for d in fleet_status(ledger, now_s + 60).devices)
        assert any(d.findings for d in fleet_status(ledger, now_s + 3600).devices)
