"""Links, fatigue, estimates, throttling, low clocks and absence."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.ageing import causes, flagged, heated, jobs_w, log_of, reported
from tests.support.series import GPU, MIDNIGHT_S, series_of
from thermoledger.diagnosis.links.fabric import relations
from thermoledger.diagnosis.peers.places import Place
from thermoledger.diagnosis.presence import Seen, departed
from thermoledger.diagnosis.upkeep.packages import PACKAGES, package_of
from thermoledger.model.devices import Limits, gpu_device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.topology import Position

H100 = replace(GPU, name="NVIDIA H100 80GB HBM3", limits=Limits(power_limit_w=700))


def linked(per_hour_by_day, seed=0, counter="nvlink_crc/3"):
    """Hourly readings of a counter that is reset every 100 hours."""
    errors = np.random.default_rng(seed).poisson(np.repeat(per_hour_by_day, 24))
    counts = np.concatenate(
        [part.cumsum() for part in np.split(errors, range(100, len(errors), 100))]
    )
    time_s = MIDNIGHT_S + 3600 * np.arange(len(counts))
    series = series_of(time_s, 3600, die=np.full(len(counts), 60), **{counter: counts})
    return reported([series])[GPU.id]


def test_a_slowly_worsening_link_is_flagged_across_counter_resets():
    device = linked(5 * 1.06 ** np.arange(30))
    assert causes(device) == {("fabric_drift", "crc")}
    (link,) = device["links"]
    assert (link["link"], link["rising"]) == ("3", True)
    assert link["per_hour"] == pytest.approx(5 * 1.06**24.5, rel=0.1)


def test_noisy_steady_links_are_not():
    for seed in range(12):
        device = linked(200 * np.random.default_rng(seed).lognormal(0, 0.8, 25), seed)
        assert device["findings"] == []
        assert device["links"][0]["per_hour"] > 50


@pytest.mark.parametrize(
    ("per_hour", "counter", "found"),
    [
        ([0] * 10 + [50, 60], "nvlink_replay/0", {("fabric_drift", "replay")}),
        ([0] * 10 + [0.6, 0.6], "nvlink_recovery", {("fabric_drift", "recovery")}),
        ([1] * 10 + [900, 1], "nvlink_crc/0", set()),
        ([0] * 10 + [0.05, 0.05], "nvlink_crc/0", set()),
    ],
)
def test_a_lasting_jump_counts_and_one_burst_does_not(per_hour, counter, found):
    assert causes(linked(per_hour, counter=counter)) == found


def test_errors_are_related_to_history_with_an_interval():
    rng = np.random.default_rng(0)
    wear = np.linspace(0, 1, 40)
    histories = {"related": wear.tolist(), "unrelated": abs(wear - np.median(wear)).tolist()}
    related, unrelated = relations((wear + rng.normal(0, 0.2, 40)).tolist(), histories)
    assert 0.4 < related.interval[0] < related.correlation < related.interval[1] < 1
    assert unrelated.interval[0] < 0 < unrelated.interval[1]
    assert "not a cause" in related.note
    assert relations([1, 2, 3], {"too few": [1, 2, 3]}) == []


def day_at(die_c, device=H100):
    return series_of(MIDNIGHT_S + 10 * np.arange(len(die_c)), 10, device, die=die_c)


SWINGING_C = np.tile(np.repeat([40, 80], 30), 144)


def test_swinging_all_day_reaches_the_budget_signal_and_steady_serving_does_not():
    swinging = reported([day_at(SWINGING_C)])[GPU.id]
    assert causes(swinging) == {("fatigue_budget", "pace")}
    fatigue = swinging["fatigue"]
    assert (fatigue["package"], fatigue["budget_cycles"]) == ("cowos-s", 73_112)
    assert fatigue["share_range"] == pytest.approx([144 / 73_112, 144 / 14_463], rel=0.02)
    assert fatigue["share_per_year"] == pytest.approx(365 * 144 / 73_112, rel=0.02)
    assert "before monitoring began is unknown" in fatigue["note"]
    serving = reported([day_at(np.random.default_rng(0).integers(68, 80, 8640))])[GPU.id]
    assert serving["findings"] == []
    assert serving["fatigue"]["share_per_year"] < 0.02


def test_an_hour_of_swings_sets_no_pace():
    device = reported([day_at(SWINGING_C[:360])])[GPU.id]
    assert (device["findings"], device["fatigue"]["share_per_year"]) == ([], None)


def test_a_budget_can_be_overridden_and_signals_near_its_limit(tmp_path):
    config = tmp_path / "t.toml"
    config.write_text(
        "[diagnosis.packages.mine]\nmodels = ['H100']\n"
        "test_cycles = 160\ntest_low_c = 40\ntest_high_c = 80\n"
    )
    device = reported([day_at(SWINGING_C)], config)[GPU.id]
    assert causes(device) == {("fatigue_budget", "near_limit")}
    assert device["fatigue"]["share_used"] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    "line", ["drift_share = 0", "hot_peer_k = nan", "packages.gddr.test_low_c = 200", "typo = 1"]
)
def test_a_bad_setting_is_named(tmp_path, line):
    config = tmp_path / "t.toml"
    config.write_text(f"[diagnosis]\n{line}\n")
    with pytest.raises(ThermoledgerError, match=line.split()[0]):
        reported([], config)


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("NVIDIA A100-SXM4-80GB", "cowos-s"),
        ("NVIDIA A10G", "gddr"),
        ("NVIDIA GB200", "cowos-l"),
        ("NVIDIA GB10", "unified"),
        ("NVIDIA RTX PRO 6000 Blackwell", "gddr"),
        (None, "generic"),
    ],
)
def test_packages_go_by_whole_words(name, package):
    assert package_of(name, PACKAGES).name == package


def snapshot(device=H100, **values):
    series = series_of([MIDNIGHT_S], 1, device, **{k: [v] for k, v in values.items()})
    return reported([series])[GPU.id]


def test_estimates_widen_with_load_and_say_that_they_are_estimates():
    def ranges(power_w):
        found = snapshot(die=60, memory=70, vrm=50, power_w=power_w)["estimates"]
        assert all(estimate["estimate"] for estimate in found)
        return {e["part"]: (e["low_c"], e["high_c"]) for e in found}

    idle, half, full = ranges(70), ranges(350), ranges(700)
    assert full == {"hbm_interior": (80, 90), "interposer": (70, 80), "vrm_junction": (60, 70)}
    for part in full:
        widths = [each[part][1] - each[part][0] for each in (idle, half, full)]
        assert widths[0] < widths[1] < widths[2]


def test_with_no_power_limit_the_load_is_a_share_of_the_highest_power_seen():
    def width_k(last_w):
        power_w = np.concatenate((jobs_w(3000), np.full(300, last_w)))
        device = reported([log_of(power_w, heated(power_w))])[GPU.id]
        return device["estimates"][0]["high_c"] - device["estimates"][0]["low_c"]

    assert width_k(650) - width_k(100) == pytest.approx(8 * 550 / 650, abs=0.3)


def test_coverage_follows_the_sensors_and_the_package():
    assert snapshot(die=60, memory=70)["coverage"] == {
        "die": "measured",
        "hbm": "measured",
        "package_bumps": "estimated",
        "vrm": "estimated",
        "nvlink_connectors": "unobservable",
        "board_traces": "unobservable",
    }
    assert snapshot(die=60)["coverage"]["hbm"] == "estimated"
    gddr = snapshot(replace(GPU, name="RTX 4090"), die=60, memory=70)
    assert [estimate["part"] for estimate in gddr["estimates"]] == ["vrm_junction"]


@pytest.mark.parametrize("as_counter", [False, True])
@pytest.mark.parametrize(("throttled_w", "wear_sign"), [(740, 1), (620, -1)])
def test_throttling_adds_wear_only_if_it_barely_cools(as_counter, throttled_w, wear_sign):
    free_w = np.concatenate((jobs_w(1800), np.full(1800, 750)))
    power_w = np.concatenate((free_w, np.full(3601, throttled_w)))
    slowed = (np.arange(len(power_w)) >= len(free_w)).astype(float)
    told = {"thermal_throttle_s": slowed.cumsum()} if as_counter else {"thermal_throttle": slowed}
    log = log_of(
        power_w,
        heated(power_w),
        sm_clock_mhz=2000 - 500 * slowed,
        utilization_pct=100 * (np.arange(len(power_w)) >= 1800),
        **told,
    )
    cost = reported([log])[GPU.id]["throttling"]
    assert cost["basis"] == "clocks"
    assert (cost["throttled_s"], cost["lost_s"]) == pytest.approx((3600, 900), abs=2)
    assert cost["added_minutes_above"] == pytest.approx(15, abs=0.1)
    assert np.sign(cost["added_wear_hours"]) == wear_sign


def test_throttling_is_unknown_where_the_log_does_not_say():
    assert reported([day_at(SWINGING_C[:99])])[GPU.id]["throttling"] is None


def clocked(index, mhz, power_w, die_c, busy_pct=98, rows=360, start_s=MIDNIGHT_S, uuid=None):
    values = {"sm_clock_mhz": mhz, "utilization_pct": busy_pct, "power_w": power_w, "die": die_c}
    device = gpu_device(uuid=uuid, host="a", index=index)
    columns = {name: np.broadcast_to(value, rows) for name, value in values.items()}
    return series_of(start_s + 10 * np.arange(rows), 10, device, **columns)


def test_only_the_busy_cool_and_slow_device_is_stuck():
    healthy = [clocked(n, 1980, 600, 66) for n in range(4)]
    stuck, idle = clocked(4, 500, 130, 35), clocked(5, 345, 70, 28, busy_pct=0)
    capped = clocked(6, 900, 600, 66)
    devices = reported([*healthy, stuck, idle, capped])
    assert flagged(devices) == {"a/gpu4": {("stuck_slow", "low_clocks")}}


@pytest.mark.parametrize(("stuck_last", "found"), [(True, ["a/gpu0"]), (False, [])])
def test_a_lone_device_is_stuck_against_its_own_past_until_it_recovers(stuck_last, found):
    slow = (np.arange(1000) >= 500) == stuck_last
    log = clocked(0, np.where(slow, 600, 2400), np.where(slow, 15, 90), 55, rows=1000)
    assert list(flagged(reported([log]))) == found


def test_a_gpu_with_one_reading_does_not_replace_itself():
    stored_s, live_s = 100.001, 100.0006
    assert not departed([Place(GPU, Position())], [Seen(stored_s, live_s)], 86_400)


def test_a_gpu_whose_rows_end_early_is_missing_until_it_is_replaced():
    stays, lost = clocked(0, 1980, 600, 66), clocked(1, 1980, 600, 66, rows=100, uuid="GPU-old")
    assert flagged(reported([stays, lost])) == {"GPU-old": {("missing", "device")}}
    spare = clocked(1, 1980, 600, 66, rows=100, start_s=MIDNIGHT_S + 2600, uuid="GPU-new")
    assert flagged(reported([stays, lost, spare])) == {}
