"""The review of a period, and the results of `tune` and `accept`, in the dashboard."""

import json
import re
import time

import numpy as np
from playwright.sync_api import expect

from tests.measure.burns import burn
from tests.measure.test_tune import TABLE
from tests.support.series import series_of
from tests.support.server import serving_ledger
from thermoledger.cli.main import main
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.records.workloads import store_runs
from thermoledger.model.devices import gpu_device
from thermoledger.model.workloads import Run, Workload

HOST = "<b>&node"


def test_results_are_kept_listed_drawn_and_removed(page, tmp_path):
    gpus, log, table = (
        [burn(), burn(), burn(), burn(resistance=0.1)],
        tmp_path / "log.csv",
        tmp_path / "sweep.csv",
    )
    start_s = time.time() // 1 - 3600
    rows = (
        f"{start_s + n},{index},{gpu['temperature.gpu'][n]},{gpu['power.draw'][n]},700\n"
        for n in range(430)
        for index, gpu in enumerate(gpus)
    )
    log.write_text("timestamp,index,temperature.gpu,power.draw,power.limit\n" + "".join(rows))
    table.write_text(TABLE)

    def run(*words):
        return main([*map(str, words), "--state-dir", str(tmp_path / "state")])

    assert run("tune", "--table", table) == 0
    assert not (tmp_path / "state").exists()
    run("import", log, "--host", HOST)
    for extra in (["--json"], [], ["--no-save", "--budget", 50]):
        assert run("tune", "--table", table, *extra) == 0
    assert run("accept", log, "--host", HOST) == 3
    with serving_ledger(tmp_path / "state") as server:
        page.goto(f"{server.base_url}/#/tests")
        results = page.get_by_role("region", name="Test results").get_by_role("link")
        expect(results).to_have_text([re.compile("Fail: of 4 GPUs"), "Cap the clock at 1500 MHz."])
        results.last.click()
        expect(page.locator(".sheet code")).to_contain_text("--max-clock 1500")
        page.get_by_role("button", name="Remove…").click()
        page.get_by_role("button", name="Remove", exact=True).click()
        expect(results).to_have_count(1)

        page.goto(f"{server.base_url}/#/device?id={HOST.replace('&', '%26')}/gpu3")
        results.click()
        expect(page.locator(".sheet tr.bad")).to_contain_text(f"{HOST}/gpu3")
        expect(page.locator(".sheet polyline").first).to_have_css("fill", "none")
        assert page.locator(".sheet polyline").first.bounding_box()["width"] > 200
        page.goto(f"{server.base_url}/#/tests?id=nothing")
        expect(page.locator("main")).to_contain_text("keeps no such result")
        page.goto("about:blank")


def test_the_review_gives_the_commands_figures_and_says_when_it_has_none(page, tmp_path, capsys):
    """Two days ago, a job ran on two GPUs, and one was slowed to half its clock for two hours."""
    time_s = time.time() - 2 * 86400 + np.arange(0, 4 * 3600, 60)
    slowed = (np.arange(len(time_s)) // 60) % 2 == 1
    with open_ledger(tmp_path) as ledger:
        for index, on in enumerate((slowed, slowed & False)):
            gpu = gpu_device(host=HOST, index=index, name="H100")
            values = {"die": 70 + 19 * on, "sm_clock_mhz": 1980 - 990 * on, "thermal_throttle": on}
            ledger.add(series_of(time_s, 60, gpu, **values, utilization_pct=100 + 0 * on))
            store_runs(ledger.database, {gpu.id: [Run(Workload("77"), *time_s[[0, -1]].tolist())]})
    assert main(["report", "--state-dir", str(tmp_path), "--since", "7d", "--json"]) == 0
    lost = json.loads(capsys.readouterr().out)["review"]["lost_gpu_hours"]
    assert 0.5 < lost < 1
    with serving_ledger(tmp_path) as server:
        page.goto(f"{server.base_url}/#/review")
        expect(page.locator("h1")).to_have_text(f"Heat cost {lost:.2f} GPU-hours")
        expect(page.locator("article h3")).to_have_text(HOST)
        job = page.get_by_role("row").filter(has_text="job 77")
        expect(job.get_by_role("link")).to_have_text(f"{HOST}/gpu0")
        page.get_by_role("button", name="24 h").click()
        expect(page.locator("main")).to_contain_text("This period has no review")
        page.goto("about:blank")
