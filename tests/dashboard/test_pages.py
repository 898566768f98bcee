"""`report --html` and `simulate --html`, opened from disk."""

import json
import lzma
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import watched_page
from tests.support.components import real_data
from tests.support.paper import assert_prints_alike_from_light_and_dark, warm_dots
from tests.support.processes import run_cli
from thermoledger.cli.main import main
from thermoledger.pages import standalone

NAME = "</script><img src=x onerror=alert(1)>'&"


@pytest.fixture
def log(tmp_path):
    """An hour of two GPUs. The second has one spike, ten hot minutes and a gap."""
    lines = ["timestamp,index,name,temperature.gpu,power.draw"]
    for second in range(3600):
        hot_c = 97 if second == 2001 else 80 if 600 <= second < 1200 else 60
        lines.append(f"{1767225600 + second},0,{NAME},50,200")
        if not 2500 < second < 3000:
            lines.append(f"{1767225600 + second},1,{NAME},{hot_c},300")
    path = tmp_path / "private" / "log.csv"
    path.parent.mkdir()
    path.write_text("\n".join([*lines, "torn"]) + "\n")
    return path


def test_a_report_is_one_file_that_keeps_the_peak_and_shows_the_gap(page, browser, log, capsys):
    path = log.parent.with_name("report.html")
    assert main(["report", str(log), "--html", str(path), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["devices"]) == 2
    assert "private" not in path.read_text()

    page.goto(path.as_uri())
    expect(page.locator("h1")).to_contain_text("1 of 2 GPUs")
    worst = page.locator("#device-0")
    expect(worst).to_contain_text(NAME)
    expect(worst.locator(".summary .figures")).to_contain_text(re.compile(r"10\smin"))
    expect(worst.get_by_label(re.compile(r"from 60\s°C to 97\s°C"))).to_be_visible()
    expect(worst.locator(".legend")).to_contain_text("No readings")
    expect(page.locator("#device-1 .legend")).not_to_contain_text("No readings")
    expect(page.locator("main")).to_contain_text("Rows that could not be read: 1")
    page.set_viewport_size({"width": 360, "height": 740})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    with watched_page(browser, java_script_enabled=False) as plain:
        plain.goto(path.as_uri())
        assert "gpu1" in plain.locator("li").first.inner_text()


def test_a_printed_report_has_the_whole_chart_and_its_threshold(page, tmp_path):
    log, path = real_data("nvidia-smi-csv/single-gpu-hot-40h.csv.xz"), tmp_path / "report.html"
    assert main(["report", str(log), "--html", str(path)]) == 0
    sheet = assert_prints_alike_from_light_and_dark(page, path.as_uri(), tmp_path)[0]

    # The band is the one wide stretch of warm dots, and the threshold is the dashes along its foot.
    warm = warm_dots(sheet)
    rows = np.flatnonzero(warm.sum(axis=1) > 200)
    dashes = (np.diff(sheet.max(axis=2) < 150, axis=1)).sum(axis=1) // 2
    assert dashes[rows[-1] : rows[-1] + 30].max() > 50
    band = warm[rows[0] - 20 : rows[-1]]
    left, *_, right = np.flatnonzero(band.any(axis=0))
    depths = [part.any(axis=1).argmax() for part in np.array_split(band[:, left:right], 80, axis=1)]

    # The GPU was coolest near the end, so that has to be on the paper, and in its place.
    with lzma.open(log, "rt") as lines:
        die_c = np.loadtxt(lines, delimiter=",", skiprows=1, usecols=4)
    coolest = np.argmin([part.max() for part in np.array_split(die_c, 80)])
    assert coolest > 70
    assert np.argmax(depths) == pytest.approx(coolest, abs=1)
    assert page.locator("canvas").first.bounding_box()["width"] > 1000


def test_a_page_links_any_module_syntax_and_runs_no_other_script(page, tmp_path, monkeypatch):
    assets = standalone.read_assets() | {
        "a.js": 'export let n = 1; export const up = () => n++; export default "50% #°</script>";',
        "b.js": 'import text, {\n n as total } from "./a.js"; import * as a from "./a.js";\n'
        "a.up(); document.querySelector('main').append(text, total);",
    }
    monkeypatch.setattr(standalone, "read_assets", lambda: assets)
    foreign = '<script>document.title = 1</script><script src="data:,document.title=2"></script>'
    path = tmp_path / "page.html"
    path.write_text(standalone.render("Kept", "b.js", {}, []) + foreign)
    page.tolerated.append("Content Security Policy")
    page.goto(path.as_uri())
    expect(page.locator("main")).to_have_text("50% #°</script>2")
    assert page.title() == "Kept"


@pytest.mark.parametrize(
    "name",
    [
        "custom-csv/gb10-long-prefill-zone.csv",
        "custom-csv/h100x8-bmc-node0.csv",
        "dcgm-exporter/gb200x4.prom",
        "nvidia-smi-dmon/v100-tensorflow.dmon",
    ],
)
def test_real_logs_give_a_page(page, tmp_path, name):
    path, interval = tmp_path / "report.html", ["--interval", "1"] if "dmon" in name else []
    assert main(["report", str(real_data(name)), "--html", str(path), *interval]) == 0
    page.goto(path.as_uri())
    expect(page.locator("footer")).to_contain_text("Made by thermoledger")
    assert not re.search("NaN|undefined|null|1970", page.locator("main").inner_text())


@pytest.mark.parametrize("name", ["log.csv", "missing/report.html", "."])
def test_a_page_never_replaces_a_log(log, capsys, name):
    before = log.read_bytes()
    assert main(["report", str(log), "--html", str(log.parent / name)]) == 1
    assert str(log.parent) in capsys.readouterr().err
    assert log.read_bytes() == before


def test_a_simulation_is_labelled_and_shows_the_figures_that_it_printed(page, tmp_path):
    path = tmp_path / "simulation.html"
    words = "--scenario spark-trio --duration 120 --warmup 0 --policy least-loaded --policy thermal"
    run = run_cli("simulate", *words.split(), "--json", "--html", path)
    latency_s = json.loads(run.stdout)["results"]["thermal"]["latency_p99_s"]
    page.goto(path.as_uri())
    expect(page.locator("header").first).to_contain_text("Simulated, not measured")
    row = page.get_by_role("row").filter(has_text="p99 latency")
    expect(row.get_by_role("cell").last).to_contain_text(f"{latency_s:.1f}")
    expect(page.locator("canvas")).to_have_count(2)
    expect(page.locator(".cells")).to_have_count(6)
    assert_prints_alike_from_light_and_dark(page, path.as_uri(), tmp_path)
