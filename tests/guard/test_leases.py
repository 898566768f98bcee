"""Caps that other programs ask for."""

import subprocess
import sys

from tests.support.processes import eventually, running
from thermoledger.guard.state.clock_lease import ClockLease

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
