"""Real Chromium, watched for console errors and for requests that leave the page's server."""

import contextlib
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from tests.support.components import require_program

PATIENCE_MS = 90_000


@contextlib.contextmanager
def chromium():
    program = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def hurried(page):
    """The dashboard in it asks for news five times a second."""
    page.add_init_script("setInterval(() => document.dispatchEvent(new Event('refresh')), 200)")
    return page


@contextlib.contextmanager
def watched_page(browser, **options):
    """A test that provokes a refusal lists the console's words for it in `page.tolerated`."""
    with browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, errors, requests = context.new_page(), [], []
        page.tolerated = []
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(urlsplit(request.url)))
        yield page
    assert [error for error in errors if not any(w in error for w in page.tolerated)] == []
    outside = [
        r for r in requests if r.scheme not in ("file", "data") and r.hostname != "127.0.0.1"
    ]
    assert outside == []
