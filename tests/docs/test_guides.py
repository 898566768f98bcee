"""Follows the README and the three guides, with the commands that the pages themselves give."""

import contextlib
import re
import sys
import time
from unittest import mock

import numpy as np
import pytest

from tests.docs.manual import blocks, shell_lines, text_of
from tests.docs.reader import Reader
from tests.guard.rig import FakeDocker
from tests.support.ageing import heated, jobs_w
from tests.support.components import ROOT, require_program
from tests.support.exporter import dcgm_labels, dcgm_text, serving
from tests.support.fake_nvml import FakeNvml
from tests.support.metrics_servers import prometheus
from tests.support.sweep_plant import CLOCK_CURVE, Plant, live_gpu
from tests.support.sysfs_tree import SysfsTree

# The commands that cannot run here, each with what does run it.
NOT_RUN = {
    "README.md": {
        "make run": "tests/demo and tests/server run the two commands that it chooses from",
        "make test": "it is this suite",
    },
    "docs/boxes.md": {
        "sudo ./install.sh": "make test-vm as root, and scripts/check-package.sh",
        "journalctl": "make test-vm reads the same journal, under a real systemd",
    },
    "docs/gate.md": {
        "vllm serve": "make test-vllm",
        "sglang serve": "make test-sglang",
        "python3 -m pip install": "make test-vllm, which serves from such a folder",
        "docker run": "nothing, since it needs an engine's image and a GPU",
    },
}
STEP_S, HOT_GPU = 10, 3


@pytest.fixture
def stack():
    with contextlib.ExitStack() as opened:
        yield opened


def reader_with(gpu, folder, stack):
    """A machine with that GPU, cool zones, a container `vllm` and a stand-in for systemd."""
    require_program("curl")
    nvml, tree = FakeNvml(folder / "nvml", gpu), SysfsTree(folder / "sys")
    tree.spark(50)
    reader = Reader(folder, nvml.env, tree.root, stack)
    reader.nvml, reader.docker = nvml, FakeDocker(folder / "docker", reader.env)
    systemd = ROOT / "tests/guard/fake_systemd.py"
    reader.add_program("systemctl", f'#!/bin/sh\nexec {sys.executable} -IS {systemd} "$@"\n')
    stack.callback(reader.type, "systemctl stop thermoledger-guard.service")
    return reader


def hour_of(resistance):
    power_w = jobs_w(360, rows_per_job=18)
    return power_w, np.rint(heated(power_w, STEP_S, ((resistance, 20.0),)))


def write_log(path, resistance):
    rows = (f"{STEP_S * n},{w:.1f},{c}" for n, (w, c) in enumerate(np.c_[hour_of(resistance)]))
    path.write_text("\n".join(["seconds,power.draw,temperature.gpu", *rows]))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The address of a real Prometheus with the last hour of two nodes. One GPU cools badly."""
    times_s = int(time.time()) - 3660 + STEP_S * np.arange(360)
    series = []
    for host, index in ((host, index) for host in ("node-1", "node-2") for index in range(4)):
        values = hour_of(0.085 if (host, index) == ("node-1", HOT_GPU) else 0.055)
        for field, column in zip(("POWER_USAGE", "GPU_TEMP"), values, strict=True):
            samples = list(zip(times_s, column, strict=True))
            series.append((f"DCGM_FI_DEV_{field}", dcgm_labels(host, index), samples))
    with prometheus(tmp_path_factory.mktemp("prometheus"), series) as url:
        yield url.removeprefix("http://")


def test_the_readme(tmp_path, stack, history):
    reader = reader_with("gb10", tmp_path, stack)
    reader.addresses["prometheus:9090"] = history
    write_log(tmp_path / "gpus.csv", 0.05)
    reader.follow("README.md", NOT_RUN["README.md"])
    assert "Profile spark " in reader.answer("thermoledger guard")
    assert "warning at 92 °C, critical at 94 °C" in reader.answer("install")
    assert "node-1/gpu3" in reader.answer("prometheus:")
    assert " ok " in reader.answer("gpus.csv")


def test_the_guide_for_boxes(tmp_path, stack):
    reader = reader_with("gb10", tmp_path, stack)
    engine = stack.enter_context(live_gpu(reader.nvml, Plant(CLOCK_CURVE, 0, noise=0.0)))
    reader.addresses |= {
        "127.0.0.1:8000": engine.url.removeprefix("http://"),
        "0.0.0.0:9470": reader.ledger,
        "spark-1:9470": reader.ledger,
        "0.0.0.0:9471": reader.guard,
    } | {f"spark-{n}:9471": reader.guard for n in (1, 2, 3)}
    reader.add_program("./long-job", "#!/bin/sh\necho the job ran\n")
    reader.follow("docs/boxes.md", NOT_RUN["docs/boxes.md"])
    assert "Profile spark " in reader.answer("thermoledger guard")
    assert reader.docker.calls() == ["stop", "start"]
    assert '"state":"normal"' in reader.answer("curl")
    assert '"armed":true' in reader.answer("curl")
    assert "Profile spark-speed" in reader.answer("--replay")
    assert "1500" in reader.answer("tune")
    assert "the job ran" in reader.answer("wait")
    assert "board" in reader.answer("report")


def test_the_guide_for_racks(tmp_path, stack, history):
    reader = reader_with("h100", tmp_path, stack)
    reader.nvml.set(die_c=60, power_mw=690_000, utilization_pct=100)
    reader.addresses["prometheus:9090"] = history

    def page(host):
        power_w = 300 + time.time() % 10  # or it would seem to have stopped renewing its values
        return dcgm_text([{"GPU_TEMP": 50, "POWER_USAGE": power_w}] * 4, host)

    exporters = []
    for host in ("node-1", "node-2"):
        exporters.append(stack.enter_context(serving(lambda _, host=host: page(host))))
        engine = stack.enter_context(serving(lambda _: {"data": [{"id": "smol"}]}))
        reader.addresses[f"{host}:9400"] = exporters[-1].removeprefix("http://")
        reader.addresses[f"{host}:8000"] = engine.removeprefix("http://")
    (tmp_path / "exporters.txt").write_text("\n".join(exporters))
    write_log(tmp_path / "before.csv", 0.085)
    write_log(tmp_path / "after.csv", 0.055)
    reader.add_program("gpu_burn", "#!/bin/sh\nsleep 1\n")
    reader.follow("docs/racks.md")
    assert "node-1/gpu3" in (tmp_path / "month.html").read_text()
    assert reader.answer("status").startswith("node-1/gpu3 needs attention")
    # The page quotes this incident, apart from its id and its figures.
    (quoted,) = blocks("docs/racks.md", "text")
    assert " ".join(quoted.split()).partition("Next:")[2] in reader.answer("incidents")
    assert "node-1/gpu3: hotter than peers" in reader.answer("incidents")
    assert "better" in reader.answer("compare")
    assert "node-1/gpu3" in reader.answer("headroom")
    assert "thermal" in reader.answer("simulate")
    assert "200 OK" in reader.answer("curl")
    assert "x-thermoledger-reason" in reader.answer("curl").lower()
    assert (tmp_path / "ledger.bak").exists()


@pytest.fixture
def hot_zones(tmp_path, monkeypatch):
    """The bands that the gate's guide exports, over zones at 95 °C. Each wait soon times out."""
    tree = SysfsTree(tmp_path)
    tree.spark(95)
    export, *others = shell_lines("docs/gate.md")
    assert [line for line in others if not line.startswith(tuple(NOT_RUN["docs/gate.md"]))] == []
    for word in export.removeprefix("export ").split():
        monkeypatch.setenv(*word.split("="))
    monkeypatch.setenv("THERMOLEDGER_HEAT_ROOT", str(tree.thermal))
    monkeypatch.setenv("THERMOLEDGER_HEAT_MAX_WAIT", "0.05")


def run_example(page, words, **names):
    (example,) = (block for block in blocks(page, "python") if words in block)
    exec(example, names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/gate.md"])
def test_an_engine_of_ones_own_waits_before_each_chunk(page, hot_zones):
    run, request = mock.Mock(), mock.Mock(is_cancelled=lambda: False)
    names = run_example(page, "run(chunk)", chunks=[1, 2], run=run, request=request)
    assert run.call_count == 2
    assert names["gate"].heat_wait_s >= 0.1


def test_the_gates_other_examples_name_what_exists():
    """tests/gate runs the training and transformers examples, where torch is loaded anyway.

    The llama-cpp-python example is not run as written; make test-llama-cpp tests its adapter.
    """
    text = text_of("docs/gate.md")
    for example in blocks("docs/gate.md", "python"):
        compile(example, "docs/gate.md", "exec")
    imported = re.findall(r"from thermoledger\.gate\.(\w+) import (\w+)", text)
    for module, name in [*imported, *re.findall(r"thermoledger\.gate\.(\w+)\.(\w+)", text)]:
        source = text_of(f"src/thermoledger/gate/{module}.py")
        assert re.search(rf"^(def|class) {name}\b", source, re.MULTILINE), f"{module}.{name}"
