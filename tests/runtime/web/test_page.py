"""The page, in one real browser."""

import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.rig.servers import HOST, wait_until
from tests.runtime.fakes import fake_dehazer
from tests.runtime.web.names import MARKUP, TOKEN
from tests.runtime.web.stage import DESKTOP, shown_contrast, swipe
from unhaze.runtime.config.urls import Address
from unhaze.runtime.status.fog import STEP_SECONDS, FogRecord
from unhaze.runtime.status.stream import StreamStatus
from unhaze.runtime.web.server import PreviewServer


def test_the_page_at_phone_width(page, serve, statuses):
    url, requests, errors = serve(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(url)

    expect(page.locator("h2")).to_have_text([MARKUP, "yard"])
    expect(page.locator("#summary")).to_have_text("2 of 2 live")
    card = page.locator("section").first
    expect(card.locator(".fps")).to_have_text(re.compile(r"[1-9]\d*\.\d fps"))
    expect(card.locator(".latency")).to_have_text(re.compile(r"\d+ ms"))
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    # Dragging the divider to the right uncovers the hazy picture.
    box = card.locator("canvas").bounding_box()
    middle = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + box["width"] / 2, middle)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"], middle)
    hazy = wait_until(lambda: shown_contrast(card), "a picture")
    page.mouse.move(box["x"], middle)
    page.mouse.up()
    assert shown_contrast(card) > 1.3 * hazy

    card.locator(".strength").fill("0")
    wait_until(lambda: shown_contrast(card) < 1.1 * hazy, "the picture to follow the strength")
    assert [status.dehazer.strength for status in statuses] == [0, 1]
    assert all(request.startswith(url) for request in requests)
    assert not errors


def test_the_page_asks_for_the_token_and_says_when_the_server_is_gone(page, statuses):
    with PreviewServer(statuses, Address(HOST, 0), TOKEN) as server:
        page.goto(server.url)
        expect(page.locator("#summary")).to_have_text("This view needs its token")
        expect(page.locator("#refusal")).to_be_hidden()
        for token, summary in (("a-guess", "That token is wrong"), (TOKEN, "2 of 2 live")):
            expect(page.locator("section")).to_have_count(0)
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Open").click()
            expect(page.locator("#summary")).to_have_text(summary)
            expect(page.locator("#refusal")).to_be_visible(visible=token != TOKEN)

        linked = page.context.new_page()
        linked.goto(f"{server.url}#token={TOKEN}")
        expect(linked.locator("#summary")).to_have_text("2 of 2 live")
        assert TOKEN not in linked.url
    expect(linked.locator("#summary")).to_contain_text("Cannot reach")


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<body></body>")


def test_another_sites_page_can_neither_read_nor_control(stack, page, serve, statuses):
    url, site = serve(), stack.enter_context(ThreadingHTTPServer((HOST, 0), BlankPage))
    threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
    stack.callback(site.shutdown)
    attempts = """async url => {
        const picture = Object.assign(new Image(), { src: url + "cameras/0.jpg" });
        const control = { method: "PUT", body: '{"strength": 0.5}' };
        const tries = [fetch(url + "cameras"), picture.decode(), fetch(url + "cameras/0", control)];
        return (await Promise.allSettled(tries)).map((outcome) => outcome.status);
    }"""

    page.goto(f"http://{HOST}:{site.server_port}/")
    assert page.evaluate(attempts, url) == ["rejected"] * 3
    assert statuses[0].dehazer.strength == 1

    page.goto(url)
    assert page.evaluate(attempts, url) == ["fulfilled"] * 3, "the same script works from our own page"


def test_a_finger_that_scrolls_from_a_slider_moves_nothing(page, stage):
    gate, changes = stage("gate", "yard", "pier").registry[0], []
    page.on("request", lambda request: request.method == "PUT" and changes.append(request.post_data_json))
    swipe(page, page.locator(".strength").first, 0.9, -100, 3)
    wait_until(lambda: page.evaluate("1") and gate.controls.strength < 0.6, "a sideways drag to count")

    strength = page.locator(".strength").first.input_value()
    wait_until(lambda: page.evaluate("1") and changes[-1]["strength"] == int(strength) / 100, "its end")
    changes.clear()
    for selector, value in ((".strength", strength), (".split", "50")):
        slider = page.locator(selector).first
        page.evaluate("scrollTo(0, 0)")
        swipe(page, slider, 0.2, 6, -120)
        wait_until(lambda: page.evaluate("scrollY") > 50, "the page to scroll")
        assert slider.input_value() == value
    assert not changes


def test_a_silent_camera_or_a_stuck_picture_is_stale_and_shows_its_age(page, stage):
    page.set_viewport_size(DESKTOP)
    site = stage("gate", "yard", "pier")
    cards = page.locator("section")
    for card in cards.all():
        wait_until(lambda card=card: shown_contrast(card), "a picture")
    # Neither changes state, and the second's frames still flow.
    site.silent.add("gate")
    page.route("**/yard.jpg", lambda route: route.abort())
    site.registry[0].timeout = site.registry[1].timeout = 1

    expect(cards.locator(".state")).to_have_text(["stale", "stale", "live"])
    expect(page.locator("#summary")).to_have_text("1 of 3 live")
    for card in cards.all()[:2]:
        expect(card.locator(".age")).to_have_text(re.compile(r"Last picture [1-9]\d* s ago"))
        expect(card.locator(".fog")).to_have_text("No reading")

    site.silent.clear()
    page.unroute("**/yard.jpg")
    expect(page.locator("#summary")).to_have_text("3 of 3 live")


def test_a_picture_is_stale_at_the_timeout_not_at_twice_it(page, stage):
    page.clock.install()
    site = stage("gate")
    wait_until(lambda: shown_contrast(page.locator("section")), "a picture")
    page.route("**/*.jpg", lambda route: route.abort())
    page.wait_for_event("requestfailed")
    # The clock stands, so only these jumps age the picture.
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 10)
    assert page.locator(".state").text_content() == "live"
    page.clock.fast_forward(1000 * (site.registry[0].timeout - 9))
    assert page.locator(".state").text_content() != "live"
    assert re.fullmatch(r"Last picture [34]\d s ago", page.locator(".age").text_content())


def test_a_service_that_stops_is_said_in_view_and_its_figures_grey(page, stage):
    site = stage("gate", "yard", "pier")
    last = page.locator("section").last
    last.get_by_label("Output size").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 500
    expect(last.locator("dl")).to_have_css("opacity", "1")
    site.running.close()

    expect(page.locator("#summary")).to_contain_text("Cannot reach")
    expect(page.locator("#summary")).to_be_in_viewport(ratio=1)
    expect(last.locator("dl")).to_have_css("opacity", "0.45")
    expect(last.locator(".fog")).to_have_text("No reading")
    expect(last.get_by_label("Strength")).to_be_disabled()


def test_each_control_reaches_the_camera_and_goes_back_if_it_fails(page, stage):
    gate = stage("gate 50% #1?").registry[0]
    strength, enabled, size = (page.get_by_label(name) for name in ("Strength", "Enabled", "Output size"))
    manual, error = page.get_by_label("Manual"), page.locator(".error")
    changes = {
        "Strength": lambda: strength.fill("40"),
        "Defog": manual.click,
        "Output size": lambda: (size.fill("640x360"), size.press("Enter")),
        "Enabled": enabled.click,
    }

    def shown():
        return strength.input_value(), manual.is_checked(), size.input_value(), enabled.is_checked()

    page.route(
        "**/cameras/*", lambda route: route.abort() if route.request.method == "PUT" else route.fallback()
    )
    for name, change in changes.items():
        change()
        expect(error).to_contain_text(f"{name} may not have changed: unhaze did not answer")
        assert shown() == ("100", False, "", True)
    expect(page.locator(".percent")).to_have_text("100%")

    page.unroute("**/cameras/*")
    size.fill("641x360")
    size.press("Enter")
    expect(error).to_contain_text("even")
    for change in changes.values():
        change()
    wait_until(lambda: page.evaluate("1") and not gate.controls.enabled, "the last change")
    assert (gate.controls.strength, gate.controls.defog, gate.controls.size) == (0.4, "manual", (640, 360))
    expect(error).to_be_hidden()
    assert shown() == ("40", True, "640x360", False)


@pytest.mark.parametrize(
    ("token", "link"),
    [('100%-"sure"', '100%-"sure"'), ("a%41-token", "a%41-token"), ("a#b&c-token", "a%23b%26c-token")],
)
def test_a_link_with_a_token_works_in_an_open_tab(page, stage, token, link):
    site, summary = stage("gate", token=token), page.locator("#summary")
    expect(summary).to_have_text("This view needs its token")
    page.evaluate("window.sameTab = true")
    for text, expected in (
        ("%", "That token is wrong"),
        (link, "1 of 1 live"),
        ("北门", "That token is wrong"),
    ):
        page.goto(f"{site.url}#token={text}")
        expect(summary).to_have_text(expected)
    assert page.evaluate("window.sameTab")
    assert page.url == site.url


def test_fog_states_and_their_history_and_no_reading_without_frames(page, stage):
    site = stage("gate")
    fog = site.registry[0].fog = FogRecord()
    for back, look in ((36, ("dark", None)), (2, ("clear", 0.0)), (1, ("fog", 0.35)), (0, ("dense", 0.61))):
        fog.add(*look, time.monotonic() // STEP_SECONDS * STEP_SECONDS - back * STEP_SECONDS)
    never = StreamStatus("never", "demo", fake_dehazer(), timeout=30)
    never.fog = FogRecord()
    site.silent.add("never")
    site.registry.replace([site.registry[0], never])

    expect(page.locator(".fog")).to_have_text(["Dense fog", "No reading"])
    expect(page.locator(".haze")).to_have_text(["61%", "No reading"])
    expect(page.locator("#summary")).to_have_text("1 of 2 live, 1 in fog")
    expect(page.locator(".totals")).to_have_text(["Fog for up to 10 min", "No readings"])
    bars = page.locator("rect").evaluate_all(
        "bars => bars.map(bar => [bar.x.baseVal.value, bar.dataset.fog])"
    )
    assert bars == [[251, "dark"], [285, "clear"], [286, "fog"], [287, "dense"]]


def test_three_cameras_fit_a_laptops_window_and_one_fills_it(page, stage):
    site = stage("gate", "yard", "pier")
    for width, height in ((1280, 600), (1366, 650), (1440, 780)):
        page.set_viewport_size({"width": width, "height": height})
        for card in page.locator("section").all():
            expect(card).to_be_in_viewport(ratio=0.999)

    site.show("gate")
    expect(page.locator("section")).to_have_count(1)
    expect(page.locator("section")).to_be_in_viewport(ratio=0.999)
    assert page.locator("canvas").bounding_box()["width"] > 1000


def test_cameras_come_and_go_without_disturbing_the_others(page, stage):
    site = stage("gate", "yard")
    size = page.locator("section").last.get_by_label("Output size")
    size.press_sequentially("12")
    site.show("pier", "yard", "dock")
    expect(page.locator("h2")).to_have_text(["pier", "yard", "dock"])
    expect(page.locator(":focus")).to_have_value("12")

    page.get_by_role("button", name="Full size").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("pier")
    site.show("dock", "yard")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator("h2")).to_have_text(["dock", "yard"])


def test_regions_are_drawn_and_deleted_in_the_full_size_view(page, stage):
    page.set_viewport_size(DESKTOP)
    gate = stage("gate", "yard").registry[0]
    small = page.locator("canvas").first.bounding_box()

    def press(keys):
        for key in keys.split():
            page.keyboard.press(key)

    page.get_by_role("button", name="Full size").first.focus()
    with page.expect_request("**/gate.jpg?full"):
        press("Enter")
    view = page.get_by_role("dialog")
    box = view.locator("canvas").bounding_box()
    assert box["width"] > 1.4 * small["width"]

    view.get_by_role("button", name="Draw a region").click()
    for x, y in ((0.005, 0.005), (0.5, 0.005), (0.25, 0.5)):
        page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])
    view.get_by_role("button", name="Save region").click()
    expect(view.get_by_role("button", name="Draw a region")).to_be_focused()
    np.testing.assert_allclose(gate.controls.regions, [[(0, 0), (0.5, 0), (0.25, 0.5)]], atol=0.003)

    press("Enter Space Escape")
    expect(view.locator("polygon")).to_have_count(1)
    press("Enter Space ArrowRight Space Backspace ArrowRight Space Enter Shift+ArrowDown Space Enter")
    expect(view.get_by_role("button", name="Delete region")).to_have_count(2)
    press("Tab Enter")
    expect(view.get_by_role("button", name="Delete region")).to_have_count(1)
    wait_until(lambda: page.evaluate("1") and len(gate.controls.regions) == 1, "the deletion")
    assert gate.controls.regions == (((0.5, 0.5), (0.6, 0.5), (0.6, 0.505)),)

    press("Escape")
    expect(page.locator("main h2")).to_have_text(["gate", "yard"])
    expect(page.get_by_role("button", name="Full size").first).to_be_focused()


def test_every_control_has_a_name_and_is_reached_by_tab(page, stage):
    stage("gate")
    reached = []
    for _ in range(6):
        page.keyboard.press("Tab")
        reached.append(re.match(r'- (\w+ ".*?")', page.locator(":focus").aria_snapshot())[1])
    assert reached == [
        'slider "Before and after"',
        'button "Full size & regions"',
        'radio "Auto"',
        'slider "Strength"',
        'switch "Enabled"',
        'combobox "Output size"',
    ]
    page.get_by_role("button", name="Full size").click()
    page.get_by_role("button", name="Draw a region").click()
    tree = page.get_by_role("dialog").aria_snapshot()
    assert not re.search(r'- (button|slider|radio|switch|combobox|application|img)\b(?! ")', tree)
