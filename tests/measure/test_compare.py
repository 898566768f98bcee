import json
from itertools import permutations

import numpy as np
import pytest

from benchmarks import decisions, heat_ups
from tests.diagnosis.test_real_logs import CONTROL_RUNS
from tests.measure.burns import burn
from tests.support.ageing import heated, jobs_w, log_of
from tests.support.components import real_data
from tests.support.series import MIDNIGHT_S
from thermoledger.diagnosis.thermal.comparison import compare_cooling
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.measure.runs import runs_of


def verdicts(result):
    return [device["verdict"] for device in result["devices"]]


def test_no_pair_of_seven_real_runs_of_one_node_is_better_or_worse():
    logs = heat_ups.archived_logs(real_data("nvidia-smi-csv/h100-18-runs.tar.xz"), "*.csv")
    control = (log for log in logs if any(word in str(log) for word in CONTROL_RUNS))
    runs = [[run.cooling() for run in runs_of(heat_ups.read_gpus(log))] for log in control]
    pairs = [pair for two in permutations(runs, 2) for pair in zip(*two, strict=True)]
    found = [compare_cooling([before], [after]).verdict for before, after in pairs]
    assert len(found) == 7 * 6 * 8
    assert set(found) <= {"same", "unclear"}
    assert found.count("same") >= 0.9 * len(found)


@pytest.mark.parametrize("load", decisions.LOADS)
@pytest.mark.parametrize(("factor", "verdict"), [(1.1, "worse"), (0.9, "better"), (1, "same")])
def test_a_tenth_is_found_in_a_warmer_room_under_another_load(load, factor, verdict):
    found = [decisions.simulated_pair(load, factor, seed) for seed in range(20)]
    assert found.count(verdict) >= 19


def test_two_logs_give_the_change_and_what_it_is_worth(cli, save_log):
    before = save_log("before.csv", burn(), burn(resistance=0.08))
    after = save_log("after.csv", burn(room_c=28), burn(resistance=0.064, room_c=28))
    _, result = cli("compare", before, after, "--json")
    assert verdicts(result) == ["same", "better"]
    repaired = result["devices"][1]
    assert repaired["resistance_change"] == pytest.approx(-0.2, abs=0.025)
    assert repaired["cooler_k"] == pytest.approx(0.016 * 690, abs=1.3)
    assert repaired["observed_cooler_k"] == pytest.approx(repaired["cooler_k"] - 6, abs=1.5)
    assert cli("compare", before, after)[1].startswith("Of 2 GPUs, the cooling is better on 1")
    assert verdicts(cli("compare", before, after, "--device", "1", "--json")[1]) == ["better"]


def test_a_steady_load_is_unclear_unless_the_inlet_was_read(cli, save_log):
    def steady(name, die_c, **more):
        return save_log(name, {"temperature.gpu": np.full(600, die_c), "power.draw": 600} | more)

    _, result = cli("compare", steady("a.csv", 70), steady("b.csv", 77), "--json")
    assert (verdicts(result), result["devices"][0]["cooler_k"]) == (["unclear"], None)
    for inlet_c, verdict in ((22, "worse"), (29, "same")):
        logs = steady("a.csv", 70, inlet_temp=22), steady("b.csv", 77, inlet_temp=inlet_c)
        assert verdicts(cli("compare", *logs, "--json")[1]) == [verdict]


def test_an_acceptance_serves_as_a_file_and_as_a_baseline(cli, save_log, tmp_path):
    state = "--state-dir", tmp_path / "state", "--host", "node-1"
    new, aged = save_log("new.csv", burn()), save_log("aged.csv", burn(resistance=0.072))
    assert cli("compare", "baseline", aged, *state)[0] == 1
    for log in (new, aged):
        _, accepted = cli("accept", log, "--json", *state, *["--save-baseline"] * (log == new))
        log.with_suffix(".json").write_text(json.dumps(accepted), "utf-16")
    for before in ("baseline", new.with_suffix(".json")):
        for after in (aged, aged.with_suffix(".json")):
            assert verdicts(cli("compare", before, after, "--json", *state)[1]) == ["worse"]


def test_periods_of_the_ledger_are_compared_within_a_day_and_after_readings_expire(cli, tmp_path):
    def hours(start_s, scale):
        power_w = jobs_w(1440, rows_per_job=20, seed=int(start_s))
        poles = (0.025 * scale, 3.0), (0.05 * scale, 60.0)
        return log_of(power_w, heated(power_w, 5.0, poles), 5.0, start_s=start_s)

    day_s = MIDNIGHT_S + 40 * 86400
    pieces = hours(MIDNIGHT_S, 1.0), hours(day_s, 1.25), hours(day_s + 10_000, 1.0)
    with open_ledger(tmp_path) as ledger:
        import_series(ledger, pieces, day_s + 86400)

    def compared(*periods):
        return cli("compare", *periods, "--state-dir", tmp_path, "--json")

    assert verdicts(compared(f"{day_s}..{day_s + 9000}", f"{day_s + 9000}..")[1]) == ["better"]
    assert verdicts(compared(f"..{day_s}", f"{day_s}..")[1]) != ["better"]
    assert compared(f"..{day_s}", f"{day_s}..")[1]["devices"][0]["resistance_change"] > 0
    assert "no GPU's readings" in compared("2001-01-01..2001-01-02", f"{day_s}..")[1]
    assert "ends before it starts" in compared(f"{day_s}..{day_s - 1}", f"{day_s}..")[1]


def test_a_report_is_not_taken_for_an_acceptance(cli, save_log, tmp_path):
    log = save_log("log.csv", burn())
    (tmp_path / "report.json").write_text(json.dumps(cli("report", log, "--json")[1]))
    status, message = cli("compare", tmp_path / "report.json", log)
    assert status == 1
    assert "report.json: not the output of `accept --json`" in message
