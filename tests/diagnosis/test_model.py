import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.ageing import heated, jobs_w, log_of, reported
from tests.support.series import GPU, MIDNIGHT_S, series_of
from thermoledger.diagnosis.daily.days import DayObserver
from thermoledger.diagnosis.daily.observe import observe
from thermoledger.diagnosis.thermal import model as thermal
from thermoledger.diagnosis.thermal.fit import NotIdentifiable, fit_models
from thermoledger.diagnosis.thermal.grid import make_grid
from thermoledger.history.lowpass import lowpass
from thermoledger.model.series import Series, Track

TWO_POLES = thermal.ThermalModel(0.075, (3, 60), (0.025, 0.05), 0.3, 30, 0.01)
ONE_POLE = thermal.ThermalModel(0.075, (60,), (0.075,), 0.3, 30, 0.01)


def model_of(series):
    return observe(series, 0).model


def test_two_poles_are_recovered_from_whole_degrees_under_a_drifting_inlet():
    power_w = jobs_w(7200)
    model = model_of(log_of(power_w, heated(power_w) + np.linspace(-2, 2, 7200)))
    assert model.resistance_k_per_w == pytest.approx(0.075, rel=0.02)
    assert model.time_constants_s == pytest.approx((3, 60), rel=0.15)
    assert model.inlet_c == pytest.approx(30, abs=0.5)
    assert model.rmse_c < 0.4


def test_one_pole_is_not_split_and_a_narrow_range_of_power_does_not_bias_it():
    power_w = jobs_w(7200, 380, 520, 200)
    model = model_of(log_of(power_w, heated(power_w, poles=[(0.075, 60)])))
    assert model.resistance_k_per_w == pytest.approx(0.075, rel=0.03)
    assert model.time_constants_s == pytest.approx((60,), rel=0.1)


def test_a_logger_may_write_the_power_before_it_has_acted():
    power_w = jobs_w(3000, rows_per_job=12)
    die_c = heated(power_w, 5)
    model = model_of(log_of(power_w[1:], die_c[:-1], 5))
    assert model.resistance_k_per_w == pytest.approx(0.075, rel=0.02)
    assert model.rmse_c < 0.4


def test_a_short_log_may_begin_as_a_cold_device_takes_load():
    power_w = np.concatenate(([100], np.tile(np.repeat([650, 100], 40), 10)))
    model = model_of(log_of(power_w[1:], heated(power_w)[1:]))
    assert model.resistance_k_per_w == pytest.approx(0.075, rel=0.05)


def test_gaps_and_dropped_rows_do_not_spoil_the_fit():
    power_w = jobs_w(30_000)
    whole = log_of(power_w, heated(power_w))
    kept = np.random.default_rng(0).random(30_000) > 0.05
    kept[9000:20_000] = False
    holed = Series(GPU, {name: track.select(kept) for name, track in whole.tracks.items()})
    assert model_of(holed).resistance_k_per_w == pytest.approx(0.075, rel=0.02)


@pytest.mark.parametrize(
    ("power_w", "die_c", "reason"),
    [
        (jobs_w(100), heated(jobs_w(100)), "too few"),
        (jobs_w(4000, 60, 70), heated(jobs_w(4000, 60, 70)), "varies by only"),
        (np.full(4000, 500.0), np.linspace(60, 70, 4000), "power is constant"),
        (jobs_w(4000, 495, 505), heated(jobs_w(4000, 495, 505)) + np.linspace(0, 9, 4000), "only"),
        (jobs_w(4000), 120 - heated(jobs_w(4000)), "does not rise"),
        (jobs_w(900, seed=3), heated(jobs_w(900, seed=3), poles=[(0.2, 400)]), "uncertain by"),
        (jobs_w(900, seed=3), heated(jobs_w(900, seed=3), poles=[(0.2, 110)]), "too slow"),
    ],
)
def test_what_cannot_be_identified_says_why(power_w, die_c, reason):
    device = reported([log_of(power_w, die_c)])[GPU.id]
    assert device["model"] is None
    assert device["outlook"] is None
    assert device["model_reason"].startswith("not identifiable")
    assert reason in device["model_reason"]


def test_a_log_without_power_has_no_model():
    device = reported([series_of(np.arange(900), die=np.arange(900) % 40 + 30)])[GPU.id]
    assert "no power readings" in device["model_reason"]


@pytest.mark.parametrize("max_rows", [10_000, 700, 90])
def test_the_filter_bank_is_exact_at_any_stride(max_rows):
    power_w = jobs_w(4001, rows_per_job=7)
    tracks = log_of(power_w, power_w / 10).tracks
    grid = make_grid(tracks["power_w"], tracks["die"], max_rows)
    now_w, before_w = grid.filtered_w(np.array([0.5, 40.0]))
    rows = (grid.time_s - MIDNIGHT_S).astype(int)
    late = rows > 800
    for pole, tau_s in enumerate((0.5, 40.0)):
        exact_w = heated(power_w, poles=[(1, tau_s)], inlet_c=0)
        assert now_w[pole][late] == pytest.approx(exact_w[rows[late]], abs=1e-3)
        assert before_w[pole][late] == pytest.approx(exact_w[rows[late] - 1], abs=1e-3)


@pytest.mark.parametrize(("model", "joules"), [(ONE_POLE, 22_756), (TWO_POLES, 23_859)])
def test_stored_heat_a_minute_into_a_600_w_step(model, joules):
    filtered_w = [600 * (1 - np.exp(-60 / tau_s)) for tau_s in model.time_constants_s]
    assert thermal.stored_heat_j(model, filtered_w) == pytest.approx(joules, abs=1)


def test_forecast_and_time_to_throttle_follow_the_step_response():
    ahead = thermal.outlook(TWO_POLES, 30, 600, (0, 0), throttle_c=63.96)
    assert (ahead.forecast_c, ahead.settles_at_c) == (64.0, 75.0)
    assert ahead.time_to_throttle_s == pytest.approx(60, rel=0.04)
    assert thermal.outlook(TWO_POLES, 30, 600, (0, 0), 76).time_to_throttle_s is None
    assert thermal.outlook(TWO_POLES, 88, 600, (600, 600), 87).time_to_throttle_s == 0


def test_one_reading_gives_the_state_once_the_fast_pole_has_settled():
    assert thermal.infer_filtered_w(TWO_POLES, 63.9636, 600) == pytest.approx((600, 379.27), 1e-4)


def test_a_report_foresees_the_throttle_of_a_device_that_is_still_heating():
    power_w = np.concatenate((jobs_w(3000), np.full(400, 100), np.full(20, 900)))
    ahead = reported([log_of(power_w, heated(power_w))])[GPU.id]["outlook"]
    later_c = heated(np.concatenate((power_w, np.full(300, 900))))[len(power_w) :]
    assert ahead["time_to_throttle_s"] == pytest.approx((later_c < 87).sum(), rel=0.15)
    assert ahead["forecast_c"] == pytest.approx(later_c[59], abs=1)


def test_the_size_of_the_pieces_changes_no_observation():
    power_w = jobs_w(3600, rows_per_job=9)
    whole = log_of(power_w, heated(power_w, 60), 60)
    observed = []
    for piece_s in (1e9, 7000):
        observer = DayObserver()
        for start_s in np.arange(whole.first_s, whole.last_s + 1, piece_s):
            observer.add(whole.between(start_s, start_s + piece_s))
        observed.append(observer.finish()[GPU.id])
    assert observed[0] == observed[1]
    assert [o.day for o in observed[0]] == [0, 1, 2]


@given(
    st.integers(1, 400),
    st.sampled_from([0.01, 1.0, 60.0, 3000.0]),
    st.sampled_from([0.0, 1.0, 700.0]),
    st.integers(0, 99),
)
@pytest.mark.filterwarnings("error")
def test_any_readings_give_finite_figures_and_no_negative_resistance(count, step_s, watts, seed):
    rng = np.random.default_rng(seed)
    time_s = MIDNIGHT_S + step_s * rng.exponential(1, count).cumsum() + np.arange(count) * 1e-3
    values = {
        name: rng.random(count) * top
        for name, top in {
            "die": 100,
            "utilization_pct": 200,
            "thermal_throttle_s": 5,
            **dict.fromkeys(("power_w", "fan_pct", "sm_clock_mhz", "nvlink_crc"), watts),
        }.items()
    }
    device = reported([series_of(time_s, step_s, **values)])[GPU.id]
    assert "NaN" not in json.dumps(device)
    assert device["model"] is None or min(device["model"]["resistances_k_per_w"]) > 0


def test_grids_fitted_together_get_the_fits_that_they_get_alone():
    random, grids = np.random.default_rng(5), []
    for number in range(40):
        time_s = np.arange(60) * 30.0 + random.uniform(0, 0.2, 60)
        power_w = (np.tile([100, 600], 6) + random.uniform(0, 100, 12)).repeat(5)
        slow_w = lowpass(np.diff(time_s), power_w[1:], random.uniform(5, 60), power_w[0])
        die_c = 30 + 0.03 * (number % 2) * power_w + 0.04 * slow_w + random.normal(0, 0.3, 60)
        if number % 10 == 9:
            power_w = np.full(60, 300.0)
        grids.append(make_grid(Track(time_s, power_w, 30), Track(time_s, die_c, 30)))

    def said(fit):
        return str(fit) if isinstance(fit, NotIdentifiable) else fit.model

    together = list(map(said, fit_models(grids)))
    assert together == [said(fit_models([grid])[0]) for grid in grids]
    assert all("power is constant" in reason for reason in together[9::10])
    resistances = [model.resistance_k_per_w for model in together[:9]]
    assert resistances == pytest.approx([0.04, 0.07] * 4 + [0.04], rel=0.1)
