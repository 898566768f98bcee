import csv
import itertools
import json
import resource
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from tests.support.components import real_data
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import eventually, free_port
from tests.support.server import serving_ledger
from tests.support.sysfs_tree import SysfsTree
from thermoledger import api
from thermoledger.cli.main import main


def devices_of(server):
    return server.get("/api/v1/devices").json()["devices"]


def h100_seconds():
    with real_data("nvidia-smi-csv/h100x8-training-33min.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    gpus = [{"GPU_TEMP": int(row[2]), "POWER_USAGE": row[4].split()[0]} for row in rows]
    return [gpus[first : first + 8] for first in range(0, len(gpus) - 7, 8)]


def test_the_real_h100_log_is_ranked_by_history_and_still_is_after_a_kill(tmp_path):
    replay = iter(h100_seconds()[::10])
    idle = [{"GPU_TEMP": 30, "POWER_USAGE": 70}] * 8
    ended = threading.Event()

    def answer(_):
        gpus = next(replay, None)
        if gpus is None:
            ended.set()
        return dcgm_text(gpus or idle)

    def check_ranking(server):
        ranking = server.get("/api/v1/placement?priority=high").json()["ranking"]
        indices = [[gpu_uuid("node-1", i) for i in range(8)].index(e["id"]) for e in ranking]
        # These four pass 55 °C, GPU 2 by the most. All read 30 °C by now.
        assert set(indices[4:]) == {1, 2, 5, 6}
        debts = {device["index"]: device["debt_minutes"] for device in devices_of(server)}
        assert [debts[index] for index in indices] == sorted(debts.values())
        return debts

    with serving(answer) as url:
        words = "--source", f"scrape:{url}", "--interval", "0.02", "--threshold", "55"
        with serving_ledger(tmp_path, *words) as server:
            assert ended.wait(120)
            ended_s = time.time()
            eventually(
                lambda: min(d["last_seen_s"] for d in api.status(tmp_path)["devices"]) > ended_s
            )
            server.process.kill()
        with serving_ledger(tmp_path, *words) as server:
            eventually(lambda: all(d["last_seen_s"] > ended_s + 1 for d in devices_of(server)))
            before = check_ranking(server)
            server.process.kill()
        with serving_ledger(tmp_path, *words) as server:
            assert check_ranking(server) == before
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite3")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_spike_of_800_ms_on_a_local_sensor_is_stored(tmp_path):
    tree = SysfsTree(tmp_path / "sys")
    tree.zone("TSOC", 60)
    with serving_ledger(tmp_path, "--source", tree.spec) as server:
        eventually(lambda: server.get("/api/v1/devices").json()["hosts"])
        started_s = time.time()
        tree.zone("TSOC", 90)
        time.sleep(0.8)
        tree.zone("TSOC", 60)
        spike_s = time.time() - started_s
        eventually(
            lambda: api.status(tmp_path)["hosts"][0]["last_seen_s"] > started_s + spike_s + 1
        )
    assert server.process.returncode == 0
    board = api.status(tmp_path)["hosts"][0]["sensors"]["board"]
    assert (board["peak_c"], board["crossings"], board["cycles"]) == (90, 1, 1)
    assert board["minutes_above"] * 60 == pytest.approx(spike_s, abs=0.6)


def test_failing_sources_are_named_and_stall_no_other(tmp_path):
    released = threading.Event()
    gpu = FakeNvml(tmp_path / "driver", "h100")
    gpu.set(0, hang=1)
    with (
        serving(lambda _: released.wait(200) and "") as hung,
        serving(lambda _: (403, "no")) as forbidden,
        serving(lambda _: dcgm_text([{"GPU_TEMP": 60}], host="good")) as good,
    ):
        urls = hung, forbidden, f"http://user:secret@127.0.0.1:{free_port()}/metrics", good
        words = itertools.chain(*(("--source", f"scrape:{url}") for url in urls))
        words = *words, "--source", "nvml", "--interval", "0.2"
        try:
            with serving_ledger(tmp_path, *words, env=gpu.env) as server:
                wanted = {"hung": 2, "forbidden": 1, "absent": 1, "ok": 1}
                eventually(lambda: server.get("/healthz").json()["sources"] == wanted)
                eventually(lambda: [d["host"] for d in devices_of(server) if d["covered_s"] > 3])
                assert server.get("/healthz").json()["status"] == "degraded"
                assert (
                    "secret" not in server.get("/api/v1/sources").text + server.get("/metrics").text
                )
                gpu.set(0, hang=0)
                eventually(lambda: len(devices_of(server)) == 2)
        finally:
            released.set()


def test_serve_and_doctor_say_the_same_of_each_exporter(tmp_path, capsys):
    def answer(request):
        return {
            "/moved": (307, "", {"Location": "/metrics"}),
            "/away": (307, "", {"Location": "http://127.0.0.1:1/metrics"}),
            "/metrics": "\ufeff" + dcgm_text([{"GPU_TEMP": 60}]).split("\n", 2)[2],
            "/private": (401, ""),
        }.get(request.path, (404, ""))

    def told(sources):
        return {s["name"].rpartition("/")[2]: (s["state"], s["reason"], s["fix"]) for s in sources}

    with serving(answer) as url:
        urls = [f"{url}/{path}" for path in ("moved", "away", "private", "missing")]
        urls.append(f"http://127.0.0.1:{free_port()}/closed")
        words = [word for each in urls for word in ("--source", f"scrape:{each}")]
        main(["doctor", "--json", "--state-dir", str(tmp_path), *words])
        by_doctor = told(json.loads(capsys.readouterr().out)["sources"])
        with serving_ledger(tmp_path, *words) as server:
            eventually(lambda: "starting" not in server.get("/healthz").json()["sources"])
            assert told(server.get("/api/v1/sources").json()["sources"]) == by_doctor
    assert {name: state for name, (state, _, _) in by_doctor.items()} == {
        "moved": "ok",
        "away": "failed",
        "private": "forbidden",
        "missing": "absent",
        "closed": "absent",
    }


def test_a_full_disk_is_reported_and_recovered_from_with_nothing_lost(tmp_path):
    temperature = {"GPU_TEMP": 60}
    unlimited = resource.RLIM_INFINITY
    with (
        serving(lambda _: dcgm_text([temperature])) as url,
        serving_ledger(tmp_path, "--source", f"scrape:{url}", "--interval", "0.1") as server,
    ):
        eventually(lambda: devices_of(server))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, unlimited))
        eventually(lambda: not server.get("/healthz").json()["store_ok"])
        assert "thermoledger_store_up 0.0" in server.get("/metrics").text
        temperature["GPU_TEMP"] = 88
        eventually(lambda: devices_of(server)[0]["sensors"]["die"]["peak_c"] == 88)
        temperature["GPU_TEMP"] = 60
        eventually(lambda: devices_of(server)[0]["now"]["die"] == 60)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        eventually(lambda: server.get("/healthz").json()["store_ok"])
        server.process.kill()
    assert api.status(tmp_path)["devices"][0]["sensors"]["die"]["peak_c"] == 88
