import numpy as np
import pytest

from benchmarks import decisions
from tests.support.components import real_data
from tests.support.sweep_plant import CLOCK_CURVE, SWEEP_S, Plant, SimulatedRig, read_curve
from thermoledger.measure.tuning.points import recommend
from thermoledger.measure.tuning.procedure import Plan, run_sweep
from thermoledger.model.errors import ThermoledgerError

PLAN = Plan("clock_mhz", 300, 1980, SWEEP_S)
TABLE = "clock_mhz,tokens_per_s,power_w\n2000,100,500\n1500,98,350\n1000,70,200\n"


def swept(rig):
    return run_sweep(rig, PLAN, lambda _: None)


def test_the_real_sweeps_call_for_400_w_and_for_no_cap(cli):
    table = real_data("sweeps/rtxpro6000-power-sweep.csv")
    chosen = cli("tune", "--table", table, "--json")[1]["recommended"]
    figures = [chosen[name] for name in ("speed_change_pct", "power_change_pct", "cooler_k")]
    assert (chosen["power_limit_w"], figures) == (400, [-2.32, -30.45, 9.3])
    text = cli("tune", "--table", table)[1]
    assert "sudo thermoledger install --amend --max-power 400 --start" in text
    assert "600 W reads cooler than the next lower setting" in text
    table = real_data("sweeps/rtx5090-clock-sweep.csv")
    result = cli("tune", "--table", table, "--json")[1]
    assert (result["recommended"]["clock_mhz"], result["install"]) == (3090, None)
    assert cli("tune", "--table", table)[1].startswith("No cap is worth it.")
    assert cli("tune", "--table", table, "--budget", "12%")[1].startswith("Cap the clock at 2602")


@pytest.mark.parametrize(("name", "lever"), decisions.CURVES)
def test_a_noisy_sweep_in_a_drifting_room_lands_within_a_step(name, lever):
    curve = read_curve(real_data(name), lever)
    assert sum(decisions.simulated_miss(curve, lever, seed) <= 1 for seed in range(20)) >= 19


def test_half_minute_visits_give_the_settled_temperatures_and_an_unbiased_speed():
    plant = Plant(CLOCK_CURVE, 1, noise=0.0)
    plant.drift_k_per_s = 10 / SWEEP_S  # which costs 1% of speed by the end
    sweep = swept(SimulatedRig(plant))
    for point in sweep.points:
        low_c, high_c = point.result.settled_range_c
        assert low_c < plant.settles_at_c(point.setting, 33.3) < high_c < low_c + 10
        cold = np.interp(point.setting, *CLOCK_CURVE[:2])
        assert point.result.speed / cold == pytest.approx(sweep.points[0].result.speed / 1000, 1e-4)


def test_a_box_that_gets_too_hot_is_swept_from_lower_down_or_not_at_all():
    rig = SimulatedRig(Plant(CLOCK_CURVE, 0), stop_at_c=63)
    sweep = swept(rig)
    assert sweep.too_hot[0] == 1980
    assert max(point.setting for point in sweep.points) < min(sweep.too_hot)
    assert recommend(sweep, 0).is_cap
    assert max(row[0] for row in rig.rows) <= 65
    with pytest.raises(ThermoledgerError, match="too hot even at 990 MHz"):
        swept(SimulatedRig(Plant(CLOCK_CURVE, 0, room_c=30), stop_at_c=43))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE.replace("\n", "\r\n"), "utf-8-sig"),
        (TABLE.replace(",", "\t").upper(), "utf-16"),
        (TABLE.replace(",", ";").replace("98", "98,0"), "utf-8"),
        ("# by hand\n" + TABLE.replace(",", ", ").replace("98", '"97"') + "\n1500,99,350", "utf-8"),
    ],
)
def test_a_table_reads_as_people_save_it(cli, tmp_path, text, encoding):
    (tmp_path / "table").write_bytes(text.encode(encoding))
    chosen = cli("tune", "--table", tmp_path / "table", "--json")[1]["recommended"]
    assert (chosen["clock_mhz"], chosen["speed_change_pct"], chosen["cooler_k"]) == (1500, -2, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no column tokens_per_s"),
        (TABLE.replace("clock_mhz", "mhz"), "no column clock_mhz"),
        (TABLE.replace("98", "fast"), "table:3: tokens_per_s is 'fast'"),
        (TABLE.replace("350", "nan"), "table:3: power_w is 'nan'"),
        (TABLE.replace("70", "0"), "table:4: tokens_per_s is '0'"),
        (TABLE.replace("98", "1,098"), "table:3: 4 cells"),
        (TABLE[:44], "two settings or more"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(cli, tmp_path, text, words):
    (tmp_path / "table").write_text(text)
    status, message = cli("tune", "--table", tmp_path / "table")
    assert status == 1
    assert words in message


def test_prefill_must_be_within_the_budget_too_and_a_cap_must_save_something(cli, tmp_path):
    header = "clock_mhz,tokens_per_s,power_w,prefill_tokens_per_s\n2000,100,500,900\n"
    for row in ("1500,99,350,800", "1500,100,495,900"):
        (tmp_path / "table").write_text(header + row)
        assert cli("tune", "--table", tmp_path / "table")[1].startswith("No cap is worth it.")
