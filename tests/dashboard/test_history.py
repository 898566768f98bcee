"""A GPU's chart: its jobs and ceilings, the figures of a period, touch, and time zones."""

import re
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import watched_page
from tests.support.series import GPU, series_of
from tests.support.server import serving_ledger
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.records.workloads import store_runs
from thermoledger.model.workloads import Run, Workload

HOUR_S, DAY_S = 3600, 86400
HOT_DAY_S = (time.time() // DAY_S - 3) * DAY_S
HOT_S = HOT_DAY_S + 10 * HOUR_S  # half an hour at 85 °C starts here
AROUND = f"from={HOT_S - HOUR_S}&to={HOT_S + 3 * HOUR_S}"
# Keeps each plot that the page makes.
KEEP_PLOTS = """window.plots = [];
addEventListener("DOMContentLoaded", () => {
  window.uPlot = new Proxy(uPlot, { construct: (T, a) => plots[plots.push(new T(...a)) - 1] });
});"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, time_s = tmp_path_factory.mktemp("ledger"), HOT_DAY_S + np.arange(-DAY_S, 2 * DAY_S, 60)
    die_c = np.where((time_s >= HOT_S) & (time_s < HOT_S + 1800), 85, 60)
    with open_ledger(folder) as ledger:
        ledger.add(series_of(time_s, 60, die=die_c, power_w=5 * die_c))
        runs = [
            Run(Workload(job="4711"), HOT_S, HOT_S + HOUR_S),
            Run(Workload(namespace="ml", pod="<b>train"), HOT_S + 1800, HOT_S + 2 * HOUR_S),
        ]
        store_runs(ledger.database, {GPU.id: runs, "GPU-b": [Run(Workload("9"), HOT_S, HOT_S + 9)]})
    told = [(-DAY_S, "leased", 80), (1800, "leased", 72), (2 * HOUR_S, "lapsed", 72)]
    events = [
        {"time_s": HOT_S + after_s, "kind": "guard", "code": f"ceiling_{code}", "reason": "So."}
        | {"host": GPU.host, "device_ids": [GPU.id], "numbers": {"ceiling_c": ceiling_c}}
        for after_s, code, ceiling_c in told
    ]
    with serving_ledger(folder) as server:
        server.post("/api/v1/events", json=events).raise_for_status()
        yield f"{server.base_url}/#/device?id={GPU.id}"


def plot_box(page):
    over = page.locator(".bands .u-over").first
    over.scroll_into_view_if_needed()
    return over.bounding_box()


def span_s(page):
    start_s, end_s = re.search(r"from=([\d.]+)&to=([\d.]+)", page.url).groups()
    return float(end_s) - float(start_s)


def test_jobs_and_ceilings_are_drawn_with_the_temperatures(page, url):
    page.goto(f"{url}&{AROUND}")
    expect(page.locator(".job")).to_have_text(["job 4711", "ml/<b>train"])
    box, job = plot_box(page), page.locator(".job").first.bounding_box()
    assert job["x"] == pytest.approx(box["x"] + box["width"] / 4, abs=2)
    assert job["width"] == pytest.approx(box["width"] / 4, abs=2)
    for share, words in ((0.3, r"80\s°Cjob 4711"), (0.6, r"72\s°Cml/"), (0.9, "none")):
        page.mouse.move(box["x"] + share * box["width"], box["y"] + 50)
        expect(page.locator(".legend")).to_contain_text(re.compile(f"Ceiling{words}"))


def test_a_zoomed_period_has_figures_of_its_own(page, url):
    figures = page.get_by_role("group", name="In this period")
    page.goto(f"{url}&from={HOT_S + 1200}&to={HOT_S + 3600}")
    expect(figures).to_contain_text(re.compile(r"peak85\s°CMean66\.[23]\s°CAbove 75\s°C10\smin"))
    page.get_by_label("Later").click()
    expect(figures).to_contain_text(re.compile(r"peak60\s°CMean60\.0\s°CAbove 75\s°C0\smin"))


def test_reference_cycles_say_whose_they_are(page, url):
    page.goto(url)
    labels = page.locator("dt").filter(has_text="Reference cycles")
    expect(labels).to_have_text(["Reference cycles, die", "Reference cycles, package"])


def test_a_finger_drags_out_a_period_and_two_pinch_it(browser, url):
    with watched_page(browser, has_touch=True, viewport={"width": 400, "height": 800}) as page:
        session = page.context.new_cdp_session(page)

        def gesture(*steps):
            page.wait_for_selector("body.connected .job")
            box, before = plot_box(page), page.url
            for kind, shares in (
                ("Start", steps[0]),
                *(("Move", s) for s in steps[1:]),
                ("End", ()),
            ):
                points = [{"x": box["x"] + s * box["width"], "y": box["y"] + 60} for s in shares]
                event = {"type": f"touch{kind}", "touchPoints": points}
                session.send("Input.dispatchTouchEvent", event)
            expect(page).not_to_have_url(before)

        page.goto(f"{url}&{AROUND}")
        gesture([0.2], [0.4], [0.7])
        assert span_s(page) == pytest.approx(2 * HOUR_S, rel=0.03)
        page.reload()
        gesture([0.4, 0.6], [0.3, 0.7], [0.1, 0.9])
        assert span_s(page) == pytest.approx(HOUR_S / 2, rel=0.05)


def test_a_day_of_exposure_stands_over_its_date_west_of_utc(browser, url):
    with watched_page(browser, timezone_id="America/Los_Angeles") as page:
        page.add_init_script(KEEP_PLOTS)
        page.goto(url)
        expect(page.get_by_label("Minutes above the threshold").locator("canvas")).to_be_visible()
        days_s, ticks_s, labels = page.evaluate("""() => {
          const plot = plots.findLast((each) => each.root.closest("[aria-label^=Minutes]"));
          return [plot.data[0], plot.axes[0]._splits, plot.axes[0]._values];
        }""")
    assert len(ticks_s) >= 3
    assert set(ticks_s) <= set(days_s)
    assert [label.replace("Sept", "Sep") for label in labels] == [
        time.strftime("%-d %b", time.gmtime(tick_s)) for tick_s in ticks_s
    ]
