"""The real server's figures and verdicts follow its readings."""

import time

import pytest

from tests.support.exporter import dcgm_text, serving
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import eventually
from tests.support.server import serving_ledger
from thermoledger import api
from thermoledger.ledger.head import status
from thermoledger.ledger.head.checkpoint_file import CHECKPOINT_FILE


def gpus(server):
    return server.get("/api/v1/devices").json()["devices"]


def levels(server):
    return [(gpu["index"], gpu["verdict"]["level"]) for gpu in gpus(server)]


def test_a_jump_leads_at_once_and_a_lost_source_is_unknown_at_once(tmp_path):
    fields = [{"GPU_TEMP": 50} for _ in range(4)]
    with serving(lambda _: dcgm_text(fields) if fields else (503, "")) as url:
        words = "--source", f"scrape:{url}", "--interval", "0.2"
        with serving_ledger(tmp_path, *words) as server:
            eventually(lambda: [level for _, level in levels(server)] == ["ok"] * 4)
            fields[2]["GPU_TEMP"] = 98
            eventually(lambda: any(gpu["now"]["die"] == 98 for gpu in gpus(server)))
            assert levels(server)[0] == (2, "critical")
            fields.clear()
            eventually(lambda: all(gpu["now"] == {} for gpu in gpus(server)))
            # Long before the last readings would have stopped holding.
            assert all(gpu["age_s"] < 60 for gpu in gpus(server))
            assert [level for _, level in levels(server)] == ["critical", *["unknown"] * 3]


def test_a_host_whose_source_is_down_across_a_restart_stays_unknown(tmp_path):
    up = {"/a", "/b"}

    def answer(request):
        page = dcgm_text([{"GPU_TEMP": 50}], host=request.path[1:])
        return page if request.path in up else (503, "")

    def by_host(server):
        return {gpu["host"]: gpu["verdict"]["level"] for gpu in gpus(server)}

    with serving(answer) as url:
        words = "--source", f"scrape:{url}/a", "--source", f"scrape:{url}/b", "--interval", "0.2"
        with serving_ledger(tmp_path, *words) as server:
            eventually(lambda: by_host(server) == {"a": "ok", "b": "ok"})
        up.remove("/b")
        with serving_ledger(tmp_path, *words) as server:
            eventually(lambda: by_host(server) == {"a": "ok", "b": "unknown"})
            assert gpus(server)[0]["age_s"] < 60  # its last reading would still hold
            up.add("/b")
            eventually(lambda: by_host(server) == {"a": "ok", "b": "ok"})


@pytest.mark.parametrize("source", ["nvml", "nvidia-smi"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_gpu_that_its_driver_calls_lost_is_missing_at_once_and_not_cool(tmp_path, source, count):
    driver = FakeNvml(tmp_path / "driver", count=count)
    driver.install_nvidia_smi()
    driver.set(0, die_c=84)
    words = "--source", source, "--interval", "0.2"
    with serving_ledger(tmp_path / "state", *words, env=driver.env) as server:
        eventually(lambda: levels(server)[:1] == [(0, "warm")])
        driver.set(0, lost=1)
        (finding,) = eventually(lambda: gpus(server)[0]["findings"])
        lost = gpus(server)[0]
        assert (finding["kind"], finding["cause"]) == ("missing", "lost")
        assert "Last read: die 84 °C" in finding["reason"]
        assert lost["verdict"]["level"] == "critical"
        assert "die" not in lost["now"]
        driver.set(0, lost=0, die_c=50)
        eventually(lambda: gpus(server)[0]["now"].get("die") == 50)


def test_status_of_a_large_fleet_comes_from_the_checkpoint_and_the_journal(tmp_path, monkeypatch):
    fields = [{"GPU_TEMP": 80}, {"GPU_TEMP": 50}]
    with serving(lambda _: dcgm_text(fields)) as url:
        words = "--source", f"scrape:{url}", "--interval", "0.2"
        with serving_ledger(tmp_path, *words) as server:
            eventually(lambda: levels(server) == [(0, "warm"), (1, "ok")])
        assert (tmp_path / CHECKPOINT_FILE).exists()
        fields[1]["GPU_TEMP"] = 99
        with serving_ledger(tmp_path, *words) as server:
            eventually(lambda: api.status(tmp_path)["devices"][0]["now"] == {"die": 99})
            server.process.kill()
            server.process.wait()
    last_s = max(gpu["last_seen_s"] for gpu in api.status(tmp_path)["devices"])
    monkeypatch.setattr(time, "time", lambda: last_s + 2)
    offline = api.status(tmp_path)
    monkeypatch.setattr(status, "LARGE_FLEET", 1)
    monkeypatch.setattr(status, "fleet_status", None)
    quick = api.status(tmp_path)
    assert quick.keys() == offline.keys()
    for ours, theirs in zip(quick["devices"], offline["devices"], strict=True):
        assert ours.keys() == theirs.keys()
        for name in ("id", "now", "debt_minutes", "covered_s"):
            assert ours[name] == theirs[name]
    assert quick["devices"][0]["verdict"]["level"] == "critical"
