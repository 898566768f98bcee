import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from tests.support.fake_nvml import FakeNvml
from tests.support.processes import eventually
from tests.support.sysfs_tree import SysfsTree
from thermoledger.sources import poller as polling
from thermoledger.sources.base import SourceError
from thermoledger.sources.poller import Poller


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


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(polling, "MIN_RETRY_S", 0.01)


def test_a_hung_driver_stalls_no_other_source_and_gets_no_second_reader(tmp_path, open_source):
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
            eventually(lambda: poller.statuses()[0].state == "hung")
            before = delivered.copy()
            eventually(lambda: delivered["sysfs"] > before["sysfs"] + 10)
            assert delivered["nvml"] == before["nvml"]
            assert poller.statuses()[0].age_s > 1
            assert [thread.name for thread in threading.enumerate()].count("source nvml") == 1
            driver.set(hang=0)
            eventually(lambda: poller.statuses()[0].state == "ok")


def test_each_change_of_state_is_announced_once():
    gone = SourceError("absent", "not there")
    source = Scripted(gone, gone, ["reading"], gone, KeyError("bug"), ["reading"])
    changes = []
    with Poller([source], lambda *_: None, interval_s=0.01, on_change=changes.append):
        eventually(lambda: len(changes) == 5)
    assert [status.state for status in changes] == ["absent", "ok", "lost", "failed", "ok"]
    assert changes[0].as_json()["age_s"] is None
    eventually(source.closed.is_set)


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
import thermoledger.sources.nvidia.smi, thermoledger.sources.poller
from thermoledger.model.settings import SettingsFile
from thermoledger.sources.specs import open_sources
source = open_sources(None, SettingsFile())[0]
print(source.name, source.read(0)[0].values["die"], *{"numpy", "ssl", "rich"} & {*sys.modules})
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=FakeNvml(tmp_path).env)
    assert output.split() == [b"nvml", b"45.0"]
