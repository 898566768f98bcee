"""The processes of the fleet benchmark, and what they cost."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import psutil

from benchmarks.fleet_load import INTERVAL_S
from tests.support.components import require_program
from tests.support.processes import THERMOLEDGER, eventually, free_port, running

CORES = sorted(os.sched_getaffinity(0))
_START_TIMEOUT_S = 600


def cpu_s(pid: int) -> float:
    """With that of its children, since PostgreSQL has one for each connection."""
    process, spent_s = psutil.Process(pid), 0.0
    for each in (process, *process.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            spent_s += sum(each.cpu_times()[:4])
    return spent_s


def memory_mb(pid: int) -> tuple[float, float]:
    """Resident now, and at most."""
    status = Path(f"/proc/{pid}/status").read_text()
    now_kb, most_kb = (int(status.partition(key)[2].split()[0]) for key in ("VmRSS:", "VmHWM:"))
    return now_kb / 1024, most_kb / 1024


def command_cpu_s(*words: object) -> float:
    process = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return usage.ru_utime + usage.ru_stime


def off_first_core() -> tuple[str, ...]:
    return "taskset", "-c", ",".join(map(str, CORES[1:] or CORES))


@contextlib.contextmanager
def running_exporters(nodes: int) -> Iterator[str]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running(
        *off_first_core(), sys.executable, "-m", "benchmarks.fleet_exporters", port, nodes
    ):
        eventually(lambda: httpx.get(f"{url}/0"), ignoring=(httpx.TransportError,))
        yield url


@contextlib.contextmanager
def running_prometheus(folder: Path, exporters_url: str, nodes: int) -> Iterator[int]:
    targets = [
        {
            "targets": [exporters_url.removeprefix("http://")],
            "labels": {"__metrics_path__": f"/{node}", "instance": str(node)},
        }
        for node in range(nodes)
    ]
    job = {"job_name": "dcgm", "scrape_interval": f"{INTERVAL_S}s", "static_configs": targets}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with running(
        *off_first_core(),
        require_program("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/tsdb",
        f"--web.listen-address=127.0.0.1:{free_port()}",
        stderr=subprocess.DEVNULL,
    ) as process:
        yield process.pid


class Server:
    """One `thermoledger serve`, held to one core. It can be killed and started again."""

    def __init__(self, number: int, ledger_options: list[object], targets: Path) -> None:
        self.ledger_options = ledger_options
        self.log = targets.with_name(f"server-{number}.log")
        port, core = free_port(), CORES[number % len(CORES)]
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300)
        self._command = ["taskset", "-c", core, *THERMOLEDGER, "serve", *ledger_options]
        self._command += ["--listen", f"127.0.0.1:{port}", "--source", f"scrape:@{targets}"]
        self._process: subprocess.Popen | None = None
        self.started_s = 0.0

    @property
    def pid(self) -> int:
        return self._process.pid

    def start(self) -> None:
        self.started_s = time.monotonic()
        with self.log.open("a") as log:
            self._process = subprocess.Popen(list(map(str, self._command)), stderr=log)
        eventually(self._answers, _START_TIMEOUT_S, ignoring=(httpx.TransportError,))

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def get(self, path: str, **params: object) -> httpx.Response:
        return self.client.get(path, params=params).raise_for_status()

    def _answers(self) -> bool:
        if self._process.poll() is not None:
            raise SystemExit(f"the server ended:\n{self.log.read_text()[-2000:]}")
        return self.client.get("/healthz").is_success
