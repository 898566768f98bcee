"""The faults that show in a few minutes of readings: named, worded, held and ended."""

import tarfile
import time
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drift_years import ARCHIVE, drifts, hourly, read_servers
from tests.diagnosis.test_commands import by_id, served
from tests.diagnosis.test_hysteresis import found_in, kinds_in
from tests.support import faults
from tests.support.ageing import causes, flagged, log_of, reported
from tests.support.components import DATA_DIR, real_data
from tests.support.exporter import dcgm_labels, dcgm_text, gpu_uuid, serving
from tests.support.metrics_servers import prometheus
from tests.support.processes import eventually
from tests.support.series import GPU, MIDNIGHT_S, series_of
from tests.support.server import serving_ledger
from thermoledger import api
from thermoledger.cli.main import main
from thermoledger.model.devices import Limits, gpu_device
from thermoledger.model.settings import SettingsFile
from thermoledger.sim.ageing import AgeingFleet, Fault, racked_devices
from thermoledger.sim.ageing_trials import Trial
from thermoledger.sources.prometheus.history import read_history

DAY_S = 86_400


@pytest.mark.parametrize("case", faults.CASES, ids=lambda case: case.__name__)
def test_a_fault_is_named_on_its_gpu_and_its_healthy_twin_is_quiet(case, tmp_path):
    for seed, is_sick in np.ndindex(2, 2):
        found, wanted = faults.outcome(case, seed, bool(is_sick), tmp_path)
        assert found == wanted, seed


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("throttled-peer-lower-power", {2: {"hot_peer", "overheating"}}),
        ("fan-stuck-108c", {0: {"fan_fault", "overheating"}}),
        ("hotspot-gap-48k", {0: {"hotspot_gap"}}),
        ("gddr6x-110c", {0: {"memory_heat"}}),
        ("v100-hbm", {1: {"memory_heat"}}),
        ("power-brake", {2: {"power_brake"}}),
        ("only-gpu-lost", {0: {"missing"}}),
        ("drift-false-alarm-hourly", {}),
        ("sff-healthy-87c", {}),
    ],
)
def test_logs_rebuilt_from_public_reports(name, wanted):
    path = DATA_DIR.parent / "cases" / f"{name}.csv"
    if not path.exists():
        pytest.skip(f"{path} is not there")
    assert faults.kinds_by_index(api.report(path)) == wanted


def test_real_healthy_cards_raise_nothing(tmp_path):
    for name in ("custom-csv/gb10-88-runs.tar.xz", "sweeps/rtxpro6000-power-sweep.tar.xz"):
        with tarfile.open(real_data(name)) as archive:
            archive.extractall(tmp_path, filter="data")
    header = "epoch,index,power.draw,temperature.gpu,clocks.sm,utilization.gpu\n"
    for path in (sweeps := list(tmp_path.rglob("power_*w.csv"))):
        path.write_text(header + path.read_text())
    runs = list(tmp_path.rglob("*telemetry*.csv"))
    assert (len(runs), len(sweeps)) == (88, 14)
    assert [path for path in runs + sweeps if faults.kinds_by_index(api.report(path))] == []


def test_years_of_real_servers_show_no_drift():
    cuts = list(drifts(read_servers(real_data(ARCHIVE))))
    assert len(cuts) > 80
    assert [(when, server.device.host) for when, server, finding in cuts if finding] == []


def test_hourly_means_still_show_a_large_drift():
    devices = racked_devices(1, 1, 1)
    fleet = AgeingFleet(devices, 22, faults=[Fault("paste", [devices[0].id], 14.5, 0.25)])
    trial = Trial(map(hourly, fleet.days()))
    assert [trial.causes_after(day)[devices[0].id] for day in (14, 22)] == [
        set(),
        {("cooling_drift", "paste")},
    ]


def daily_means(index, extra_k):
    power_w = np.random.default_rng(index).choice([100.0, 400.0], 24)
    die_c = 30 + 0.08 * power_w + extra_k * (np.arange(24) >= 18)
    return log_of(power_w, die_c, DAY_S, gpu_device(host="a", index=index))


def test_daily_means_show_a_level_and_cooler_neighbours_accuse_nobody():
    warmer = reported([daily_means(n, 6 * (n == 0)) for n in range(4)])
    assert flagged(warmer) == {"a/gpu0": {("cooling_drift", "unclear")}}
    assert warmer["a/gpu0"]["findings"][0]["evidence"]["hotter_k"] == pytest.approx(6, abs=1)
    assert flagged(reported([daily_means(n, -6 if n else 1.8) for n in range(4)])) == {}


def steady(day=0, device=GPU, rows=120, step_s=10, **values):
    columns = {name: np.broadcast_to(value, rows) for name, value in values.items()}
    return series_of(MIDNIGHT_S + day * DAY_S + step_s * np.arange(rows), step_s, device, **columns)


LIMITED = replace(GPU, limits=Limits(max_operating_c=88))


@pytest.mark.parametrize(
    ("kind", "log_at", "over", "near", "well_under"),
    [
        ("overheating", lambda c: steady(device=LIMITED, die=c), 88, 86, 84),
        ("overheating", lambda n: steady(die=85, thermal_throttle=np.arange(120) < n), 6, 5, 3),
        (
            "memory_heat",
            lambda c: steady(die=60, memory=c, device=replace(GPU, name="RTX 3090")),
            104,
            102,
            100,
        ),
        ("hotspot_gap", lambda c: steady(die=60, hotspot=c), 92, 90, 88),
        ("fan_fault", lambda c: steady(die=c, fan_pct=25), 90, 88, 86),
        (
            "power_brake",
            lambda n: steady(step_s=1, die=50, power_brake=np.arange(120) < n),
            30,
            25,
            15,
        ),
    ],
)
def test_an_open_fault_needs_less_than_a_new_one(kind, log_at, over, near, well_under):
    def found(value, earlier=None):
        return found_in(Trial([log_at(value)]).subjects_after(1), earlier)

    assert kind in kinds_in(raised := found(over))
    assert kind in kinds_in(found(near, raised))
    assert found(well_under, raised) == {}
    assert found(near) == {}


def test_an_episode_counts_for_a_day_and_one_glitch_never():
    hot, cool = steady(die=99), steady(0.9, die=60)
    assert causes(reported([hot, cool])[GPU.id]) == {("overheating", "limit")}
    assert flagged(reported([hot, cool, steady(1.1, die=60)])) == {}
    assert flagged(reported([steady(die=np.where(np.arange(120) == 7, 120, 60))])) == {}


@pytest.mark.parametrize(
    ("sensor", "kind", "wider_k"), [("hotspot", "hotspot_gap", 9), ("memory", "memory_heat", 14)]
)
def test_a_gap_that_widens_is_told_from_one_that_grows_with_power(sensor, kind, wider_k):
    def days(late_w, late_k):
        for day in range(8):
            power_w, more_k = (late_w, late_k) if day > 5 else (200, 0)
            yield steady(day, die=68, power_w=power_w, **{sensor: 68 + power_w / 20 + more_k})

    assert causes(reported(days(200, wider_k))[GPU.id]) == {(kind, "widening")}
    assert flagged(reported(days(480, 0))) == {}


def test_a_hotspot_is_compared_with_its_peers_and_not_with_idle_ones():
    def card(index, power_w, gap_k):
        device = gpu_device(host="a", index=index)
        return steady(
            device=device, die=30 + power_w / 10, hotspot=30 + power_w / 10 + gap_k, power_w=power_w
        )

    loaded = [card(n, 300, 28 if n == 0 else 12) for n in range(3)]
    assert flagged(reported(loaded)) == {"a/gpu0": {("hotspot_gap", "peers")}}
    assert flagged(reported([card(0, 300, 25), card(1, 20, 2), card(2, 20, 2)])) == {}


@pytest.mark.parametrize(
    ("earlier", "later", "found"),
    [
        ({"die": 70, "fan_rpm": 1800}, {"die": 82, "fan_rpm": 0}, "stopped"),
        ({"die": 70, "fan_pct": 70}, {"die": 82, "fan_pct": 35}, "slow"),
        ({"die": 82}, {"die": 82, "fan_pct": 100, "fan_rpm": 0}, "stopped"),
        ({"die": 70, "fan_rpm": 0}, {"die": 82, "fan_rpm": 0}, None),  # a passive card
        ({"die": 70, "fan_pct": 60}, {"die": 92, "fan_pct": 100}, None),
    ],
)
def test_a_fan_is_judged_against_its_past(earlier, later, found):
    device = reported([steady(**earlier), steady(2, **later)])[GPU.id]
    assert causes(device) == ({("fan_fault", found)} if found else set())


def test_a_heated_card_is_told_which_neighbour_heats_it(tmp_path):
    run, text, _ = faults.stacked_cards(0, True)
    (path := tmp_path / "log.csv").write_text(text)
    device = by_id(api.report(path))[f"gpu{run.sick}"]
    assert causes(device) == {("hot_peer", "neighbour")}
    assert device["heated_by"]["id"] == f"gpu{1 - run.sick}"
    assert 12 < device["heated_by"]["heats_k"] < 19


def test_an_idle_card_beside_a_loaded_one_is_not_blamed_for_its_paste():
    levels = [(250, 68), (20, 46), (20, 32), (20, 31), (20, 32)]
    logs = [
        steady(device=gpu_device(host="a", index=n), power_w=w, die=c)
        for n, (w, c) in enumerate(levels)
    ]
    assert flagged(reported(logs)) == {"a/gpu1": {("hot_peer", "neighbour")}}


def test_a_gpu_that_was_not_compared_says_why():
    def card(index, name="H100", **values):
        return steady(device=gpu_device(host="a", index=index, name=name), **values)

    logs = [card(0, die=35, power_w=80), card(1, die=35, power_w=80), card(2, die=66, power_w=690)]
    devices = reported([*logs, card(3, die=60), card(4, "L4", die=50, power_w=60)])
    assert [device["peers_reason"] for _, device in sorted(devices.items())] == [
        *(None, None),
        "no other GPU of its model ran near its power in the same three days",
        "it has no power readings, and GPUs are compared at equal power",
        "there is no other GPU of its model",
    ]


def test_a_lost_gpu_keeps_its_last_temperature_through_an_import(tmp_path):
    rows = [f"{MIDNIGHT_S + 10 * n},0,{91 if n < 30 else '[GPU is lost]'}" for n in range(150)]
    (log := tmp_path / "log.csv").write_text("\n".join(["timestamp,index,temperature.gpu", *rows]))
    assert main(["import", str(log), "--host", "a", "--state-dir", str(tmp_path)]) == 0
    later = [api.status(tmp_path, at_s=MIDNIGHT_S + after_s) for after_s in (1490, 3 * DAY_S)]
    for result in (api.report(log), *later):
        (finding,) = result["devices"][0]["findings"]
        assert (finding["cause"], finding["since_s"]) == ("lost", MIDNIGHT_S + 300)
        assert finding["evidence"] == {"last_die_c": 91}


def test_xid_79_makes_a_gpu_missing_at_once(tmp_path):
    gpus = [{"GPU_TEMP": 84}]
    with serving(lambda _: dcgm_text(gpus)) as url:
        flags = ("--source", f"scrape:{url}/metrics", "--interval", 0.2)
        with serving_ledger(tmp_path, *flags) as client:
            eventually(lambda: client.get("/api/v1/devices").json()["devices"])
            gpus[0] = {"XID_ERRORS": 79}
            eventually(lambda: served(client) == {gpu_uuid("node-1", 0): {("missing", "lost")}})
            assert "die 84 °C" in client.get("/api/v1/devices").text


@pytest.mark.parametrize("spike_w", [1500, 3868])
def test_impossible_power_is_dropped_with_a_note(tmp_path, capsys, spike_w):
    rows = [f"{MIDNIGHT_S + 30 * n},54,{35 if n % 10 else spike_w}" for n in range(122)]
    (log := tmp_path / "log.csv").write_text("\n".join(["timestamp,gpu_temp,power", *rows]))
    assert api.report(log)["devices"][0]["energy_wh"] == pytest.approx(35, abs=0.1)
    assert main(["report", str(log)]) == 0
    assert "impossible power" in capsys.readouterr().err


def test_a_large_gpus_real_burst_is_kept(tmp_path):
    rows = [f"{MIDNIGHT_S + 30 * n},54,{190 if n % 10 else 1390}" for n in range(121)]
    (log := tmp_path / "log.csv").write_text("\n".join(["timestamp,gpu_temp,power", *rows]))
    assert api.report(log)["devices"][0]["energy_wh"] == pytest.approx(310)


def test_from_prometheus_throttling_costs_what_the_clocks_say(tmp_path):
    """GPU 0 never runs free, so its peer's clock is the reference. GPU 2 is only 60% busy."""
    time_s = (time.time() // DAY_S - 1) * DAY_S + 30 * np.arange(121)
    late = np.arange(121) >= 60
    gpus = [
        {"SM_CLOCK": 1000, "THERMAL_VIOLATION": 30e9 * np.arange(121)},
        {"SM_CLOCK": 2000, "THERMAL_VIOLATION": 0},
        {"SM_CLOCK": 2000 - 500 * late, "CLOCKS_EVENT_REASONS": 0x20 * late, "GPU_UTIL": 60},
    ]
    gpus[1] |= {
        "NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL": 5000,
        "NVLINK_CRC_DATA_ERROR_COUNT_TOTAL": 900 * late,
    }
    series = [
        (
            f"DCGM_FI_DEV_{field}",
            dcgm_labels("a", n),
            zip(time_s, np.broadcast_to(values, 121), strict=True),
        )
        for n, fields in enumerate(gpus)
        for field, values in {"GPU_TEMP": 86, **fields}.items()
    ]
    with prometheus(tmp_path, sorted(series, key=lambda one: one[:2])) as url:
        devices = reported(read_history(url, time_s[0], time_s[-1] + 1, SettingsFile(None)))
    costs = [devices[gpu_uuid("a", n)]["throttling"] for n in (0, 2)]
    assert [(cost["basis"], cost["lost_s"]) for cost in costs] == [
        ("clocks", 1800),
        ("clocks", 450),
    ]
    assert devices[gpu_uuid("a", 1)]["errors"]["nvlink_crc"] == 900
