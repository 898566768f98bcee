"""A small ledger: empty, one GPU, and a server that goes away."""

import re
import time

import numpy as np
from playwright.sync_api import expect

from tests.support.exporter import dcgm_text, serving
from tests.support.processes import free_port
from tests.support.series import series_of
from tests.support.server import serving_ledger
from thermoledger.cli.main import main
from thermoledger.ledger.ledger import open_ledger


def test_an_empty_ledger_says_what_to_do_and_then_shows_an_imported_log(page, tmp_path):
    with serving_ledger(tmp_path) as server:
        page.goto(str(server.base_url))
        expect(page.locator("main")).to_contain_text("thermoledger doctor")
        rows = "".join(f"{1_740_000_000 + 60 * minute},80\n" for minute in range(150))
        (log := tmp_path / "log.csv").write_text(f"timestamp,temperature.gpu\n{rows}")
        assert main(["import", str(log), "--host", "spark", "--state-dir", str(tmp_path)]) == 0
        expect(page.locator("h1")).to_have_text("spark/gpu0")
        expect(page.locator(".summary")).to_contain_text(re.compile(r"149\smin"))
        expect(page.locator("#pulse")).to_have_text("No live readings")
        expect(page.locator(".bands canvas").first).to_be_visible()
        page.goto(f"{server.base_url}/#/racks")
        expect(page.locator("main")).to_contain_text("shown by its whole history")
        page.goto("about:blank")


def test_one_gpu_gets_its_own_page_which_looks_stale_while_the_server_is_away(page, tmp_path):
    page.tolerated = ["net::ERR_"]
    port, gpu = free_port(), {"GPU_TEMP": 71}
    with serving(lambda _: dcgm_text([gpu], "spark")) as url:
        words = "--source", f"scrape:{url}", "--interval", 0.5
        with serving_ledger(tmp_path, *words, port=port) as server:
            page.goto(str(server.base_url))
            expect(page.locator(".summary")).to_contain_text(re.compile(r"Now71\s°C"))
            expect(page.locator("#nav a")).to_have_text(
                ["Attention", "Actions", "Maintenance", "Review", "Tests"]
            )
        expect(page.locator("#pulse")).to_have_text("Not live")
        expect(page.locator("#notices")).to_contain_text("These figures are from")
        expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
        gpu["GPU_TEMP"] = 58
        with serving_ledger(tmp_path, *words, port=port):
            expect(page.locator(".summary")).to_contain_text(re.compile(r"Now58\s°C"))
            expect(page.locator("#pulse")).to_have_text("Live")
            expect(page.locator("main")).to_have_css("filter", "none")


def test_a_host_whose_exporter_was_down_before_the_server_started_is_named(page, tmp_path):
    with open_ledger(tmp_path) as ledger:
        ledger.add(series_of(time.time() - np.array([630, 600]), 30, die=[60, 60]))
    with (
        serving(lambda _: (503, "stopped")) as url,
        serving_ledger(tmp_path, "--source", f"scrape:{url}") as server,
    ):
        page.goto(str(server.base_url))
        expect(page.locator("#notices")).to_contain_text("node-1 is not reporting.")
        page.goto("about:blank")
