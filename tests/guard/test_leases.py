"""Caps and ceilings that other programs ask for."""

import subprocess
import sys

from tests.support.processes import eventually, running
from thermoledger.control.guard.clocks import ClockPolicy
from thermoledger.control.guard.sensors import Sample, SensorWatch
from thermoledger.control.guard.settings import RuleSettings
from thermoledger.guard.state.clock_lease import ClockLease
from thermoledger.model.devices import gpu_device
from thermoledger.model.readings import Reading

HOLDER = """
import pathlib, sys
from thermoledger.guard.state.clock_lease import ClockLease
with ClockLease(pathlib.Path(sys.argv[1])) as lease:
    lease.set({sys.argv[2]: 1500})
    sys.stdin.read()
"""


def test_a_leased_cap_ends_when_its_holder_is_killed(rig, gpu):
    nvml = gpu("gb10")
    assert not ClockLease.is_served(rig.state_dir)
    rig.start("--source=nvml", "--max-clock=2200")
    assert ClockLease.is_served(rig.state_dir)
    command = (sys.executable, "-c", HOLDER, rig.state_dir, nvml.uuid())
    with running(*command, stdin=subprocess.PIPE) as holder, holder.stdin:
        eventually(lambda: nvml.get(0, "locked_max_mhz") == 1500)
        holder.kill()
        eventually(lambda: nvml.get(0, "locked_max_mhz") == 2200)


def test_a_leased_ceiling_lapses_to_the_owners():
    settings, device = RuleSettings(ceiling_c=85), gpu_device(uuid="GPU-0", host="box")
    sensors = SensorWatch(settings)
    clocks = ClockPolicy(settings, sensors)
    clocks.govern(device.id, 85, 2000)
    clocks.lease_ceiling(device.id, 70, until_s=10)
    caps = []
    for now_s in range(200):
        sensors.observe(now_s, [Sample(Reading(device, now_s, {"die": 72}), now_s, 2)])
        clocks.observe(now_s, {})
        caps.append([demand.why for demand in clocks.demands(device.id, [])])
    assert (caps[9], caps[-1]) == (["the governor holds 70 °C"], [])
