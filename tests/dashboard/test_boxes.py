"""A box seen whole, with a real guard beside the real server."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.guard.rig import COOL_C, HOT_C, HURRIED, FakeDocker, Rig
from tests.guard.test_notices import HOST, cut_power
from tests.support.browser import hurried
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import eventually, free_port
from tests.support.server import serving_ledger


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.close()


@pytest.fixture
def page(page):
    return hurried(page)


def shows(page, **figures):
    for label, text in figures.items():
        title = page.locator("dt", has_text=re.compile(label.replace("_", "."), re.IGNORECASE))
        figure = page.locator(".box .figure").filter(has=title).locator("dd")
        expect(figure).to_contain_text(re.compile(text.replace(" ", r"\s")))


def serving_box(rig, *words):
    (config := rig.folder / "serve.toml").write_text(HOST)
    return serving_ledger(rig.folder / "ledger", "--config", config, *words, env=rig.env)


def test_a_board_zone_at_97_degrees_is_on_the_opening_page_of_a_cool_gpu(page, rig):
    rig.env = FakeNvml(rig.folder / "nvml", "rtx").env
    with serving_box(rig, "--source", "nvml", "--source", rig.tree.spec) as server:
        page.goto(str(server.base_url))
        expect(page.locator("h1")).to_have_text("spark-2/gpu0")
        shows(page, GPU="45 °C", hottest_zone="60 °C", guard="Unknown")
        rig.heat(97)
        expect(page.locator("h1")).to_have_text("1 of 2 devices is critical now")
        expect(page.locator(".lead")).to_contain_text("Its board is at 97 °C now")
        shows(page, GPU="45 °C", hottest_zone="97 °Cboard sensor TSOC")
        page.goto(f"{server.base_url}/#/racks")
        expect(page.locator(".shelf-note")).to_contain_text("own sensors are critical")
        page.goto("about:blank")


def test_a_box_shows_its_guard_cap_engine_and_last_power_off(page, rig):
    rig.env = FakeNvml(rig.folder / "nvml", "gb10").env
    docker, address = FakeDocker(rig.folder / "docker", rig.env), f"127.0.0.1:{free_port()}"
    flags = "--source=nvml", "--max-clock=2200", "--engine=docker:vllm", f"--listen={address}"
    flags += ("--interval=0.2",)
    rig.start(*flags, config=HOST, launcher=HURRIED)
    sources = "--source", "nvml", "--source", rig.tree.spec
    with serving_box(rig, *sources, "--guard", f"http://{address}") as server:
        page.goto(str(server.base_url))
        shows(page, guard="Normalarmed", clock_cap="2,200 MHz", engine="Free to rundocker:vllm")
        shows(page, last_power_off="None noted")

        with docker.fault("stop.fails"):
            rig.heat(HOT_C)
            shows(page, guard="Critical", engine="Will not stop", hottest_zone="96 °C")
            expect(page.locator("#notices")).to_contain_text("The guard of spark-2 is critical")
        shows(page, engine="Stopped")
        cut_power(rig, b"earlier")
        shows(page, guard="No answer", engine="Unknown")
        expect(page.locator("#notices")).to_contain_text("The guard of spark-2 does not answer")

        rig.heat(COOL_C)
        rig.start(*flags, config=HOST, launcher=HURRIED)
        docker.await_running(True)
        rig.stop()  # The power-off is still known to a later guard.
        rig.start(*flags, config=HOST, launcher=HURRIED)
        shows(page, guard="Normal", engine="Free to run", last_power_off="points to heat")
        expect(page.locator(".box-notes")).to_contain_text("at 96 °C")
        page.goto("about:blank")


def test_a_guard_that_is_critical_below_the_limits_is_not_called_calm(page, rig):
    rig.env = FakeNvml(rig.folder / "nvml", "rtx", 2).env
    rig.start("--source=nvml", "--warn=35", "--critical=40", "--interval=0.2", config=HOST)
    with serving_box(rig, "--source", f"guard:{rig.url}", "--interval", 0.5) as server:
        page.goto(str(server.base_url))
        expect(page.locator("h1")).to_have_text("1 guard needs attention")
        shows(page, hottest_of_2_GPUs="45 °C", guard="Criticalnot armed", engine="None")
        page.goto("about:blank")


def test_a_ceiling_is_drawn_for_as_long_as_a_guard_holds_it(page, rig):
    rig.env = FakeNvml(rig.folder / "nvml", "h100").env
    with serving_box(rig, "--source", "nvml") as server:
        (offered,) = eventually(lambda: server.get("/api/v1/ceilings").json()["ceilings"])
        consent = f"{HOST}[guard.ceilings]\ndry_run = false\nmin_clock_mhz = 1200\n"
        rig.start("--source=nvml", f"--ledger={server.base_url}", config=consent)
        page.goto(str(server.base_url))
        legend = re.compile(rf"Ceiling {offered['ceiling_c']:g}\s°C")
        expect(page.locator(".legend")).to_contain_text(legend)
        page.goto("about:blank")
        rig.stop()
        period = {"id": offered["id"], "start_s": time.time() - 600, "end_s": time.time() + 600}
        (held,) = server.get("/api/ui/chart", params=period).json()["ceilings"]
        assert held["end_s"] < time.time()
