import json

import numpy as np
import pytest

from benchmarks import heat_ups
from tests.measure.burns import burn
from tests.support.components import real_data
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import run_cli
from thermoledger.ledger.ledger import open_ledger
from thermoledger.pages.sheets.kept import kept_results, kept_sheet


def verdicts(result):
    return [device["verdict"] for device in result["devices"]]


def test_gpu_1_of_the_real_hot_peer_log_fails_and_no_other(cli):
    status, result = cli("accept", real_data("custom-csv/8gpu-one-hot-peer-3min.csv"), "--json")
    assert (status, result["verdict"]) == (3, "fail")
    assert [d["index"] for d in result["devices"] if d["verdict"] == "fail"] == [1]


def test_the_real_idle_a100_is_inconclusive(cli):
    status, text = cli("accept", real_data("nvidia-smi-csv/a100-pcie-nounits-light-load.csv"))
    assert status == 4
    assert "too light: 38 W of 250. Run one that draws 188 W or more" in text


@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        ("nvidia-smi-csv/h100x8-training-33min.csv", {0}),
        ("nvidia-smi-csv/h100x4-training-37min-torn-line.csv", {0}),
        (heat_ups.LATE_FANS, {0}),
        ("nvidia-smi-csv/single-gpu-hot-40h.csv.xz", {0, 4}),
        ("custom-csv/gb10-gemma31b-2h.csv", {0, 4}),
        ("custom-csv/gb10-muse30b-3h.csv", {0, 4}),
    ],
)
def test_healthy_real_nodes_do_not_fail(cli, name, statuses):
    assert cli("accept", real_data(name), "--json")[0] in statuses


@pytest.mark.parametrize(
    ("gpu", "flags", "verdict", "words"),
    [
        (burn(), [], "pass", "estimated 69 °C"),
        (
            burn(watts=560),
            [],
            "pass",
            "At 700 W and an inlet of 27 °C it settles at an estimated 69",
        ),
        (burn(resistance=0.094, room_c=15), [], "fail", "(91 to 94), over its limit"),
        (burn(), ["--design-inlet", "48"], "fail", "over its limit of 87"),
        (burn(), ["--limit", "69"], "inconclusive", "too near its limit"),
        (burn(room_c=35, inlet_temp=35), [], "pass", "estimated 69 °C"),
        (burn(room_c=35), ["--inlet", "35"], "pass", "estimated 69 °C"),
        (burn(seconds=100), [], "inconclusive", "too short"),
        (burn(slow_s=400, seconds=300), [], "inconclusive", "still to rise"),
        (burn(watts=300), [], "inconclusive", "too light"),
        (burn(watts=150, limit_w=None), [], "inconclusive", "Nothing shows that 150 W"),
        (burn(limit_w=None), [], "pass", "At 690 W"),
        ({"temperature.gpu": np.full(400, 50)}, [], "inconclusive", "too few readings"),
        (
            burn(**{"clocks_throttle_reasons.active": ["0x0"] * 425 + ["0x20"] * 5}),
            [],
            "fail",
            "hrottl",
        ),
        (
            burn(**{"ecc.errors.uncorrected.aggregate.total": [3] * 200 + [4] * 230}),
            [],
            "fail",
            "1 uncorrected ECC errors",
        ),
    ],
)
def test_each_criterion_decides_and_says_why(cli, save_log, gpu, flags, verdict, words):
    status, result = cli("accept", save_log("node.csv", gpu), "--json", *flags)
    assert (status, result["verdict"]) == ({"pass": 0, "fail": 3}.get(verdict, 4), verdict)
    assert words in result["devices"][0]["reason"]


def test_a_delivery_is_one_file_a_node_and_a_warm_slot_is_no_fault(cli, save_log):
    def node(name, bad_slot=None):
        usual = [0.05, 0.05, 0.05, 0.058]
        return save_log(
            name, *(burn(resistance=r + 0.024 * (n == bad_slot)) for n, r in enumerate(usual))
        )

    logs = [node(f"node-{n}.csv", 1 if n == 2 else None) for n in range(4)]
    _, result = cli("accept", *logs, "--json")
    assert len(result["devices"]) == 16
    (failed,) = (d for d in result["devices"] if d["verdict"] != "pass")
    assert (failed["host"], failed["index"]) == ("node-2", 1)
    assert failed["slot_offset_k"] > 10


def test_criteria_come_from_the_settings_too(cli, save_log, tmp_path):
    config, log = tmp_path / "config.toml", save_log("node.csv", burn())
    config.write_text("[accept]\nmin_loaded_s = 3600")
    assert cli("accept", log, "--config", config)[0] == 4
    config.write_text("[accept]\nmin_load_share = 2")
    assert "min_load_share" in cli("accept", log, "--config", config)[1]
    assert cli("accept")[0] == cli("accept", log, "--", "true")[0] == 1


@pytest.mark.parametrize(
    ("die_c", "ending", "status", "words"),
    [
        (60, "true", 0, "under its limit"),
        (60, "echo 'GPU 0: FAULTY'", 3, "results were wrong"),
        (60, "exit 2", 4, "exited with 2"),
        (105, "sleep 600", 3, "was stopped, because the die"),
    ],
)
def test_it_wraps_a_burn_in_and_stops_one_that_overheats(tmp_path, die_c, ending, status, words):
    nvml = FakeNvml(tmp_path)
    nvml.set(die_c=die_c, power_mw=690_000, utilization_pct=100)
    flags = "--source=nvml", "--interval=0.1", "--min-seconds=0.5", "--limit=100", "--json"
    script = f"echo burning; sleep 1; {ending}"
    with open_ledger(tmp_path / "state") as ledger:
        command = "--state-dir", tmp_path / "state", "--", "sh", "-c", script
        done = run_cli("accept", *flags, *command, env=nvml.env)
        (kept,) = kept_results(ledger.database)
        assert "echo burning" not in repr((kept, kept_sheet(ledger.database, kept.id)))
    assert (kept.source, len(kept.device_ids)) == ("sh", 1)
    assert done.returncode == status, done.stdout
    assert words in json.loads(done.stdout)["devices"][0]["reason"]
    assert die_c > 100 or "burning" in done.stderr
