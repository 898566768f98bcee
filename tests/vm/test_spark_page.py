"""docs/boxes.md and its worst days, under real systemd and Docker and a real thermal zone.

Only the NVIDIA library is a fake. The tests are the steps of one story, and share one machine.
"""

import json
import re
import shlex
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.guard.test_install import FIRST_RELEASE
from tests.support.components import ROOT
from tests.support.fake_nvml import FakeNvml
from tests.vm.machine import Machine

pytestmark = [pytest.mark.vm, pytest.mark.timeout(3600)]

COOL_C, HOT_C = 50, 96
GUARD = "thermoledger-guard"
STATUS = "curl -s 127.0.0.1:9471/api/v1/guard"
LOG = f"journalctl -b -o cat -u {GUARD}"
RUNNING = "docker inspect -f {{.State.Running}} vllm"
STARTED_AT = "docker inspect -f {{.State.StartedAt}} vllm"

RUN_ENGINE = """run -d --name vllm --network none --restart unless-stopped engine \
    /bin/busybox sh -c 'trap exit TERM; /bin/busybox sleep 1000000 & wait'"""
PREPARE = f"""set -e
tar -xf /dev/vdb -C /root
cd /root
tar -xf thermoledger-x86_64.tar
cp libnvidia-ml.so.1 /usr/lib && ldconfig
mkdir /etc/thermoledger
echo FAKE_NVML_STATE=/root/nvml-state | tee /etc/thermoledger/environment >>/etc/environment
mkdir -p image/bin && cp /bin/busybox image/bin
tar -cC image . | docker import - engine
docker {RUN_ENGINE}
"""
# The first release as its own Spark page left it, but with only what its guard imports.
INSTALL_FIRST_RELEASE = """set -e
python3 -m venv --without-pip /opt/thermoledger
site=/opt/thermoledger/lib/python3.11/site-packages
tar -xf /root/first-release.tar -C $site --strip-components 1
for wheel in wheels/msgspec* wheels/nvidia_ml_py*; do python3 -m zipfile -e $wheel $site; done
/opt/thermoledger/bin/python -m thermoledger install --start --only guard --hold 10 \
    --profile spark-speed --on-critical "docker stop vllm" --on-recover "docker start vllm"
"""


def page_step(number):
    """The first command of that step of the guide."""
    page = (ROOT / "docs/boxes.md").read_text().partition("\n## From install")[2]
    block = re.search(rf"\n{number}\. .*?```sh\n(.*?)```", page, re.DOTALL)[1]
    return block.replace("\\\n", "").strip().splitlines()[0]


def output_of(*command, **options):
    return subprocess.check_output(command, cwd=ROOT, text=True, **options).strip()


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vm")
    nvml = FakeNvml(folder, "gb10")
    output_of("git", "archive", "-o", folder / "first-release.tar", FIRST_RELEASE, "src")
    bundle = output_of("scripts/build-bundle", "x86_64", "3.11", env=nvml.env | {"OUT_DIR": folder})
    library = Path(nvml.env["LD_LIBRARY_PATH"], "libnvidia-ml.so.1")
    with tarfile.open(folder / "payload.tar", "w") as payload:
        for path in (Path(bundle), library, folder / "nvml-state", folder / "first-release.tar"):
            payload.add(path, path.name)
    machine = Machine(Path(output_of("scripts/build-test-vm")), folder, folder / "payload.tar")
    try:
        machine.power_on(COOL_C)
        machine.run(PREPARE)
        machine.variables = "export FAKE_NVML_STATE=/root/nvml-state; cd /root/thermoledger-x86_64"
        yield machine
    finally:
        machine.cut_power()


@pytest.fixture(autouse=True)
def guards_log(machine):
    """pytest shows it if the step fails."""
    yield
    print(machine.attempt(f"journalctl -b -o short-monotonic -n 60 -u {GUARD} -u by-hand")[1])


def run_by_hand(machine, command):
    words = f"-E FAKE_NVML_STATE --unit by-hand bash -c {shlex.quote(f'exec {command}')}"
    machine.run(f"systemd-run {words}")


def press_ctrl_c(machine):
    machine.run("systemctl kill --kill-who=main -s INT by-hand")
    machine.until("systemctl is-active by-hand", "inactive")


def overheat(machine):
    """Returns when the engine was last started."""
    machine.heat(HOT_C)
    machine.until(RUNNING, "false")
    return machine.run(STARTED_AT)


def assert_still_held(machine, started_at):
    machine.until(STATUS, '"state":"critical"')
    assert (machine.run(RUNNING), machine.run(STARTED_AT)) == ("false", started_at)


def cool_down(machine):
    machine.heat(COOL_C)
    machine.until(RUNNING, "true")
    machine.until(STATUS, '"state":"normal"')


def test_the_page_installs_watches_drills_and_arms(machine):
    machine.run(page_step(1))
    run_by_hand(machine, page_step(2))
    assert "board/TSOC" in machine.until("journalctl -u by-hand", "Not armed")
    press_ctrl_c(machine)

    run_by_hand(machine, page_step(3))
    machine.until(RUNNING, "false")
    press_ctrl_c(machine)
    assert machine.run(RUNNING) == "true"

    assert "Profile spark-speed" in machine.run(page_step(4))
    status = json.loads(machine.until(page_step(5).replace("curl", "curl -s"), '"state":"normal"'))
    assert (status["armed"], status["clock_cap_mhz"], status["hottest_c"]) == (True, 2200, COOL_C)
    machine.until("curl -s 127.0.0.1:9470/api/v1/devices", "spark-1", timeout_s=900)
    machine.run("systemctl disable --now thermoledger-serve")  # It only slows the emulator down.


def test_a_hot_engine_is_stopped_and_stopped_again(machine):
    overheat(machine)
    machine.until(LOG, "Stopped the container vllm.")
    machine.run("docker start vllm")
    machine.until(LOG, "Stopped the container vllm again")
    assert machine.run(RUNNING) == "false"


def test_a_restart_a_reload_and_new_flags_keep_it_stopped(machine):
    started_at = overheat(machine)
    machine.run(f"systemctl restart {GUARD}")
    assert "Its start stays owed" in machine.run(LOG)
    assert_still_held(machine, started_at)
    machine.run(f"systemctl reload {GUARD}")
    machine.until(LOG, "[reloaded]")
    assert_still_held(machine, started_at)
    machine.run(f"{page_step(4)} --hold 10 --only guard")
    assert_still_held(machine, started_at)


def test_a_guard_that_hangs_is_replaced_and_goes_on(machine):
    started_at = overheat(machine)
    machine.run(f"systemctl kill --kill-who=main -s STOP {GUARD}")
    machine.until(LOG, "Watchdog timeout")
    machine.until(LOG, "the guard died, but the machine stayed up")
    assert_still_held(machine, started_at)
    cool_down(machine)
    machine.until(LOG, "Started the container vllm. It was down for")


def test_after_a_reboot_while_hot_the_engine_starts_once_it_is_cool(machine):
    started_at = overheat(machine)
    machine.reboot()
    assert_still_held(machine, started_at)
    cool_down(machine)


def test_after_a_power_cut_while_hot_it_says_why_and_starts_the_engine(machine):
    overheat(machine)
    machine.until(LOG, "[engine_stopped]")
    machine.cut_power()
    machine.power_on(COOL_C)
    log = machine.until(LOG, "the machine went down")
    assert "points to heat" in log
    cool_down(machine)


def test_an_engine_that_its_owner_stopped_stays_stopped(machine):
    machine.run("docker stop vllm")
    started_at = overheat(machine)
    machine.until(LOG, "Leaving the container vllm alone")
    machine.heat(COOL_C)
    machine.until(STATUS, '"state":"normal"')
    assert (machine.run(RUNNING), machine.run(STARTED_AT)) == ("false", started_at)
    machine.run("docker start vllm")


def test_a_podman_container_is_held_and_outlives_the_guard_that_started_it(machine):
    running = RUNNING.replace("docker", "podman")
    machine.run("tar -cC /root/image . | podman import - engine")
    machine.run(f"podman {RUN_ENGINE}")
    machine.run("thermoledger install --start --only guard --hold 10 --engine podman:vllm")
    machine.heat(HOT_C)
    machine.until(running, "false")
    machine.heat(COOL_C)
    machine.until(running, "true")
    machine.run(f"systemctl restart {GUARD}")
    machine.run("podman exec vllm /bin/busybox true")


def test_a_unit_is_held_too_and_what_stopping_would_remove_is_refused(machine):
    install = "thermoledger install --start --only guard --hold 10"
    machine.run("docker create --rm --name brief engine /bin/busybox true")
    machine.run("systemd-run --unit brief sleep 100000")
    for engine in ("docker:brief", "systemd:brief.service"):
        code, output = machine.attempt(f"{install} --engine {engine}")
        assert (code, "stopping it would remove it" in output) == (1, True), output
    unit = "printf '[Service]\\nExecStart=sleep 100000\\n' >/etc/systemd/system/llm.service"
    machine.run(f"{unit}; systemctl daemon-reload; systemctl start llm")
    machine.run(f"{install} --engine docker:vllm --engine systemd:llm.service")
    overheat(machine)
    machine.until("systemctl is-active llm", "inactive")


def test_uninstall_starts_the_engines_and_leaves_nothing(machine):
    overheat(machine)
    machine.run("sudo thermoledger uninstall --program")
    assert (machine.run(RUNNING), machine.run("systemctl is-active llm")) == ("true", "active")
    left = "ls -d /opt/thermoledger /usr/local/bin/thermoledger /etc/systemd/system/thermoledger*"
    assert machine.attempt(f"{left} 2>&-")[1] == ""
    assert machine.run("tail -1 /root/nvml-state.calls").startswith("ResetGpuLockedClocks")


def test_an_upgrade_from_the_first_release_keeps_its_episode(machine):
    machine.heat(COOL_C)
    machine.run(INSTALL_FIRST_RELEASE)
    started_at = overheat(machine)
    machine.until(f"{LOG} -n 5", "On critical, run docker: done")
    machine.run(page_step(1))
    machine.until(STATUS, '"run_id"')
    assert_still_held(machine, started_at)
    cool_down(machine)
