import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.rig.servers import HOST
from tests.runtime.fakes import FakeBackend, stretch
from tests.runtime.live.checks import need, wait_for_frames
from tests.runtime.web.names import MARKUP
from tests.runtime.web.stage import Stage
from unhaze.runtime.config.urls import Address
from unhaze.runtime.web.server import PreviewServer

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"))


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 360, "height": 900}, has_touch=True) as context:
        context.set_default_timeout(60_000)
        yield context.new_page()


@pytest.fixture
def stage(stack, page):
    """Opens the page on cameras of these names. A script's error fails the test."""
    errors = []
    page.on("pageerror", errors.append)

    def stage(*names, token=None):
        stage = Stage(stack, token)
        stage.show(*names)
        page.goto(stage.url)
        if not token:
            expect(page.locator("#summary")).to_have_text(f"{len(names)} of {len(names)} live")
        return stage

    yield stage
    assert not errors


@pytest.fixture
def statuses(watch, clip):
    statuses = watch(
        FakeBackend(stretch), {"source": str(clip()), "name": MARKUP}, {"source": str(clip()), "name": "yard"}
    )
    for status in statuses:
        wait_for_frames(status)
    return statuses


@pytest.fixture
def serve(stack, statuses):
    return lambda token=None: stack.enter_context(PreviewServer(statuses, Address(HOST, 0), token)).url
