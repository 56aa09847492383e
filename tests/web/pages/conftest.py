import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import program

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program("chromium")) as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A fresh tab. `page.complaints` holds its console's errors, which include breaches of the CSP."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(120_000)
        tab = context.new_page()
        tab.complaints = []
        tab.on("console", lambda message: message.type == "error" and tab.complaints.append(message.text))
        tab.on("pageerror", lambda error: tab.complaints.append(str(error)))
        yield tab
