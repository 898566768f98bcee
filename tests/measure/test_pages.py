import pytest

from tests.measure.burns import burn
from tests.measure.test_tune import TABLE
from tests.support.browser import chromium, watched_page
from tests.support.paper import assert_prints_alike_from_light_and_dark

HOST = "<img src=x onerror=alert(1)>"
A4_WIDTH_PX = 718


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.mark.parametrize("command", ["tune", "accept", "compare", "headroom"])
def test_a_page_has_the_answer_and_plots_and_fits_the_paper(
    browser, cli, save_log, tmp_path, command
):
    log = save_log("log.csv", burn(), burn(), burn(), burn(resistance=0.09))
    (tmp_path / "table").write_text(TABLE)
    words = {
        "tune": ["--table", tmp_path / "table"],
        "accept": [log, "--host", HOST],
        "compare": [log, save_log("after.csv", *[burn()] * 4), "--host", HOST],
        "headroom": [log, "--inlet", 8, "--host", HOST],
    }[command]
    _, text = cli(command, *words, "--html", tmp_path / "page.html")
    with watched_page(browser, viewport={"width": A4_WIDTH_PX, "height": 1000}) as page:
        assert_prints_alike_from_light_and_dark(page, (tmp_path / "page.html").as_uri(), tmp_path)
        page.emulate_media(media="print")
        assert page.inner_text("h1") == text.splitlines()[0]
        assert page.locator("figure svg").count() >= 2
        assert page.locator("script, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= A4_WIDTH_PX
        assert command == "tune" or HOST in page.inner_text("table")


def test_a_page_never_replaces_a_log(cli, save_log):
    log = save_log("log.csv", burn())
    assert "is not a page" in cli("accept", log, "--html", log)[1]
