"""Three real guards, each in a network namespace of its own, set up as docs/boxes.md says."""

import contextlib
import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.guard.rig import COOL_C, HOT_C, FakeDocker, Rig
from tests.support.components import ROOT, missing, require_program
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import THERMOLEDGER, eventually, running
from thermoledger.control.guard.group import Group, PeerAnswer
from thermoledger.guard.state.clock_lease import ClockLease

TOKEN = "s3cret"
PAGE = (ROOT / "docs/boxes.md").read_text().partition("## Three Sparks")[2].replace("\\\n", "")
GATE = """
from thermoledger.gate import HeatGate
print(HeatGate.from_env().should_hold())
"""


def page_flags(unit):
    return shlex.split(re.search(f"--only {unit} (.*)", PAGE)[1])


def namespace(stack, *command):
    """Gives the holder's id, and the words that run a command inside."""
    holder = stack.enter_context(
        subprocess.Popen(
            [*command, "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
    )
    if not holder.stdout.readline():
        missing("this machine allows no network namespaces")
    return holder.pid, (
        "nsenter",
        f"--target={holder.pid}",
        "-U",
        "-n",
        "-m",
        "-u",
        "--preserve-credentials",
    )


def shell(enter, script):
    subprocess.run([*enter, "sh", "-ec", script.replace("IP", require_program("ip"))], check=True)


class Box(Rig):
    def __init__(self, folder, number, switch, stack):
        super().__init__(folder / f"spark-{number}")
        self.nvml = FakeNvml(self.folder / "nvml", "gb10")
        self.nvml._gpus[0].uuid = FakeNvml.uuid(number).encode()
        self.env = self.nvml.env | {"THERMOLEDGER_TOKEN": TOKEN}
        self.docker = FakeDocker(self.folder / "docker", self.env)
        self._switch, self._port = switch, f"port{number}"
        holder, self.enter = namespace(stack, *switch, "unshare", "-nmu")
        shell(
            switch, f"IP link add {self._port} master lan type veth peer name eth0 netns {holder}"
        )
        shell(
            self.enter,
            f"""hostname spark-{number}; mount --bind {folder}/hosts /etc/hosts
            IP address add 192.0.2.{number}/24 dev eth0; IP link set eth0 up; IP link set lo up""",
        )
        self.plug("up")
        stack.callback(self.close)

    def plug(self, state):
        shell(self._switch, f"IP link set {self._port} {state}")

    def guard(self):
        flags = (*page_flags("guard"), "--source=nvml", "--max-clock=2200", "--interval=0.1")
        config = "[guard]\npeer_timeout_s = 2"
        self.start(*flags, config=config, launcher=(*self.enter, *THERMOLEDGER))

    def get(self, path, port=9471):
        curl = ["curl", "-s", "-H", f"Authorization: Bearer {TOKEN}", f"127.0.0.1:{port}{path}"]
        return subprocess.run([*self.enter, *curl], capture_output=True, text=True).stdout

    def cap_mhz(self):
        return self.nvml.get(0, "locked_max_mhz")


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    (folder / "hosts").write_text("".join(f"192.0.2.{n} spark-{n}\n" for n in (1, 2, 3)))
    with contextlib.ExitStack() as stack:
        _, switch = namespace(stack, require_program("unshare"), "-rnmu")
        shell(switch, "IP link add lan type bridge; IP link set lan up")
        boxes = [Box(folder, number, switch, stack) for number in (1, 2, 3)]
        for box in boxes:
            box.guard()
        yield boxes


@pytest.fixture
def boxes(group):
    for box in group:
        box.heat(COOL_C)
    for box in group:
        eventually(lambda box=box: len(re.findall("peer_up.* 1.0", box.get("/metrics"))) == 3)
        box.await_state("normal")
    await_engines(group, True)
    return group


def await_engines(boxes, running):
    for box in boxes:
        box.docker.await_running(running)


def await_event(box, code, action):
    before = box.log().count(f"[{code}]")
    action()
    box.await_log(f"[{code}]", before + 1)


def test_they_share_the_lowest_cap_and_neither_a_freed_nor_a_dead_peer_pins_it(boxes):
    """It comes first, since a governor takes minutes to give back the cut of an episode."""
    *others, third = boxes
    with ClockLease(third.state_dir) as lease:
        for ending in (lambda: lease.set({}), third.kill):
            lease.set({FakeNvml.uuid(3): 1500})
            eventually(lambda: [box.cap_mhz() for box in boxes] == [1500] * 3)
            ending()
            eventually(lambda: [box.cap_mhz() for box in others] == [2200] * 2)
    third.guard()


def test_they_stop_when_any_is_critical_and_start_when_all_are_cool(boxes):
    first, second, third = boxes
    second.heat(HOT_C)
    await_engines(boxes, False)
    first.await_log("The peer spark-2 needs the group to stop: The board sensor TSOC of spark-2")
    eventually(lambda: first.cap_mhz() < 2200)  # from the hot box's governor
    await_event(third, "warning", lambda: third.heat(92.5))
    second.heat(COOL_C)
    for box in (first, second):
        eventually(lambda box=box: box.status()["reason"] == "Waiting for spark-3 to be cool.")
    assert [box.docker.is_running() for box in boxes] == [False] * 3
    third.heat(COOL_C)
    await_engines(boxes, True)
    assert [box.docker.calls() for box in boxes] == [["stop", "start"]] * 3


def test_a_dead_peer_raises_a_notice_and_blinds_nobody(boxes):
    first, second, third = boxes
    await_event(first, "peer_lost", third.kill)
    first.await_log("[peer_lost] The peer spark-3 has not answered")
    assert (first.status()["state"], first.docker.is_running()) == ("normal", True)
    first.heat(HOT_C)
    await_engines([first, second], False)
    first.heat(COOL_C)
    await_engines([first, second], True)
    await_event(first, "peer_back", third.guard)


def test_in_a_partition_each_side_guards_itself_and_afterwards_they_join_again(boxes):
    *others, third = boxes
    third.heat(HOT_C)
    await_engines(boxes, False)
    third.plug("down")
    try:
        others[0].await_log("It was critical. This box goes on without it.")
        await_engines(others, True)
        third.await_log("[peer_lost]", 2)
        assert (third.status()["state"], third.docker.is_running()) == ("critical", False)
    finally:
        third.plug("up")
    await_engines(boxes, False)
    third.heat(COOL_C)
    await_engines(boxes, True)


def test_the_pages_dashboard_and_gate_see_all_three(boxes):
    first, _, third = boxes
    env = first.env | dict(re.findall(r"(THERMOLEDGER_HEAT_\w+)=(\S+)", PAGE))

    def gate_holds():
        command = [*first.enter, sys.executable, "-c", GATE]
        return subprocess.check_output(command, env=env, text=True) == "True\n"

    def served(route, key, field):
        answer = json.loads(first.get(f"/api/v1/{route}", 9470) or "{}")
        return {each[field] for each in answer.get(key, ())}

    serve = ("serve", *page_flags("serve"), f"--state-dir={first.folder}/ledger")
    names = {"spark-1", "spark-2", "spark-3"}
    with running(*first.enter, *THERMOLEDGER, *serve, env=env):
        assert not gate_holds()
        third.heat(HOT_C)
        eventually(gate_holds)
        eventually(lambda: served("devices", "devices", "host") == names, 200)
        eventually(lambda: served("events", "events", "host") == names)


def test_a_peer_is_awaited_until_it_is_lost_and_for_a_hold_more_if_it_was_hot():
    group = Group(["hot:1", "mute:1"], 0, timeout_s=10, hold_s=60)
    answers = {"hot:1": PeerAnswer(0, "hot", "It is hot.", True, False, 100)}
    found = []
    for now_s in (10, 11, 70, 71):
        codes = [step.code for step in group.observe(now_s, answers, {})]
        cap = group.clock_cap(600)
        found.append((codes, group.waiting_for(), cap and cap.value))
    assert found == [
        ([], ["hot", "mute:1"], 600),
        (["peer_lost"] * 2, ["hot"], None),
        ([], ["hot"], None),
        ([], [], None),
    ]
