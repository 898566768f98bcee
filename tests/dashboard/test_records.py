"""Actions, Maintenance and the dialogs, on the real server."""

import os
import re
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.guard.rig import COOL_C, HURRIED, FakeDocker, Rig
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually
from tests.support.series import series_of
from tests.support.server import serving_ledger
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.ledger.records.maintenance import Request, record_job
from thermoledger.model.devices import gpu_device
from thermoledger.sim.ageing import DAY_S, AgeingFleet, Fault

HOST = "node<b>1"
GPUS = [gpu_device(uuid=gpu_uuid(HOST, i), host=HOST, index=i, name="H100") for i in range(6)]
DRY = GPUS[2]
OLD = gpu_device(host="old", index=0)
LONG_NOTE = "https://tickets.example/" + "x" * 470
ENGINE = ("--engine=docker:vllm",)
COMMANDS = ("--on-critical=docker stop vllm", "--on-recover=docker start vllm")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Six live GPUs, of which one has dry paste, and an old host with 60 jobs."""
    state_dir, now_s = tmp_path_factory.mktemp("ledger"), time.time()
    paste = Fault("paste", [DRY.id], 8, size=0.6)
    past = [*AgeingFleet([DRY], 12, start_s=now_s - 12 * DAY_S, faults=[paste]).days()]
    past.append(series_of(now_s - 90 * DAY_S + np.arange(0, 600, 60), 60, OLD, die=[50] * 10))
    with open_ledger(state_dir) as ledger:
        import_series(ledger, past, now_s)
        for day in range(1, 61):
            note = LONG_NOTE if day == 2 else ""
            record_job(ledger, Request("dust", "old", time_s=now_s - day * DAY_S, note=note), now_s)
    config = state_dir / "settings.toml"
    config.write_text("[cooldown]\nautomatic = false\nmax_at_once = 1\nramp_s = 600\n")
    page = dcgm_text([{"GPU_TEMP": 61, "POWER_USAGE": 300}] * len(GPUS), HOST, model="H100")
    with (
        serving(lambda _: page) as url,
        serving_ledger(
            state_dir, "--source", f"scrape:{url}", "--interval", 1, "--config", config
        ) as client,
    ):
        eventually(
            lambda: any(j["evidence"] for j in client.get("/api/v1/maintenance").json()["due"])
        )
        yield client


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.close()


def visit(page, server, path):
    page.goto(f"{server.base_url}/#/{path}")
    page.wait_for_selector("body.connected")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def tell(server, *told):
    """Each is (seconds ago, kind, code, reason, host)."""
    now_s, names = time.time(), ("kind", "code", "reason", "host")
    events = [
        {"time_s": now_s - ago_s, **dict(zip(names, rest, strict=True))} for ago_s, *rest in told
    ]
    server.post("/api/v1/events", json=events).raise_for_status()


def episode_at(page, server, peak_c):
    visit(page, server, "actions?kind=guard&span=3600")
    return page.locator(".action").filter(has_text=re.compile(rf"{peak_c}\s°C"))


def done_jobs(server):
    return server.get("/api/v1/maintenance").json()["done"]


@pytest.mark.parametrize(("flags", "peak_c"), [(ENGINE, 101), (COMMANDS, 102)])
def test_a_stop_that_failed_is_no_downtime(page, server, rig, flags, peak_c):
    docker = FakeDocker(rig.folder / "docker", rig.env)
    rig.start(*flags, f"--ledger={server.base_url}", launcher=HURRIED)
    with docker.fault("stop.fails"):
        rig.heat(peak_c)
        rig.await_log("[action_failed]", 3)
        rig.heat(COOL_C)
        rig.await_log("[recovery]")
        rig.stop()
    episode = episode_at(page, server, peak_c)
    expect(episode.locator(".cost")).to_contain_text("No downtime: the stop failed")
    expect(episode.locator(".failed")).to_contain_text(
        re.compile("[Tt]ry 3 to .*stop .*vllm failed")
    )
    expect(episode.locator(".peak")).to_have_text(re.compile(rf"sensor{peak_c}\s°C"))


@pytest.mark.parametrize(("flags", "peak_c"), [(ENGINE, 103), (COMMANDS, 104)])
def test_an_engine_is_down_until_its_restart_works(page, server, rig, flags, peak_c):
    docker = FakeDocker(rig.folder / "docker", rig.env)
    rig.start(*flags, f"--ledger={server.base_url}", launcher=HURRIED)
    rig.heat(peak_c)
    docker.await_running(False)
    stopped_s = time.monotonic()
    with docker.fault("start.fails"):
        rig.heat(COOL_C)
        rig.await_log("[action_owed]")
        episode = episode_at(page, server, peak_c)
        expect(episode.locator(".failed")).to_contain_text(re.compile("start .*vllm"))
        expect(episode.locator(".done")).to_contain_text(re.compile("[Ss]top.* vllm"))
        expect(episode).to_contain_text("still going")
        so_far = re.compile(r"Engine down for ([3-9]|\d\d+) s so far")
        expect(episode.locator(".cost")).to_contain_text(so_far)
    docker.await_running(True)
    down_s = time.monotonic() - stopped_s
    expect(episode).not_to_contain_text("still going")
    shown_s = re.search(r"Engine down for (\d+) s$", episode.locator(".cost").inner_text())[1]
    assert int(shown_s) == pytest.approx(down_s, abs=2)


def test_a_guard_that_only_warned_gives_the_peak_and_no_cost(page, server, rig):
    rig.start(f"--ledger={server.base_url}")
    rig.heat(91)
    rig.await_log("[warning]")
    rig.heat(93)
    rig.let_polls_pass()
    rig.stop()
    episode = episode_at(page, server, 91)
    expect(episode.locator(".cost")).to_contain_text("None: it only warned")
    expect(episode.locator(".peak")).to_have_text(re.compile(r"sensor93\s°C"))
    expect(episode).not_to_contain_text("still going")


def test_an_episode_is_found_behind_heat_waits_and_long_after_it_began(page, server):
    tell(
        server,
        (26 * 3600, "guard", "warning", "Hot since yesterday.", "long"),
        (3000, "guard", "warning", "Hot for a while.", "short"),
        (2900, "guard", "recovery", "Cool.", "short"),
        *((2000 - n, "heat_wait", "cooled", "It waited.", "gate") for n in range(600)),
    )
    for path in ("actions?span=3600&kind=guard", "actions?span=3600"):
        visit(page, server, path)
        expect(page.locator(".bar.guard[title*='Hot for a while']")).to_have_count(1)
        expect(page.locator(".action").filter(has_text="Hot since yesterday")).to_be_visible()
    expect(page.locator(".readout")).to_contain_text("Heat waits: only the newest")
    tell(server, (0, "guard", "recovery", "Cool.", "long"))


def test_open_steps_stay_with_their_episode_when_another_arrives(page, server):
    def episode(host, ago_s):
        codes = enumerate(("warning", "critical", "recovery"))
        tell(server, *((ago_s - n, "guard", code, f"{code} on {host}", host) for n, code in codes))

    episode("first", 6)
    visit(page, server, "actions?kind=guard&span=600")
    page.locator(".action").filter(has_text="on first").locator("summary").click()
    episode("second", 3)
    expect(page.locator(".action").filter(has_text="on second")).to_be_visible()
    expect(page.locator("details[open]")).to_have_count(1)
    expect(page.locator("details[open]")).to_contain_text("on first")


def test_a_dialog_does_not_outlive_back(page, server):
    visit(page, server, "actions")
    page.get_by_role("link", name="Maintenance").click()
    expect(page.locator("h1")).to_have_text("Maintenance")
    button(page, "Record maintenance…").click()
    page.go_back()
    expect(page.locator("h1")).to_have_text("What was done")
    assert page.locator("dialog").count() == 0


def test_the_cooldown_dialog_picks_a_gpu_and_names_one_that_is_ramping_back(page, server):
    def start(index):
        button(page, "Cool down…").click()
        page.get_by_role("combobox", name="GPU").select_option(GPUS[index].id)
        page.get_by_role("combobox", name="Load").select_option("0.25")
        button(page, "Start cooldown").click()

    page.tolerated = ["409"]
    visit(page, server, "actions?kind=cooldown")
    start(0)
    expect(page.locator(".action")).to_contain_text(f"{HOST}/gpu0")
    (running,) = server.get("/api/v1/cooldowns").json()["cooldowns"]
    assert (running["id"], running["share"]) == (GPUS[0].id, 0.25)
    button(page, "End cooldown…").click()
    button(page, "End cooldown").click()
    expect(page.locator(".action")).to_contain_text("An operator ended the cooldown")

    start(1)
    expect(page.locator("dialog")).to_contain_text(f"{HOST}/gpu0 is ramping back")
    expect(page.get_by_role("alert")).to_contain_text("At most 1")
    page.get_by_label("Start it all the same").check()
    button(page, "Start cooldown").click()
    expect(page.locator(".action")).to_have_count(2)


def test_a_job_from_before_many_newer_ones_is_listed_by_its_gpu_and_can_be_voided(page, server):
    visit(page, server, "maintenance")
    button(page, "Record maintenance…").click()
    page.get_by_role("combobox", name="Done on").select_option(label="old/gpu0")
    page.get_by_role("combobox", name="Job").select_option("repaste")
    when = time.strftime("%Y-%m-%dT%H:%M", time.localtime(time.time() - 80 * DAY_S))
    page.get_by_label("When").fill(when)
    button(page, "Record").click()
    done = page.get_by_role("region", name="Jobs that were done")
    row = done.get_by_role("row").filter(has_text="Repaste")
    expect(row.get_by_role("link")).to_have_text("old/gpu0")
    expect(row).to_be_in_viewport()
    button(row, "Void…").click()
    button(page, "Void").click()
    expect(row).to_have_count(0)
    expect(page.get_by_label("Pages of jobs done")).to_contain_text("of 60")
    visit(page, server, "actions?kind=maintenance&span=7776000")
    button(page, "Next").click()
    expect(page.locator(".action").filter(has_text="Repaste done")).to_contain_text("voided")


def test_a_due_row_for_one_gpu_records_that_gpu(page, server):
    visit(page, server, "maintenance")
    due = page.get_by_role("region", name="Jobs that are due").get_by_role("row")
    button(due.filter(has_text="Now"), "Record…").click()
    button(page, "Record").click()
    expect(page.locator("#toast")).to_contain_text("recorded")
    latest = done_jobs(server)[0]
    server.post(f"/api/v1/maintenance/{latest['id']}/void").raise_for_status()
    assert (latest["job"], latest["device_ids"]) == ("paste", [DRY.id])

    button(due.filter(has_text=HOST).filter(has_text="Dust"), "Record…").click()
    button(page, "Record").click()
    expect(page.get_by_role("region", name="Jobs that were done")).to_contain_text("all 6 GPUs")
    server.post(f"/api/v1/maintenance/{done_jobs(server)[0]['id']}/void").raise_for_status()


def test_a_repair_is_recorded_from_its_incident_and_decisions_are_listed(page, server):
    visit(page, server, "")
    incident = page.locator("article").filter(has_text="on gpu2")
    button(incident, "Acknowledge…").click()
    page.get_by_label("Note").fill("paste is ordered")
    button(page, "Acknowledge").click()
    expect(page.locator("#toast")).to_contain_text("acknowledged")
    button(incident, "Record a repair…").click()
    button(page, "Record").click()
    expect(page.locator("#toast")).to_contain_text("recorded")
    latest = done_jobs(server)[0]
    server.post(f"/api/v1/maintenance/{latest['id']}/void").raise_for_status()
    assert (latest["job"], latest["device_ids"]) == ("repaste", [DRY.id])
    visit(page, server, "actions?kind=incident")
    expect(page.locator(".action")).to_contain_text(re.compile("Acknowledged.*paste is ordered"))


@pytest.mark.parametrize("width", [1280, 360])
def test_a_long_note_leaves_every_column_in_sight(page, server, width):
    page.set_viewport_size({"width": width, "height": 900})
    visit(page, server, "maintenance")
    done = page.get_by_role("region", name="Jobs that were done")
    expect(done).to_contain_text(LONG_NOTE)
    assert done.evaluate("region => region.scrollWidth <= region.clientWidth")
    visit(page, server, "actions?kind=maintenance&span=604800")
    expect(page.locator("main")).to_contain_text(LONG_NOTE)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_viewer_is_told_so_is_refused_in_plain_words_and_can_sign_out(page, tmp_path):
    page.tolerated = ["401", "403"]
    tokens = os.environ | {"THERMOLEDGER_TOKEN": "writer", "THERMOLEDGER_READ_TOKEN": "reader"}
    with (
        serving(lambda _: dcgm_text([{"GPU_TEMP": 60}], "spark")) as url,
        serving_ledger(tmp_path, "--source", f"scrape:{url}", env=tokens) as server,
    ):
        page.goto(f"{server.base_url}/#/maintenance")
        for token, answer in (("wrong", "refused that token"), ("reader", "spark")):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(answer)
        button(page, "Record maintenance…").click()
        for token, answer in (("", "can only read"), ("wrong", "The server refused that token.")):
            page.get_by_label("Token that may make changes").fill(token)
            button(page, "Record").click()
            expect(page.get_by_role("alert")).to_contain_text(answer)
        expect(page.locator("#account")).to_contain_text("Read-only")
        page.get_by_label("Token that may make changes").fill("writer")
        button(page, "Record").click()
        expect(page.locator("#toast")).to_contain_text("recorded")
        expect(page.locator("#account")).to_have_text("Sign out")
        button(page, "Sign out").click()
        expect(page.locator("h1")).to_have_text("This ledger needs its token")
        assert page.evaluate("sessionStorage.length") == 0
        page.goto("about:blank")
