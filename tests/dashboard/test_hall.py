"""Among 25 hosts, trouble never looks calm, and a host can be found and told apart."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.hall import CLOUD, HOT_HOST, REPLACED_ID, STOPPED_HOST, Hall
from tests.support.browser import hurried
from tests.support.processes import eventually

TROUBLED = "4 of 75 GPUs need attention"
# Keeps each heading that the page shows, with the incidents under it.
RECORD_HEADINGS = """() => {
  window.shown = new Set();
  const text = (selector) => document.querySelector(selector)?.textContent;
  new MutationObserver(() => shown.add(`${text("h1")} | ${text(".incidents")}`))
    .observe(document.body, { subtree: true, childList: true, characterData: true });
}"""


@pytest.fixture(scope="module")
def hall(tmp_path_factory):
    with Hall(tmp_path_factory.mktemp("hall")).running() as running:
        yield running


def visit(page, hall, path=""):
    page.goto("about:blank")
    page.goto(f"{hall.url}/#/{path}")
    page.wait_for_selector("body.connected")


def shelf(page, host):
    return page.locator(".shelf").filter(has=page.get_by_title(host, exact=True))


def test_a_hot_host_tells_one_story_on_its_page_and_in_racks(page, hall):
    visit(page, hall, f"device?id={HOT_HOST}/gpu0")
    summary = page.locator(".summary")
    expect(summary).to_contain_text("run 14 K hotter than those of 24 other hosts")
    expect(summary).to_contain_text(re.compile(r"Its host\+14\sK.*Within its host−1\.5\sK"))
    visit(page, hall, "racks")
    expect(shelf(page, HOT_HOST)).to_contain_text(re.compile(r"Hotter than peers: \+14\sK"))
    page.get_by_role("button", name="Against peers").click()
    expect(shelf(page, HOT_HOST).locator(".gpu.split-6")).to_have_count(3)
    expect(shelf(page, "node-8").locator(".gpu.split-3, .gpu.split-2")).to_have_count(3)


def test_a_search_puts_the_named_host_first_and_finds_a_badge(page, hall):
    visit(page, hall, "?q=node-1")
    names = page.locator(".rank .name")
    expect(names).to_have_count(25)
    assert sorted(names.all_inner_texts()[:3]) == [f"node-1/gpu{n}" for n in range(3)]
    page.get_by_label("Search").fill("Hotter than peers")
    expect(names).to_have_count(4)
    assert set(names.all_inner_texts()) == {"node-12/gpu1", *(f"node-7/gpu{n}" for n in range(3))}
    visit(page, hall, "racks?q=node-20")
    expect(page.locator(".places h2")).to_have_text(["Rack r2"])
    expect(page.locator(".shelf:not([data-passed-over]) .shelf-name span")).to_have_text("node-20")


def test_names_sort_by_their_numbers(page, hall):
    visit(page, hall, "?order=name&q=gpu0")
    expect(page.locator(".rank .name")).to_have_count(25)
    assert page.locator(".rank .name").all_inner_texts()[3:] == [
        f"node-{n}/gpu0" for n in range(1, 23)
    ]


@pytest.mark.parametrize("width", [1280, 360])
def test_long_host_names_can_be_told_apart(page, hall, width):
    page.set_viewport_size({"width": width, "height": 800})
    for path, selector in (("racks", ".shelf-name span"), ("heatmap", ".lane-name"), ("", ".who")):
        visit(page, hall, f"{path}?q=us-west")
        names = page.locator(selector).filter(has_text="ip-10")
        expect(names).to_have_count(len(CLOUD) * (1 if path == "racks" else 3))
        assert len(set(names.all_inner_texts())) == names.count()
        assert not names.evaluate_all("all => all.some((e) => e.scrollWidth > e.clientWidth)"), path


def test_a_replaced_card_leaves_the_lists_but_keeps_its_page(page, hall):
    own_link = page.locator(f"a[href$='{REPLACED_ID}']")
    for path in ("", "heatmap", "racks"):
        visit(page, hall, f"{path}?q=node-2")
        expect(page.locator("main")).to_contain_text("node-2")
        assert own_link.count() == 0, path
    expect(shelf(page, "node-2").locator(".gpu")).to_have_count(3)
    visit(page, hall)
    page.get_by_role("button", name="Replaced").click()
    own_link.click()
    expect(page.locator(".summary")).to_contain_text("replaced or removed")


@pytest.mark.parametrize(
    "path",
    [
        f"?page={'9' * 30}&nodes={'9' * 30}&q={'x' * 300}&rack={'y' * 300}&show=z",
        "device",
        "device?id=node-1/gpu0&from=1e15&to=1.00000001e15",
        "device?id=node-1/gpu0&from=5&to=5.0000000001",
    ],
    ids=["lists", "no id", "far future", "an instant"],
)
def test_a_bad_address_gives_a_page_and_no_validation_text(page, hall, path):
    page.goto(f"{hall.url}/#/{path}")
    expect(page.locator("#pulse")).to_have_text(re.compile("Live|Not live"))
    assert page.locator("#notices").inner_text() == ""
    expect(page.locator("main h1, main h3").first).to_be_visible()


def test_the_page_opens_with_incidents_by_node_which_can_be_set_aside(page, hall):
    visit(page, hall)
    expect(page.locator("h1")).to_have_text(TROUBLED)
    expect(page.locator("main h2").first).to_have_text("Incidents")
    expect(page.locator(".node > h3")).to_have_text([HOT_HOST, "node-12"])
    host, gpu = (page.get_by_role("group", name=name) for name in (HOT_HOST, "node-12"))
    expect(host).to_contain_text("Hotter than peers on 3 GPUs")
    expect(gpu).to_contain_text("Hotter than peers on gpu1")
    for verb, state in (("Acknowledge", "Acknowledged"), ("Silence", "Silenced until")):
        host.get_by_role("button", name=verb).click()
        page.get_by_role("dialog").get_by_role("button", name=verb).click()
        expect(host).to_contain_text(state)
        expect(page.locator(".node > h3")).to_have_text(["node-12", HOT_HOST])
        host.get_by_role("button", name="Reopen").click()
        page.get_by_role("dialog").get_by_role("button", name="Reopen").click()
        expect(page.locator(".incidents header")).to_contain_text("2 open, in 2 places")


def test_a_restart_shows_the_same_findings_or_says_that_it_is_working(page, hall):
    page.tolerated = ["net::ERR_"]
    visit(hurried(page), hall)
    page.evaluate(RECORD_HEADINGS)
    hall.restart()
    eventually(lambda: hall.client.get("/api/v1/incidents").json()["assessed"])
    with page.expect_response(re.compile("ui/attention")):
        expect(page.locator("#pulse")).to_have_text("Live")
    expect(page.locator(".incident")).to_have_count(2)
    shown = page.evaluate("[...shown]")
    assert shown
    for text in shown:
        assert re.match(rf"{TROUBLED} \| Incidents(2 open|Working)", text)


def test_a_stopped_exporter_is_hatched_in_racks_and_named_in_the_banner(page, hall):
    visit(hurried(page), hall, "racks")
    cells = shelf(page, STOPPED_HOST).locator(".gpu.unknown")
    expect(shelf(page, STOPPED_HOST).locator(".gpu.heat-0")).to_have_count(3)
    hall.stopped.add(STOPPED_HOST)
    try:
        expect(page.locator("#notices")).to_contain_text(f"{STOPPED_HOST} is not reporting")
        for colouring in ("Debt", "Wear", "Against peers", "Now"):
            page.get_by_role("button", name=colouring).click()
            expect(page.get_by_role("button", name=colouring)).to_have_attribute(
                "aria-pressed", "true"
            )
            expect(cells).to_have_count(3)
        expect(shelf(page, STOPPED_HOST)).to_contain_text("Not reporting: last read")
        expect(page.locator(".gpu.unknown")).to_have_count(3)
    finally:
        hall.stopped.clear()
    expect(page.locator("#notices")).to_be_empty()


def test_a_gpu_at_98_degrees_leads_the_page_above_open_incidents(page, hall):
    visit(hurried(page), hall)
    hall.held_c["node-19", 2] = 98
    expect(page.locator("h1")).to_have_text("1 of 75 GPUs is critical now")
    expect(page.locator("main h2").first).to_have_text("node-19/gpu2")
    expect(page.locator(".lead .story")).to_contain_text("at 98 °C now")
    expect(page.locator(".lead .story")).to_be_in_viewport()
    expect(page.locator(".rank .name").first).to_have_text("node-19/gpu2")
