"""The table of channels, and that one row is all that a new sensor needs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

import thermoledger
from tests.support.browser import chromium, watched_page
from thermoledger.model import channels


def test_a_part_follows_its_family():
    assert channels.kind("nvlink_crc/3") == "counter"
    assert channels.valid_range("board/TSOC") == (-40, 150, False)
    assert channels.words("vrm/gfx") == "voltage regulator sensor gfx"
    names = ["novel", "board/TSOC", "power_w", "board", "die"]
    assert sorted(names, key=channels.order) == ["die", "board", "board/TSOC", "power_w", "novel"]


def test_one_new_row_reaches_the_figures_and_the_page(tmp_path):
    package = tmp_path / "thermoledger"
    shutil.copytree(Path(thermoledger.__file__).parent, package)
    table = package / "model" / "channels.py"
    row = 'temperature("optics", "optical module", 70.0, "qsfp"),'
    table.write_text(table.read_text().replace("\nTABLE = (", f"\nTABLE = ({row}"))
    (tmp_path / "log.csv").write_text(
        "time,gpu_temp,qsfp_temp\n0,60,65\n30,60,72\n60,60,999\n90,60,65\n"
    )
    run = subprocess.run(
        [sys.executable, "-m", "thermoledger", "report", "log.csv", "--json", "--html", "r.html"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        check=True,
    )
    optics = json.loads(run.stdout)["devices"][0]["sensors"]["optics"]
    assert (optics["peak_c"], optics["threshold_c"], optics["minutes_above"]) == (72, 70, 1)
    with chromium() as browser, watched_page(browser) as page:
        page.goto((tmp_path / "r.html").as_uri())
        expect(page.locator(".legend").first).to_contain_text("Optical module")
