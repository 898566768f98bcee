"""A simulated month, through real Prometheus and the ledger. benchmarks/review.py has 512 GPUs."""

import shutil
import time

import pytest
from playwright.sync_api import expect

from tests.incidents.commands import printed
from tests.incidents.month import DAY_S, DAYS, Month, errors_of
from tests.support.browser import PATIENCE_MS, chromium, watched_page
from tests.support.metrics_servers import prometheus
from tests.support.processes import eventually
from tests.support.server import serving_ledger
from thermoledger.cli.main import main

expect.set_options(timeout=PATIENCE_MS)
START_S = int(time.time() // DAY_S - DAYS) * DAY_S
END_S = START_S + DAYS * DAY_S
LAST_WEEK = "--since", END_S - 7 * DAY_S, "--until", END_S


@pytest.fixture(scope="module")
def month():
    return Month(START_S, racks=4, hosts_per_rack=2, gpus_per_host=2, seed=11)


@pytest.fixture(scope="module")
def source(month, tmp_path_factory):
    with prometheus(tmp_path_factory.mktemp("prometheus"), month.samples()) as url:
        yield f"prometheus:{url}"


@pytest.fixture(scope="module")
def imported(source, tmp_path_factory):
    state_dir = tmp_path_factory.mktemp("ledger")
    printed("import", source, "--since", START_S, "--state-dir", state_dir)
    return state_dir


@pytest.fixture
def state(imported, tmp_path):
    return "--state-dir", shutil.copytree(imported, tmp_path / "state")


@pytest.fixture
def page():
    with chromium() as browser, watched_page(browser) as opened:
        yield opened


def check(month, found):
    errors = errors_of(month, found, START_S)
    assert errors["incidents"] == sorted(month.incidents())
    assert abs(errors["lost_error"]) < 0.03 and abs(errors["waited_error"]) < 0.1
    assert errors["jobs_hit"] > 10
    assert errors["jobs_missed"] == errors["jobs_wrongly_named"] == errors["wrong_slowest"] == 0
    hosts = [node["host"] for node in found["review"]["nodes"]]
    assert set(hosts[:3]) == {month.devices[r].host for r in (month.paste, month.fan, month.lost)}


def test_from_prometheus_it_gives_four_incidents_and_the_right_jobs_and_hours(month, source):
    found = printed("report", source, "--since", START_S, "--until", END_S, "--price", 2, "--json")
    check(month, found)
    review = found["review"]
    assert review["lost_money"] == pytest.approx(2 * review["lost_gpu_hours"], abs=0.01)
    assert review["before"] is review["lost_gpu_hours_change"] is None


def test_the_ledger_gives_the_same_after_readings_have_expired(month, state):
    check(month, printed("report", "--since", START_S, "--until", END_S, "--json", *state))


def test_a_week_is_set_beside_the_one_before_in_text_and_on_a_page(month, state, tmp_path, page):
    def true_h(weeks_ago):
        return month.lost_h[:, (END_S - 1 - month.time_s) // (7 * DAY_S) == weeks_ago].sum()

    review = printed("report", *LAST_WEEK, "--json", *state)["review"]
    assert review["lost_gpu_hours_change"] == pytest.approx(true_h(0) - true_h(1), rel=0.03)
    text = printed("report", *LAST_WEEK, "--html", tmp_path / "week.html", *state)
    page.goto((tmp_path / "week.html").as_uri())
    job = review["jobs"][0]
    for words in (
        "The loss is up by",
        job["name"],
        job["slowest"],
        f"loop {month.loop}: zone drift",
    ):
        assert words in " ".join(text.split())
        expect(page.locator("main")).to_contain_text(words)


def test_a_decision_holds_in_commands_alerts_and_the_page(month, state, page):
    loop = f"loop {month.loop}"

    def states(server):
        listed = server.get("/api/v1/incidents").json()["incidents"]
        return {each["place"]: each["state"] for each in listed}

    silenced = printed("incidents", "silence", loop, "--until", "7d", "--json", *state)
    assert silenced["silenced_until_s"] == pytest.approx(time.time() + 7 * DAY_S, abs=600)
    assert main(["incidents", "ack", "nothing", *map(str, state)]) == 1
    with serving_ledger(state[1]) as server:
        eventually(lambda: states(server).get(loop) == "silenced")
        (sample,) = [line for line in server.get("/metrics").text.splitlines() if loop in line]
        assert 'state="silenced"' in sample
        route = f"/api/v1/incidents/{silenced['id']}"
        assert server.post(f"{route}/silence", json={"until_s": 5}).status_code == 422
        assert server.post("/api/v1/incidents/nothing/ack").status_code == 404
        assert server.post(f"{route}/reopen").json()["state"] == "open"
        page.goto(str(server.base_url))
        entry = page.get_by_role("group", name=loop).locator(".incident", has_text="Zone drift")
        entry.get_by_role("button", name="Acknowledge").click()
        page.get_by_label("Note").fill("ticket 7")
        page.keyboard.press("Enter")
        expect(entry).to_contain_text("Acknowledged · “ticket 7”")
        page.goto("about:blank")
    assert "Note: ticket 7" in " ".join(printed("incidents", *state).split())


def test_a_swap_retires_the_card_that_went_out(month, state):
    def record(row):
        words = "--record", "rma", "--device", month.label(row), "--at", at_s, "--json"
        return printed("maintenance", *words, *state)["device_ids"]

    at_s = month.time_s[month.swap_step] + 3600
    assert record(month.swapped) == [month.devices[month.swapped].id]
    at_s = END_S - DAY_S
    assert record(month.lost) == [month.devices[month.lost].id]
    found = printed("report", "--since", START_S, "--until", END_S, "--json", *state)
    assert "missing" not in {each["kind"] for each in found["incidents"]}
    retired = {each["id"] for each in found["devices"] if each["retired"]}
    assert retired == {month.devices[row].id for row in (month.swapped, month.lost)}
