import json
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support.components import real_data
from tests.support.die import Die
from tests.support.processes import run_cli
from thermoledger import api
from thermoledger.cli.main import main
from thermoledger.model.errors import ThermoledgerError
from thermoledger.sim.fleet import fleet_scenario
from thermoledger.sim.scenarios import SCENARIOS

USUAL = "round-robin", "least-loaded", "lowest-debt", "thermal"
SHORT = "--duration", "120", "--warmup", "30"
PROMISED = {
    "throttle_s",
    "worst_minutes_above",
    "worst_wear_hours",
    "mean_reference_cycles",
    "ttft_p99_s",
    "latency_p99_s",
    "offered",
    "completed",
}
MODEL = {"inlet_c": 30, "resistances_k_per_w": [0.04, 0.03], "time_constants_s": [0.5, 20]}


def simulated(capsys, *words):
    assert main(["simulate", *SHORT, "--json", *map(str, words)]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def own_log(tmp_path):
    """Two GPUs under changing load, of 0.06 and 0.09 K/W, and one whose power never changes."""
    powers_w = np.random.default_rng(1).uniform(100, 600, 120).repeat(15)
    rows = ["timestamp,host,index,temperature,power_w"]
    for index, k_per_w in enumerate((0.06, 0.09)):
        die = Die(28, k_per_w / 2, k_per_w / 2, 2, 20)
        for second, power_w in enumerate(powers_w):
            die.advance(1, power_w)
            rows.append(
                f"{1_767_225_600 + second},n1,{index},{die.temperature_c:.0f},{power_w:.0f}"
            )
    rows += [f"{1_767_225_600 + second},n1,2,40,100" for second in range(len(powers_w))]
    (tmp_path / "log.csv").write_text("\n".join(rows) + "\n")
    return tmp_path / "log.csv"


def test_json_has_every_policy_on_the_same_requests():
    document = json.loads(run_cli("simulate", "--scenario", "air-rack", *SHORT, "--json").stdout)
    assert tuple(document["results"]) == USUAL
    assert all(figures.keys() >= PROMISED for figures in document["results"].values())
    assert len({figures["offered"] for figures in document["results"].values()}) == 1


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_scenario_serves_its_load(capsys, scenario):
    words = "--scenario", scenario, "--policy", "ceilings", "--high-share", 0.2, "--interval", 5
    figures = simulated(capsys, *words)["results"]["ceilings"]
    assert figures["completed"] == figures["offered"] > 50
    assert figures["high_latency_p99_s"] > 0


def test_the_table_has_intervals_and_the_plot_a_point_for_each_weight(tmp_path):
    plot = tmp_path / "trade.svg"
    result = run_cli("simulate", "--scenario", "spark-trio", *SHORT, "--plot", plot)
    assert result.stdout.startswith("Simulated: spark-trio, 3 GPUs at 70% load")
    latency = next(line for line in result.stdout.splitlines() if "p99 latency, s" in line)
    assert latency.count("±") == len(USUAL)
    assert len(ElementTree.parse(plot).findall("{*}circle")) == 7


def test_the_settings_file_reaches_the_policy(capsys, tmp_path):
    (tmp_path / "settings.toml").write_text("[placement]\nheat_weight = 0\n")
    words = "--scenario", "air-rack", "--policy", "thermal"
    usual, heedless = (
        simulated(capsys, *words, *more)["results"]["thermal"]["worst_wear_hours"]
        for more in ((), ("--config", tmp_path / "settings.toml"))
    )
    assert usual < 0.9 * heedless


def test_a_run_with_no_request_has_no_latency(capsys):
    words = "--scenario", "spark-trio", "--policy", "thermal", "--load", 0.01, "--duration", 10
    figures = simulated(capsys, *words)["results"]["thermal"]
    assert (figures["offered"], figures["latency_p99_s"]) == (0, None)


def test_the_users_fleet_comes_from_a_report_or_from_the_ledger(capsys, tmp_path, own_log):
    report = api.report(own_log)
    scenario, left_out = fleet_scenario(report, "report")
    fitted = [sum(gpu.resistances_k_per_w) for gpu in scenario.gpus]
    assert (fitted, len(left_out)) == (pytest.approx([0.06, 0.09], rel=0.05), 1)
    (tmp_path / "fleet.json").write_text(json.dumps(report), encoding="utf-16")
    assert not run_cli("import", own_log, "--state-dir", tmp_path).returncode
    for origin in (("--fleet", tmp_path / "fleet.json"), ("--state-dir", tmp_path)):
        devices = simulated(capsys, "--scenario", "fleet", *origin)["devices"]
        cool, hot = (each["wear_hours"] for each in devices["thermal"].values())
        assert cool < hot < 0.95 * devices["least-loaded"]["n1/gpu1"]["wear_hours"]


def test_a_real_node_keeps_its_pattern_of_hot_slots(capsys, tmp_path):
    report = api.report(real_data("nvidia-smi-csv/h100x8-training-33min.csv"))
    (tmp_path / "fleet.json").write_text(json.dumps(report))
    words = "--scenario", "fleet", "--policy", "least-loaded", "--fleet", tmp_path / "fleet.json"
    devices = simulated(capsys, *words)["devices"]["least-loaded"]
    recorded_c = {each["id"]: each["sensors"]["die"]["peak_c"] for each in report["devices"]}
    peaks_c = [(recorded_c[name], each["peak_c"]) for name, each in devices.items()]
    assert len(peaks_c) == 8
    assert np.corrcoef(np.transpose(peaks_c))[0, 1] > 0.9
    assert all(recorded - 8 < found < recorded + 3 for recorded, found in peaks_c)


@pytest.mark.parametrize(
    ("devices", "named"),
    [
        ([{"id": "a", "model": None}], "no GPU has a fitted model"),
        ([{"id": "a", "model": MODEL | {"time_constants_s": [0]}}], "time_constants_s"),
        ([{"id": "a", "model": MODEL}] * 2, "same id"),
        ([{"id": str(n), "model": MODEL} for n in range(257)], "takes 256"),
    ],
)
def test_an_unusable_fleet_is_refused(devices, named):
    with pytest.raises(ThermoledgerError, match=named):
        fleet_scenario({"devices": devices}, "fleet.json")


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--scenario", "rack"], "air-rack"),
        (["--scenario", "uniform", "--load", "70"], "0.01 to 1.5"),
        (["--scenario", "uniform", "--trace", "absent.csv"], "absent.csv"),
        (["--scenario", "uniform", "--plot", "plot.png"], ".svg"),
        (["--scenario", "fleet", "--fleet", __file__], "report --json"),
        (["--scenario", "fleet"], "ledger"),
    ],
)
def test_a_refusal_names_its_cause(words, named):
    result = run_cli("simulate", *words)
    assert (bool(result.returncode), result.stdout) == (True, "")
    assert named in result.stderr
    assert "Traceback" not in result.stderr
