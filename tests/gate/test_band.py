import asyncio
import logging
import subprocess
import sys
import threading
import time

import pytest

from tests.gate.rig import Box, write_zone
from tests.support.components import ROOT, TOOLS_DIR, missing
from thermoledger.gate import HeatCancelled, HeatConfigError, HeatGate, HeatTimeout


def blocking(gate, box, cancelled=None):
    return gate.wait(cancelled)


def in_a_loop(gate, box, cancelled=None):
    return asyncio.run(gate.wait_async(cancelled))


def by_asking(gate, box, cancelled=None):
    before_s = gate.heat_wait_s
    while gate.should_hold(cancelled):
        box.sleep(1 / 64)
    return gate.heat_wait_s - before_s


@pytest.fixture(params=[blocking, in_a_loop, by_asking])
def wait(request):
    return request.param


def test_it_waits_above_high_and_polls_until_low(wait, caplog):
    box = Box({0: 92.1, 1: 90, 3: 88.1, 5: 88})
    gate = box.gate()
    assert wait(gate, box) == gate.heat_wait_s == 6
    assert box.read_at_s == [0, 0, 2, 4, 6]
    assert caplog.messages == [
        "heat gate cooled: work waited, peak 92.1 °C (bands 92/88 °C), and went on at 88.0 °C; "
        "heat_wait_s=6.00"
    ]


def test_high_itself_is_not_above_high(wait, caplog):
    box = Box({0: 92})
    assert wait(box.gate(), box) == box.now_s == 0
    assert not caplog.messages


def test_after_a_wait_the_limit_is_high_again(wait):
    box = Box({0: 95, 2: 80, 3: 91})
    gate = box.gate()
    wait(gate, box)
    box.sleep(1)
    assert wait(gate, box) == 0


def test_a_cancel_ends_the_wait_before_the_next_poll_and_is_counted(wait, caplog):
    box = Box({0: 95})
    gate = box.gate()
    with pytest.raises(HeatCancelled):
        wait(gate, box, lambda: box.now_s >= 2.5)
    assert gate.heat_wait_s == 2.5
    assert ["heat gate cancelled" in line for line in caplog.messages] == [True]
    box.schedule = {0: 90}
    assert wait(gate, box) == 0


def test_max_wait_lets_one_chunk_through_at_a_time(wait, caplog):
    box = Box({0: 95})
    gate = box.gate(max_wait_s=5)
    assert [wait(gate, box), wait(gate, box)] == [5, 5]
    assert caplog.text.count("heat gate timed_out") == 2


@pytest.mark.parametrize("max_wait_s", [0, 5])
def test_max_wait_can_raise(wait, max_wait_s):
    box = Box({0: 95})
    gate = box.gate(max_wait_s=max_wait_s, on_timeout="raise")
    with pytest.raises(HeatTimeout, match=r"95\.0 °C"):
        wait(gate, box)
    assert gate.heat_wait_s == max_wait_s


def test_cooling_at_the_last_moment_is_no_time_out(wait):
    box = Box({0: 95, 5: 80})
    assert wait(box.gate(max_wait_s=5, on_timeout="raise"), box) == 5


def test_with_no_bands_nothing_is_read_or_cancelled(wait):
    box = Box({0: OSError()})
    gate = HeatGate.from_env(**box.keywords)
    assert wait(gate, box, lambda: True) == 0
    assert not gate.enabled and not box.read_at_s


def test_each_request_has_its_own_total():
    box = Box({0: 95, 4: 80, 10: 95, 12: 80})
    gate = box.gate()
    with gate.request() as first:
        first.wait()
        first.wait()
    box.now_s = 10
    with gate.request() as second:
        second.wait()
    assert (first.heat_wait_s, second.heat_wait_s, gate.heat_wait_s) == (4, 2, 6)


def test_a_wait_that_never_ends_says_so(caplog):
    box = Box({0: 95, 1300: 80})
    box.gate().wait()
    assert caplog.text.count("still_waiting") == 2


def test_an_interrupt_leaves_no_wait_open():
    def interrupt(_):
        raise KeyboardInterrupt

    box = Box({0: 95})
    gate = box.gate(sleep=interrupt)
    with pytest.raises(KeyboardInterrupt):
        gate.wait()
    box.schedule = {0: 90}
    assert gate.wait() == 0


def test_a_cancel_from_another_thread_does_not_wait_for_the_poll():
    cancel = threading.Event()
    threading.Timer(0.05, cancel.set).start()
    with pytest.raises(HeatCancelled):
        HeatGate(92, 88, read=lambda: 95, poll_s=3600).wait(cancel.is_set)


def test_the_loop_runs_during_a_wait_and_a_newcomer_waits_for_low_too():
    async def scenario():
        box = Box({0: 95})
        gate = HeatGate(92, 88, read=box.read, poll_s=0.01)
        first = asyncio.create_task(gate.wait_async())
        await asyncio.sleep(0)
        box.schedule = {0: 90}
        second = asyncio.create_task(gate.wait_async())
        await asyncio.sleep(0.05)
        first.cancel()
        await asyncio.sleep(0.05)
        assert first.cancelled() and not second.done()
        box.schedule = {0: 88}
        assert await second > 0

    asyncio.run(scenario())


def test_with_a_clock_and_a_sleep_it_uses_no_other_time(monkeypatch, caplog):
    caplog.set_level(logging.ERROR, "thermoledger.gate")
    box = Box({0: 95, 4: OSError(), 6: 80})
    gate = box.gate(mode="pace")
    with monkeypatch.context() as patch:
        for name in ("sleep", "monotonic", "time", "perf_counter"):
            patch.delattr(time, name)
        waited_s = gate.wait(lambda: False)
    assert waited_s == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"low_c": None}, "LOW is not set"),
        ({"high_c": None}, "HIGH is not set"),
        ({"low_c": 93}, r"LOW \(93 °C\) is above its HIGH \(92 °C\)"),
        ({"high_c": float("nan")}, "HIGH must be a number"),
        ({"high_c": 92000}, "from -40 to 150 °C"),
        ({"high_c": "92"}, "HIGH must be a number"),
        ({"mode": "fast"}, "band or pace"),
        ({"poll_s": 0}, "poll_s"),
        ({"max_wait_s": -1}, "max_wait_s"),
        ({"on_timeout": "stop"}, "continue or raise"),
        ({"read": 80}, "read must be"),
        ({"read": "zones,nvidia"}, "no sensor 'nvidia'"),
        ({"read": "guard:spark-2"}, "guard:http://HOST:9471"),
        ({"read": lambda: None}, "no readable sensor"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(HeatConfigError, match=message):
        Box({0: 80}).gate(**options)


@pytest.mark.parametrize("prefix", ["THERMOLEDGER_HEAT_", "TF_HEAT_"])
def test_from_env_reads_either_family_of_names(prefix, monkeypatch, tmp_path):
    write_zone(tmp_path, 95)
    for suffix, text in {"HIGH": " 92 ", "LOW": "88.5", "ROOT": str(tmp_path)}.items():
        monkeypatch.setenv(prefix + suffix, text)
    assert HeatGate.from_env().should_hold()


def test_keywords_win_over_our_names_and_those_over_tensorfolds(monkeypatch):
    names = {"TF_HEAT_HIGH": "99", "TF_HEAT_LOW": "88", "THERMOLEDGER_HEAT_HIGH": "92"}
    names |= {"THERMOLEDGER_HEAT_LOW": "", "THERMOLEDGER_HEAT_MAX_WAIT": "3"}
    for name, text in names.items():
        monkeypatch.setenv(name, text)
    assert HeatGate.from_env(**Box({0: 95}).keywords).wait() == 3
    assert HeatGate.from_env(high_c=None, low_c=None, **Box({0: 95}).keywords).wait() == 3
    assert HeatGate.from_env(high_c=96, **Box({0: 95}).keywords).wait() == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [("TF_HEAT_HIGH", "92C"), ("THERMOLEDGER_HEAT_LOW", "87,5"), ("THERMOLEDGER_HEAT_MODE", "on")],
)
def test_a_bad_variable_is_named(name, text, monkeypatch):
    monkeypatch.setenv(name, text)
    with pytest.raises(HeatConfigError, match=f"{name}.*{text}"):
        HeatGate.from_env()


def test_the_gate_and_its_adapters_load_only_the_standard_library():
    program = """
import sys
before = set(sys.modules)
import thermoledger.gate
slow = {"asyncio", "dataclasses", "logging", "typing"} & (set(sys.modules) - before)
from thermoledger.gate import guard_reader, llama_cpp, nvml_reader, torch_distributed
from thermoledger.gate import transformers, vllm
thermoledger.gate.HeatGate(92, 88, read=lambda: 80).wait()
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*slow, *loaded - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "thermoledger\n"


def test_the_gate_runs_on_the_oldest_python_of_engines_images():
    program = """
import importlib, pkgutil
import thermoledger.gate as package, thermoledger.net.reporter
for module in pkgutil.iter_modules(package.__path__, "thermoledger.gate."):
    importlib.import_module(module.name)
readings = iter([80, 95, 80])
package.HeatGate(92, 88, read=lambda: next(readings), poll_s=0.01).wait()
"""
    python = TOOLS_DIR / "pythons/3.10/bin/python"
    if not python.exists():
        missing("Python 3.10 is not installed")
    command = [python, "-B", "-S", "-c", program]
    done = subprocess.run(command, cwd=ROOT / "src", capture_output=True, text=True)
    assert done.returncode == 0 and "heat gate cooled" in done.stderr, done.stderr
