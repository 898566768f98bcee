import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from tests.support.exporter import serving
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import eventually
from tests.support.sysfs_tree import SysfsTree
from thermoledger.sources.base import SourceError
from thermoledger.sources.polling.poller import Poller
from thermoledger.sources.status import StatusTracker


class Scripted:
    name = "scripted"
    local = False
    problems = ()

    def __init__(self, *outcomes):
        self.outcomes = list(outcomes)
        self.closed = threading.Event()

    def read(self, now_s):
        outcome = self.outcomes.pop(0) if len(self.outcomes) > 1 else self.outcomes[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self):
        self.closed.set()


def test_a_hung_driver_stalls_no_other_source_and_gets_no_second_reader(
    tmp_path, open_source, caplog
):
    tree = SysfsTree(tmp_path / "sys")
    tree.spark(50)
    delivered = Counter()

    def count(source, _):
        delivered[source.name.partition(":")[0]] += 1

    with FakeNvml(tmp_path) as driver:
        sources = [open_source("nvml"), open_source(tree.spec)]
        with Poller(sources, count, interval_s=60, local_interval_s=0.01, deadline_s=1) as poller:
            eventually(lambda: delivered["nvml"])
            driver.set(hang=1)
            eventually(lambda: "source nvml is hung" in caplog.text)
            assert poller.statuses()[0].state == "hung"
            before = delivered.copy()
            eventually(lambda: delivered["sysfs"] > before["sysfs"] + 10)
            assert delivered["nvml"] == before["nvml"]
            assert poller.statuses()[0].age_s > 1
            assert [thread.name for thread in threading.enumerate()].count("source nvml") == 1
            driver.set(hang=0)
            eventually(lambda: poller.statuses()[0].state == "ok")


def test_each_change_of_state_is_logged_once(caplog):
    caplog.set_level("INFO")
    gone = SourceError("absent", "not there")
    source = Scripted(gone, gone, ["reading"], ["reading"], gone, KeyError("bug"), ["reading"])
    with Poller([source], lambda *_: None, interval_s=0.01):
        eventually(lambda: len(caplog.messages) == 5)
    assert [message.removeprefix("source scripted is ") for message in caplog.messages] == [
        "absent: not there",
        "ok",
        "lost: not there",
        "failed: KeyError: 'bug'",
        "ok",
    ]
    eventually(source.closed.is_set)


def test_a_dead_guard_is_logged_once_and_asked_ever_less_often(open_source, caplog):
    asked_s = []
    with (
        serving(lambda _: asked_s.append(time.monotonic()) or (503, "")) as url,
        Poller([open_source(f"guard:{url}")], lambda *_: None, interval_s=0.02),
    ):
        eventually(lambda: len(asked_s) > 4)
    assert asked_s[4] - asked_s[0] >= 0.02 * (1 + 2 + 4 + 8)
    (message,) = caplog.messages
    assert message.startswith(f"source guard:{url} is failed") and "503" in message


@pytest.mark.parametrize(
    ("interval_s", "waits_s"), [(5, [5, 10, 20, 40, 40]), (20, [20, 40, 60, 60]), (90, [90, 90])]
)
def test_the_wait_doubles_up_to_a_cap_and_one_success_resets_it(interval_s, waits_s):
    tracker = StatusTracker("exporter")
    for _ in range(2):
        for wait_s in waits_s:
            tracker.failed(SourceError("hung", "no answer"))
            assert tracker.retry_s(interval_s) == wait_s
        tracker.succeeded(0)


def test_an_answer_that_comes_after_the_deadline_is_dropped():
    source, delivered = Scripted(), []
    source.read = lambda _: time.sleep(0.1) or ["old"]
    with Poller(
        [source], lambda *call: delivered.append(call), interval_s=60, deadline_s=0.05
    ) as poller:
        assert poller.wait_for_first_reads(60)
        assert (poller.statuses()[0].state, delivered) == ("hung", [])


def test_a_failing_callback_is_logged_once_and_polling_goes_on(caplog):
    calls = []
    with Poller([Scripted(["reading"])], lambda *_: calls.append(1) + 1, interval_s=0.01):
        eventually(lambda: len(calls) > 3)
    assert caplog.text.count("could not be handled") == 1


def test_detection_finds_the_gpu_and_loads_no_heavy_library(tmp_path):
    script = """
import sys
import thermoledger.sources.nvidia.smi, thermoledger.sources.polling.poller
from thermoledger.model.settings import SettingsFile
from thermoledger.sources.registry import open_sources
source = open_sources(None, SettingsFile())[0]
print(source.name, source.read(0)[0].values["die"], *{"numpy", "ssl", "rich"} & {*sys.modules})
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=FakeNvml(tmp_path).env)
    assert output.split() == [b"nvml", b"45.0"]
