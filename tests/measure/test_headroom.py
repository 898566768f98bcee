import json

import numpy as np
import pytest

from benchmarks.decisions import WORSENINGS, headroom_against_rack
from tests.measure.burns import burn
from tests.support.ageing import heated, jobs_w


def working(room_c):
    """It peaks at 45 K above its room, at 600 W."""
    power_w = np.r_[jobs_w(1200, 100, 600), np.full(400, 600.0)]
    return {"temperature.gpu": np.rint(heated(power_w, inlet_c=room_c)), "power.draw": power_w}


def left_k(result):
    return {device["index"]: device["headroom_k"] for device in result["devices"]}


@pytest.mark.parametrize("change", WORSENINGS)
def test_it_agrees_with_the_simulator_on_which_gpus_throttle(change):
    predicted_k, throttled = headroom_against_rack(0, change)
    assert 3 <= throttled.sum() <= 13
    assert (predicted_k[throttled] <= 0).all()
    # A quarter of an hour of nearly steady load fixes a resistance to only about a tenth.
    assert (predicted_k[~throttled] > -3).all()
    assert ((predicted_k <= 0) == throttled).sum() >= 14


def test_a_log_its_report_and_its_ledger_give_the_same_kelvins(cli, save_log, tmp_path):
    idle = {"temperature.gpu": np.full(1600, 30), "power.draw": np.full(1600, 70)}
    log = save_log("node.csv", working(25), working(38), idle)
    report, state = tmp_path / "report.json", ("--state-dir", tmp_path / "state")
    report.write_text(json.dumps(cli("report", log, "--json")[1]))
    cli("import", log, "--host", "node-1", *state)
    for source in ([log], [report], state):
        _, result = cli("headroom", *source, "--inlet", 6, "--json")
        assert left_k(result) == pytest.approx({1: -2, 0: 11, 2: None}, abs=0.6)
        assert [device["throttles"] for device in result["devices"]] == [True, False, None]
    worst = result["devices"][0]
    assert worst["beyond_seen_k"] == 6
    # 2.3 K at 0.075 K/W is 5% of its power.
    assert worst["peak_speed_loss_pct"] == pytest.approx([2, 5.5], abs=1)
    assert 0 < worst["speed_loss_pct"][1] < worst["peak_speed_loss_pct"][1]
    text = cli("headroom", *state, "--inlet", 6)[1]
    assert text.startswith("With the inlet 6 K warmer, 1 of 2 GPUs would throttle.")
    assert "extrapolates up to 6.0 K" in text
    assert "The headroom of 1 GPU is unknown" in text


def test_a_loops_resistance_acts_on_the_heatsink_of_its_own_gpus(cli, save_log, tmp_path):
    logs = save_log("a.csv", working(25)), save_log("b.csv", working(25))
    (tmp_path / "places.csv").write_text("host,loop\na,west\nb,east\n")
    (tmp_path / "config.toml").write_text('[diagnosis]\ntopology = "places.csv"')
    words = "headroom", *logs, "--resistance", "20%", "--config", tmp_path / "config.toml", "--json"
    (device,) = cli(*words, "--where", "east")[1]["devices"]
    assert device["host"] == "b"
    assert device["headroom_k"] == pytest.approx(17 - 0.2 * 0.05 * 600, abs=0.7)
    assert cli(*words, "--where", "north")[0] == 1


def test_a_gpu_that_already_throttles_has_none_left(cli, save_log):
    hot = burn(**{"clocks_throttle_reasons.active": ["0x0"] * 300 + ["0x20"] * 130})
    assert left_k(cli("headroom", save_log("node.csv", hot), "--inlet", 3, "--json")[1]) == {0: -3}


def test_a_gpu_that_has_just_held_its_limit_has_no_headroom(cli, save_log):
    gpu = working(25)
    gpu["temperature.gpu"][-120:] = 104
    _, result = cli("headroom", save_log("node.csv", gpu), "--json")
    assert left_k(result)[0] <= 0
