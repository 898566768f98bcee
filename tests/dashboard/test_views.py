"""Every view and action, on the real server, with names that hold markup and quotes."""

import itertools
import re
import time
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually
from tests.support.series import series_of
from tests.support.server import serving_ledger
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.ledger.records.maintenance import Request, record_job
from thermoledger.model.devices import gpu_device, host_device
from thermoledger.sim.ageing import DAY_S, AgeingFleet, Fault

HOST = "<img src=x onerror=alert(1)>'"
RACK = "<b>r&1"
MARKUP = '"><script>alert(2)</script>'
PLACE = {"rack": RACK, "height": "30", "loop": "L1", "loop_order": "2"}
LIVE = [
    gpu_device(uuid=gpu_uuid(HOST, i), host=HOST, index=i, name="H100", labels=tuple(PLACE.items()))
    for i in range(6)
]
WORST = LIVE[2]
WORST_NAME = f"{HOST}/gpu2"
WORST_PATH = f"device?id={quote(WORST.id)}"
VIEWS = ["", "racks", "racks?along=loop", "heatmap", "actions", "maintenance", WORST_PATH]


def history(now_s):
    """Twelve days of a GPU whose paste dries, and an hour of 28 cool ones."""
    paste = Fault("paste", [WORST.id], 8, size=0.6)
    start_s = now_s - 12 * DAY_S
    yield from AgeingFleet([WORST], 12, start_s=start_s, faults=[paste], reports_links=True).days()
    below = [
        gpu_device(host=f"low{n}", index=i, name=MARKUP, labels=(("rack", rack), ("height", "10")))
        for n, rack in enumerate((RACK, "r2", "r2"))
        for i in range(8)
    ]
    time_s = now_s - 3600 + np.arange(0, 3000, 60)
    for device in [*below, *(d for d in LIVE if d is not WORST)]:
        yield series_of(time_s, 60, device, die=np.full(len(time_s), 50 + device.index))
    yield series_of(time_s, 60, host_device(HOST), inlet=np.full(len(time_s), 22))


def events(now_s):
    def event(ago_s, kind, code, reason, **rest):
        return {"time_s": now_s - ago_s, "kind": kind, "code": code, "reason": reason, **rest}

    ids = {"device_ids": [WORST.id]}
    shared = {"duration_s": 1500, "numbers": {"share": 0.2}, "subject": "http://a"}
    return [
        event(2000, "guard", "warning", f"die is hot {MARKUP}", host=HOST, **ids),
        event(1990, "guard", "clock_cap_set", "Capped at 1400 MHz.", host=HOST, **ids),
        event(1700, "guard", "recovery", "It has cooled.", host=HOST, **ids),
        event(1000, "heat_wait", "cooled", "prefill waited", host="low0", duration_s=42),
        event(1600, "traffic", "share", "a fifth", **ids, **shared),
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    state_dir, now_s = tmp_path_factory.mktemp("ledger"), time.time()
    with open_ledger(state_dir) as ledger:
        import_series(ledger, history(now_s), now_s)
        record_job(ledger, Request("dust", HOST, time_s=now_s - 11 * DAY_S, note=MARKUP), now_s)
    # The test's own cooldowns must be the only ones.
    (config := state_dir / "settings.toml").write_text("[cooldown]\nautomatic = false\n")
    die_c, scrapes = [61] * len(LIVE), itertools.count()

    def exporter(_):
        fields = [{"GPU_TEMP": c, "POWER_USAGE": 300 + next(scrapes) % 7} for c in die_c]
        return dcgm_text(fields, HOST, model="H100", **PLACE)

    with (
        serving(exporter) as url,
        serving_ledger(
            state_dir, "--source", f"scrape:{url}", "--interval", 1, "--config", config
        ) as client,
    ):
        client.post("/api/v1/events", json=events(now_s)).raise_for_status()
        eventually(
            lambda: client.get("/api/v1/device", params={"id": WORST.id}).json().get("findings")
        )
        client.die_c = die_c
        yield client


def visit(page, server, path=""):
    page.goto(f"{server.base_url}/#/{path}")
    page.wait_for_selector("body.connected")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_the_first_screen_says_which_gpu_why_and_what_was_done(page, server):
    visit(page, server)
    expect(page.locator("h1")).to_have_text("1 of 30 GPUs needs attention")
    lead = page.get_by_label("Worst GPU")
    expect(lead.locator("h2")).to_have_text(WORST_NAME)
    figures = server.get("/api/v1/device", params={"id": WORST.id}).json()
    expect(lead).to_contain_text(re.compile(r"Now61\s°C"))
    expect(lead).to_contain_text(re.compile(rf"{figures['debt_minutes']:,.0f}\smin"))
    expect(lead).to_contain_text("paste")
    expect(lead).to_contain_text("Guard warning")
    expect(lead.locator(".story")).to_be_in_viewport(ratio=1)
    expect(lead.locator("canvas")).to_be_visible()

    server.die_c[2] = 66
    expect(lead).to_contain_text(re.compile(r"Now66\s°C"))
    server.die_c[2] = 61


def test_the_list_can_be_searched_filtered_and_paged(page, server):
    visit(page, server)
    names = page.locator(".rank .name")
    expect(names).to_have_count(25)
    button(page, "Next").click()
    expect(names).to_have_count(5)
    page.get_by_label("Rack", exact=True).select_option("r2")
    expect(names).to_have_count(16)
    page.get_by_label("Order").select_option("name")
    page.get_by_label("Search").fill("low2 gpu7")
    expect(names).to_have_text(["low2/gpu7"])
    page.reload()
    expect(names).to_have_text(["low2/gpu7"])
    expect(page.locator(".rank .now").last).to_contain_text("last read")
    page.get_by_label("Search").fill(MARKUP + "nothing")
    expect(page.get_by_text("No device matches")).to_be_visible()
    visit(page, server, "?show=attention")
    expect(names).to_have_text([WORST_NAME])


def test_racks_run_from_the_top_down_and_loops_with_the_flow(page, server):
    visit(page, server, "racks")
    rack = page.locator(".places .card").filter(has_text=RACK)
    expect(rack.locator(".shelf-name span")).to_have_text([HOST, "low0"])
    worst = rack.locator(".gpu").nth(2)
    expect(worst).to_have_class(re.compile("heat-[3-6]"))
    expect(rack.locator(".gpu").nth(3)).to_have_class(re.compile("heat-0"))
    button(page, "Now").click()
    expect(rack.locator(".gpu").last).to_have_class(re.compile("unknown"))
    for colouring, key in (("Wear", "Wear as hours"), ("Against peers", "Kelvin above peers")):
        button(page, colouring).click()
        expect(page.locator(".key")).to_contain_text(key)
    button(page, "Loops").click()
    expect(page.locator(".places h2")).to_have_text(["Loop L1"])
    page.locator(".gpu").nth(2).click()
    expect(page.locator("h1")).to_have_text(WORST_NAME)


def test_the_heatmap_shows_each_peak(page, server):
    visit(page, server, "heatmap")
    lane = page.locator(".lane").filter(has_text="low1/gpu5")
    expect(lane.locator(".lane-total")).to_have_text(re.compile(r"55\s°C"))
    button(page, "30 d").click()
    figures = server.get("/api/v1/device", params={"id": WORST.id}).json()
    peak_c = figures["lifetime"]["sensors"]["die"]["peak_c"]
    expect(page.locator(".lane-total").first).to_have_text(re.compile(rf"{peak_c:.0f}\s°C"))


def test_a_device_shows_its_history_and_zooms_by_pointer_and_keyboard(page, server):
    visit(page, server, WORST_PATH)
    for title in ("Exposure per day", "Thermal resistance", "Cycles", "Link errors"):
        card = page.locator(".card").filter(has=page.get_by_role("heading", name=title))
        expect(card.locator("canvas")).to_be_visible()
    expect(page.get_by_text("Dashed lines mark maintenance.")).to_be_visible()
    expect(page.locator(".badge.estimated").first).to_be_visible()

    plot, legend = page.locator(".bands .plot").first, page.locator(".legend")
    button(page, "90 d").click()
    expect(legend).to_contain_text(re.compile(r"in each \d+\sh"))
    button(page, "24 h").click()
    expect(legend).to_contain_text(re.compile(r"in each \d+\smin"))
    box = plot.bounding_box()
    page.mouse.move(box["x"] + 500, box["y"] + 80)
    page.mouse.down()
    page.mouse.move(box["x"] + 540, box["y"] + 80, steps=3)
    page.mouse.up()
    page.mouse.move(0, 0)
    expect(legend).to_contain_text(re.compile(r"in each \d+\ss"))
    zoomed = page.url
    button(page, "Zoom out").press("Enter")
    expect(page).not_to_have_url(zoomed)
    plot.press("ArrowLeft")
    expect(legend).to_contain_text(re.compile(r"Die[\d–]+\s°C"))

    page.get_by_role("link", name="Host sensors").click()
    expect(page.get_by_role("region", name="Sensors")).to_contain_text("Inlet")


def test_the_timeline_gives_each_action_its_reason_and_cost(page, server):
    visit(page, server, "actions")
    guard = page.locator(".action").filter(has_text="Guard warning")
    expect(guard).to_contain_text(f"Die is hot {MARKUP}")
    expect(guard).to_contain_text("4.8 min under a limit")
    expect(page.locator(".action").filter(has_text="Heat wait")).to_contain_text("42 s of waiting")
    expect(page.get_by_label("20% of traffic")).to_be_visible()
    page.locator(".bar.guard").click()
    expect(guard).to_be_focused()
    page.get_by_label("Kind").select_option("heat_wait")
    expect(page.locator(".action")).to_have_count(1)


def test_a_cooldown_can_be_started_refused_and_ended(page, server):
    def cooling():
        found = server.get("/api/v1/cooldowns").json()["cooldowns"]
        return [(each["id"], each["share"]) for each in found if each["state"] == "cooling"]

    page.tolerated = ["409"]
    visit(page, server, f"device?id={LIVE[0].id}")
    button(page, "Cool down…").click()
    page.get_by_role("combobox", name="Load").select_option("0.25")
    page.get_by_label("Note").fill(MARKUP)
    button(page, "Start cooldown").click()
    expect(page.locator(".cooling")).to_contain_text("Cooling down at 25% load")
    assert cooling() == [(LIVE[0].id, 0.25)]

    page.get_by_role("link", name="Actions").click()
    expect(page.locator(".action").first).to_contain_text(MARKUP)
    button(page, "Cool down…").click()
    page.get_by_role("combobox", name="GPU").select_option(LIVE[1].id)
    page.get_by_role("combobox", name="Load").select_option("0")
    button(page, "Start cooldown").click()
    expect(page.get_by_role("alert")).to_contain_text("capacity")
    expect(page.get_by_label("Start it all the same")).to_be_visible()
    page.keyboard.press("Escape")

    button(page, "End cooldown…").click()
    button(page, "End cooldown").click()
    expect(page.locator(".action").first).to_contain_text("An operator ended the cooldown")
    assert cooling() == []


def test_maintenance_can_be_recorded(page, server):
    visit(page, server, "maintenance")
    due = page.get_by_role("region", name="Jobs that are due").get_by_role("row")
    due.filter(has_text="low1").filter(has_text="Dust").get_by_role("button").click()
    page.get_by_label("Note").fill("new filter")
    button(page, "Record").click()
    done = page.get_by_role("region", name="Jobs that were done")
    expect(done).to_contain_text("low1, all 8 GPUs")
    expect(done).to_contain_text(MARKUP)
    latest = server.get("/api/v1/maintenance").json()["done"][0]
    assert (latest["host"], latest["job"], latest["note"]) == ("low1", "dust", "new filter")


def test_every_view_fits_a_phone_and_keeps_markup_as_text(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    for path in VIEWS:
        page.goto("about:blank")
        visit(page, server, path)
        expect(page.locator("main")).to_contain_text(HOST)
        assert page.locator("main img, main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_the_theme_is_chosen_by_keyboard_and_remembered(page, server):
    visit(page, server, "racks")
    page.get_by_label("Use the dark theme").press("Enter")
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(19, 20, 22)")


@pytest.mark.parametrize("path", ["device?id=nobody", "nowhere", f"{WORST_PATH}&from=9&to=x"])
def test_a_mistyped_address_still_gives_a_page(page, server, path):
    visit(page, server, path)
    expect(page.locator("main h1, main h3").first).to_be_visible()


@pytest.mark.parametrize(
    "period", ["start_s=5&end_s=5", "start_s=nan&end_s=9", "start_s=0&end_s=1e11"]
)
def test_a_senseless_period_is_refused(server, period):
    assert server.get(f"/api/ui/chart?id={WORST.id}&{period}").status_code == 422


@pytest.mark.parametrize(
    "headers", [{"Host": "rebound.example"}, {"Origin": "http://other.example"}]
)
def test_another_site_cannot_make_changes(server, headers):
    answer = server.post("/api/v1/cooldowns", json={"device": LIVE[3].id}, headers=headers)
    assert answer.status_code == 403
