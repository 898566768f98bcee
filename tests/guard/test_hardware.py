"""Clocks, power limits, fans and the published zone, through the real pynvml and real files."""

import signal

import pytest

from tests.guard.rig import COOL_C, HOT_C, WARM_C
from tests.support.processes import eventually, run_cli
from tests.support.sysfs_tree import write
from thermoledger.actuators.hardware import fan_curve
from thermoledger.actuators.hardware.base import Control
from thermoledger.model.errors import ThermoledgerError

POWER = '[[guard.actions]]\ntype="limit_power"\non="warning"\nwatts=400\n'
CAP = '[[guard.actions]]\ntype="cap_clock"\non="critical"\nmhz=1200\n'
CURVE = '[[guard.actions]]\ntype="fan_curve"\ncurve=[[40, 30], [80, 90]]\n'


def lock_mhz(nvml):
    return nvml.get(0, "locked_max_mhz")


def test_the_governor_works_below_the_fixed_cap_and_a_stop_lifts_both(rig, gpu):
    nvml = gpu("gb10")
    rig.start("--source=nvml", "--profile=spark-speed", "--max-clock=2200")
    assert lock_mhz(nvml) == 2200
    rig.heat(89.5)
    eventually(lambda: lock_mhz(nvml) < 2190)
    eventually(lambda: rig.status()["clock_cap_mhz"] < 2190)
    rig.await_log("the governor holds 90 °C")
    rig.heat(80)
    eventually(lambda: lock_mhz(nvml) == 2200)
    rig.stop()
    assert lock_mhz(nvml) == 0


def test_rungs_cap_the_clock_and_power_of_chosen_gpus_and_recovery_restores(rig, gpu):
    nvml = gpu("h100", 2)
    nvml.set(1, power_limit_mw=600_000)
    config = f"[guard]\nbaseline_clock_mhz=1800\n{POWER}gpus=[1]\n{CAP}"
    rig.start("--source=nvml", config=config)
    rig.heat(HOT_C)
    eventually(lambda: (lock_mhz(nvml), nvml.get(1, "power_limit_mw")) == (1200, 400_000))
    assert nvml.get(0, "power_limit_mw") == 700_000
    rig.heat(COOL_C)
    eventually(lambda: (lock_mhz(nvml), nvml.get(1, "power_limit_mw")) == (1800, 600_000))


def test_a_crash_does_not_turn_the_guards_own_limit_into_the_baseline(rig, gpu):
    nvml = gpu("h100")
    rig.start("--source=nvml", config=POWER)
    rig.heat(WARM_C)
    eventually(lambda: nvml.get(0, "power_limit_mw") == 400_000)
    rig.kill()
    before = len(nvml.calls())
    rig.start("--source=nvml", config=POWER)
    assert {call[2] for call in nvml.calls()[before:]} == {400_000}
    rig.heat(COOL_C)
    eventually(lambda: nvml.get(0, "power_limit_mw") == 700_000)


def test_after_a_crash_the_fixed_cap_stays_until_a_guard_without_it_starts(rig, gpu):
    nvml = gpu("gb10")
    rig.start("--source=nvml", "--max-clock=2200", config=CAP)
    rig.heat(HOT_C)
    eventually(lambda: lock_mhz(nvml) == 1200)
    rig.kill()
    assert rig.restore("hardware").returncode == 0
    assert lock_mhz(nvml) == 2200
    rig.start()
    assert lock_mhz(nvml) == 0


def test_a_setting_that_fails_is_reported_and_retried(rig, gpu):
    nvml = gpu("gb10")
    rig.start("--source=nvml", config=CAP)
    nvml.set(denied=1)
    rig.heat(HOT_C)
    rig.await_log("[action_failed] Cannot set the clock cap")
    nvml.set(denied=0)
    eventually(lambda: lock_mhz(nvml) == 1200)


@pytest.mark.parametrize(
    ("model", "state", "config", "message"),
    [
        ("gb10", {}, POWER, "does not support it"),
        ("gb10", {}, CURVE, "has no fan"),
        ("gb10", {"denied": 1}, CAP, "needs root"),
        ("gb10", {"init_error": 12}, "[guard]\nceiling_c=90", "there is none"),
        ("gb10", {}, '[guard]\nceiling_c=90\nceiling_sensors=["vrm"]', "`ceiling_sensors`"),
        ("h100", {}, POWER.replace("400", "50"), "`watts` must be 200 to 700"),
        ("h100", {}, CAP + "gpus=[3]", "no such GPU"),
        ("gb10", {}, f"[guard]\nmax_clock_mhz=2000\n{CURVE}", "has no fan"),
    ],
)
def test_what_the_hardware_lacks_is_refused_at_start(rig, gpu, model, state, config, message):
    nvml = gpu(model)
    nvml.set(**state)
    assert message in rig.refusal("--source=nvml", config=config)
    assert lock_mhz(nvml) == 0


def test_the_speed_profile_is_refused_without_the_zones_that_it_holds(rig, gpu):
    gpu("gb10")
    words = ("guard", "--source=nvml", "--profile=spark-speed", "--state-dir", rig.state_dir)
    assert "safe only with the thermal zones" in run_cli(*words, env=rig.env).stderr


def test_it_says_when_it_lifts_the_owners_clock_lock(rig, gpu):
    gpu("gb10")
    rig.start("--source=nvml", "--ceiling=90")
    assert "lifts any clock lock" in rig.log()


def test_gpu_fans_follow_the_curve_and_a_dead_guard_frees_them(rig, gpu):
    nvml = gpu("rtx")
    nvml.set(die_c=60)
    rig.start("--source=nvml", config=CURVE)
    eventually(lambda: (nvml.get(0, "fan_pct"), nvml.get(0, "fan_manual")) == (60, 1))
    rig.kill()
    eventually(lambda: nvml.get(0, "fan_manual") == 0)


@pytest.mark.parametrize("mode", ["2", "1"])
def test_a_pwm_fan_runs_flat_out_when_blind_and_is_never_left_low(rig, mode):
    duty, enable = rig.folder / "pwm1", rig.folder / "pwm1_enable"
    write(duty, 80)
    write(enable, mode)
    rig.start(config=f'[guard]\nblind_after_s=0.5\n{CURVE}pwm="{duty}"')
    eventually(lambda: (duty.read_text(), enable.read_text()) == ("153\n", "1\n"))
    rig.tree.spark(345)
    eventually(lambda: duty.read_text() == "255\n")
    rig.tree.spark(COOL_C)
    eventually(lambda: duty.read_text() == "153\n")
    rig.kill()
    eventually(lambda: (duty.read_text(), enable.read_text()) == ("255\n", f"{mode}\n"))


def test_a_fan_is_found_again_when_the_chips_change_numbers(rig):
    fan = rig.tree.hwmon("nct6798", {}, "nct6775.656", pwm2=80, pwm2_enable=5)
    other = rig.tree.hwmon("it8686", {}, "it87.2624", pwm2=80, pwm2_enable=2)
    rig.start(config=f'{CURVE}pwm="{fan}/pwm2"')
    assert f"set `pwm` to {fan.parent}/nct6798@nct6775.656/pwm2" in rig.log()
    rig.stop()
    fan.rename(fan.with_name("hwmon7"))
    other, fan = other.rename(fan), fan.with_name("hwmon7")
    rig.start(config=f'{CURVE}pwm="{fan.parent}/nct6798/pwm2"')
    eventually(lambda: (fan / "pwm2").read_text() == "153\n")
    rig.stop()
    assert [(chip / "pwm2_enable").read_text() for chip in (fan, other)] == ["5\n", "2\n"]
    assert (other / "pwm2").read_text() == "80\n"


def test_a_driver_that_keeps_its_fan_automatic_is_refused(tmp_path, monkeypatch):
    write(tmp_path / "pwm1_enable", 2)
    monkeypatch.setattr(fan_curve, "write_number", lambda *_: None)
    with pytest.raises(ThermoledgerError, match="refuses manual control"):
        fan_curve.FanCurve.apply(Control(fan_curve.PWM_FAN, str(tmp_path / "pwm1")), 50)


@pytest.mark.parametrize(("error", "cause"), [(18, "needs a reboot"), (9, "is not loaded")])
def test_a_driver_that_does_not_work_leaves_the_guard_armed(rig, gpu, error, cause):
    nvml = gpu("gb10")
    nvml.set(init_error=error)
    rig.start("--source=nvml", "--max-clock=2200", f"--on-critical={rig.mark('critical')}")
    assert f"{cause}. The other actions stay armed" in rig.log()
    rig.heat(97)
    rig.await_marks("critical")
    nvml.set(init_error=0)
    eventually(lambda: lock_mhz(nvml) == 2200)
    rig.stop()
    assert lock_mhz(nvml) == 0


def test_a_power_limit_that_another_program_sets_is_kept(rig, gpu):
    nvml = gpu("h100")
    rig.start("--source=nvml", "--max-power=600", config=POWER)
    assert nvml.get(0, "power_limit_mw") == 600_000
    nvml.set(power_limit_mw=300_000)
    rig.heat(WARM_C)
    rig.await_log("Another program also sets the power limit")
    nvml.set(power_limit_mw=650_000)
    rig.heat(COOL_C)
    eventually(lambda: nvml.get(0, "power_limit_mw") == 600_000)
    rig.kill()
    assert rig.restore("hardware").returncode == 0
    assert nvml.get(0, "power_limit_mw") == 600_000
    assert rig.restore().returncode == 0
    assert nvml.get(0, "power_limit_mw") == 650_000
    assert ("SetPowerManagementLimit", 0, 400_000) not in nvml.calls()


def test_the_cpu_is_capped_when_a_zone_far_above_the_gpu_passes_the_ceiling(rig, gpu):
    gpu("gb10")
    limits = []
    for number, khz in enumerate((1_800_000, 2_808_000, 3_900_000, 3_900_000)):
        policy = rig.tree.root / f"devices/system/cpu/cpufreq/policy{number}"
        write(policy / "cpuinfo_min_freq", 338_000)
        write(policy / "cpuinfo_max_freq", khz)
        write(policy / "scaling_max_freq", khz)
        limits.append(policy / "scaling_max_freq")

    def limits_mhz():
        return [int(path.read_text() or 0) // 1000 for path in limits]

    assert "below 338 MHz" in rig.refusal("--cpu-cap=200")
    rig.start("--source=nvml", "--ceiling=80", "--cpu-cap=2000")
    assert limits_mhz() == [1800, 2808, 3900, 3900]
    rig.heat(84)
    eventually(lambda: limits_mhz() == [1800, 2000, 2000, 2000])
    rig.kill()
    assert rig.restore().returncode == 0
    assert limits_mhz() == [1800, 2808, 3900, 3900]


def hottest_published_c(folder):
    """As TensorFold reads TF_HEAT_ROOT."""
    return max(int(path.read_text()) for path in folder.glob("thermal_zone*/temp")) / 1000


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_the_published_zone_shows_any_sensor_and_never_outlives_the_guard(rig, gpu, ending):
    nvml, folder = gpu("gb10"), rig.folder / "zone"
    rig.start("--source=nvml", f"--publish-zone={folder}")
    nvml.set(die_c=95)
    eventually(lambda: hottest_published_c(folder) == 95)
    getattr(rig, ending)()
    eventually(lambda: hottest_published_c(folder) == COOL_C)
    rig.heat(93)  # The machine's own zones protect the engine meanwhile.
    assert hottest_published_c(folder) == 93

    rig.start("--source=nvml", f"--publish-zone={folder}", config='[guard]\nzone_sensors=["die"]')
    nvml.set(die_c=70)
    eventually(lambda: hottest_published_c(folder) == 70)


def test_a_folder_of_real_zones_is_not_published_into(rig):
    assert "holds other zones" in rig.refusal(f"--publish-zone={rig.tree.thermal}")


def test_a_frozen_guards_zone_gives_way_to_the_real_ones_until_it_polls_again(rig):
    folder = rig.folder / "zone"
    rig.start(f"--publish-zone={folder}")
    eventually(lambda: hottest_published_c(folder) == COOL_C)
    rig.process.send_signal(signal.SIGSTOP)
    try:
        rig.heat(99)
        eventually(lambda: hottest_published_c(folder) == 99)
        rig.heat(COOL_C)
    finally:
        rig.process.send_signal(signal.SIGCONT)
    eventually(lambda: [zone.name for zone in folder.iterdir()] == ["thermal_zone0"])
    assert hottest_published_c(folder) == COOL_C
    rig.kill()
    eventually(lambda: len(list(folder.iterdir())) > 1)
