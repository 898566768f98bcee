"""The clock policy in a closed loop, on a simulated box whose zone has two sources of heat."""

import math
import random

import pytest

from thermoledger.control.guard.clocks import ClockPolicy
from thermoledger.control.guard.sensors import Sample, SensorWatch
from thermoledger.control.guard.settings import RuleSettings
from thermoledger.model.devices import Device, host_device
from thermoledger.model.readings import Reading

GPU, HOST, TOP_MHZ = Device("GPU-1", name="NVIDIA GB10"), host_device("box"), 3003


def run(zone_of, *, load=1.0, lag_s=3.0, channel="board/TSOC", seconds=600):
    """`zone_of(second, die_c)` is where the zone is heading. Gives each second's state."""
    settings = RuleSettings(ceiling_c=85)
    sensors, noise = SensorWatch(settings), random.Random(5)
    policy = ClockPolicy(settings, sensors)
    policy.govern(GPU.id, 85, TOP_MHZ)
    die_c, zone_c, cap_mhz, rows, steps = 45.0, 55.0, TOP_MHZ, [], []
    for second in range(seconds):
        die_c += (45 + 38 * load * (cap_mhz / TOP_MHZ) ** 2 - die_c) * (1 - math.exp(-1 / 2))
        zone_c += (zone_of(second, die_c) - zone_c) * (1 - math.exp(-1 / lag_s))
        values = (GPU, {"die": round(die_c)}), (HOST, {channel: zone_c + noise.gauss(0, 0.25)})
        sensors.observe(second, [Sample(Reading(d, second, v), second, 2) for d, v in values])
        steps += policy.observe(second, {GPU.id: cap_mhz})
        cap_mhz = policy.governed_caps_mhz().get(GPU.id, TOP_MHZ)
        rows.append((zone_c, cap_mhz))
    return rows, steps


@pytest.mark.parametrize("load", [0.0, 0.3, 0.7])
def test_heat_that_is_not_the_gpus_is_named_once_and_the_clock_is_given_back(load):
    rows, steps = run(lambda *_: 88, load=load)
    (step,) = steps
    assert step.code == "wrong_lever" and "board sensor TSOC" in step.reason
    assert min(cap_mhz for _, cap_mhz in rows) > 1400
    assert rows[-1][1] == TOP_MHZ


def test_at_its_warning_level_the_clock_is_neither_lowered_nor_given_back():
    rows, steps = run(lambda *_: 92, load=0.3)
    assert len(steps) <= 2
    assert rows[100][1] == rows[-1][1] > 1000


@pytest.mark.parametrize(("above_k", "lag_s"), [(10, 3), (20, 3), (30, 3), (20, 15), (30, 30)])
def test_a_zone_that_follows_the_gpu_is_held_however_far_above_it(above_k, lag_s):
    rows, steps = run(lambda _, die_c: die_c + above_k, lag_s=lag_s)
    assert not steps
    assert max(zone_c for zone_c, _ in rows[120:]) < 86.5


def test_the_governor_takes_the_zone_up_again_when_the_gpu_becomes_the_heat():
    rows, steps = run(lambda second, die_c: 88 if second < 300 else die_c + 22, load=0.9)
    assert steps
    assert rows[-1][0] < 85 and rows[-1][1] < TOP_MHZ


def test_a_desktop_cpu_does_not_move_the_gpus_clock():
    rows, steps = run(lambda *_: 95, load=0, channel="board/k10temp_Tctl")
    assert not steps and {cap_mhz for _, cap_mhz in rows} == {TOP_MHZ}
