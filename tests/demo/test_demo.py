"""`thermoledger demo`, as a visitor runs it."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import PATIENCE_MS, chromium, watched_page
from tests.support.components import require_program
from tests.support.processes import THERMOLEDGER, eventually, run_cli, running
from thermoledger.demo.past import (
    DEGRADING_LINK,
    DRYING_PASTE,
    FAILING_FAN,
    HOSTS,
    LOOSE_MEMORY_PAD,
)


@contextlib.contextmanager
def started(scratch):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("THERMOLEDGER_")}
    environment |= {"TMPDIR": str(scratch), "XDG_STATE_HOME": str(scratch)}
    command = *THERMOLEDGER, "demo", "--listen", "127.0.0.1:0"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running(*command, env=environment, start_new_session=True, **pipes) as process:
        yield process


def stops_cleanly(process, scratch):
    os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C does
    errors = process.communicate(timeout=120)[1]
    assert (process.returncode, list(scratch.iterdir())) == (0, []), errors
    assert not re.search("Traceback|ERROR", errors), errors


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("demo")
    with started(scratch) as process:
        welcome = ""
        while "Ctrl-C" not in welcome:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            welcome += line
        url = re.search(r"Dashboard: (\S+)", welcome)[1]
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            yield SimpleNamespace(url=url, welcome=welcome, get=lambda p: client.get(p).json())
        stops_cleanly(process, scratch)


def test_diagnosis_finds_each_fault_and_nothing_else(demo):
    def flagged():
        devices = demo.get("/api/v1/devices")["devices"]
        found = {d["id"]: {(f["kind"], f["cause"]) for f in d["findings"]} for d in devices}
        return all(d["model"] for d in devices) and {k: v for k, v in found.items() if v}

    found = eventually(flagged)
    assert {("cooling_drift", "paste"), ("hotspot_gap", "widening")} <= found.pop(DRYING_PASTE)
    assert {kind for kind, _ in found.pop(LOOSE_MEMORY_PAD)} == {"memory_heat"}
    assert {("fan_fault", "slow"), ("overheating", "slowed")} <= found[FAILING_FAN]
    assert {kind for kind, _ in found.pop(DEGRADING_LINK)} == {"fabric_drift"}
    assert sorted(found) == [f"GPU-sim-{HOSTS[-1]}-{index}" for index in range(4)]
    assert all({("hot_peer", "host"), ("power_brake", "supply")} <= own for own in found.values())


def test_the_planner_guard_and_router_all_act(demo):
    def planned():
        found = demo.get("/api/v1/cooldowns")["events"]
        return [e["device_ids"] for e in found if e["code"] == "heading_for_throttle"]

    eventually(lambda: [DRYING_PASTE] in planned(), 120)
    wanted = {("guard", "warning"), ("guard", "action_done"), ("traffic", "share")}
    eventually(
        lambda: wanted <= {(e["kind"], e["code"]) for e in demo.get("/api/v1/events")["events"]}
    )


def test_a_ceiling_holds_the_gpu_whose_fan_fails_and_the_review_names_its_jobs(demo):
    def is_held():
        now = demo.get(f"/api/v1/device?id={FAILING_FAN}")["now"]
        (ceiling,) = demo.get(f"/api/v1/ceilings?id={FAILING_FAN}")["ceilings"]
        return now["sm_clock_mhz"] < 1900 and now["die"] <= ceiling["ceiling_c"]

    eventually(is_held)
    eventually(
        lambda: (
            "Held at its ceiling" in [a["title"] for a in demo.get("/api/ui/actions")["actions"]]
        )
    )
    review = eventually(lambda: demo.get("/api/ui/review").get("review"))
    assert review["jobs"][0]["slowest_id"] == FAILING_FAN


def test_the_printed_curl_line_goes_through_the_router(demo):
    _, *words = shlex.split(re.search(r"curl .*", demo.welcome)[0])
    command = [require_program("curl"), "--noproxy", "*", *words]
    head, body = subprocess.check_output(command, text=True, timeout=60).split("\n\n")
    assert "x-thermoledger-reason:" in head.lower()
    assert "simulated" in json.loads(body)["choices"][0]["message"]["content"]


def test_the_dashboard_is_labelled_and_leads_with_the_incidents(demo):
    with chromium() as browser, watched_page(browser) as page:
        page.goto(demo.url)
        expect(page.get_by_text("Simulated rack")).to_be_visible(timeout=PATIENCE_MS)
        for node, words in (("node3", "gpu2.*paste"), ("node4", "Fan fault on gpu1")):
            incidents = page.get_by_role("group", name=node, exact=True)
            expect(incidents).to_contain_text(re.compile(words), timeout=PATIENCE_MS)


def test_stopping_it_while_it_starts_leaves_nothing(tmp_path):
    with started(tmp_path) as process:
        eventually(lambda: list(tmp_path.glob("*/GPU-*")), 200)
        stops_cleanly(process, tmp_path)


def test_a_port_in_use_is_refused_with_the_way_out():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = run_cli("demo", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert (run.returncode, "--listen" in run.stderr) == (1, True)
