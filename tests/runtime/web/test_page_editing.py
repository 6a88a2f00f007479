"""The page in an operator's hands: hurried, on a phone, by keyboard, and with a service in trouble."""

import re
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.rig.servers import wait_until
from tests.runtime.fakes import scene
from tests.runtime.web.stage import DESKTOP, shown_contrast, swipe
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.status.fog import STEP_SECONDS, Evidence, FogRecord, Grounds, Visibility

REGIONS = tuple(((x, 0.2), (x + 0.125, 0.2), (x, 0.5)) for x in (0.125, 0.375, 0.625))


@pytest.fixture(autouse=True)
def quick_polls(page):
    page.add_init_script("const wait = setTimeout; setTimeout = (f, ms) => wait(f, ms === 1000 ? 100 : ms)")


def until(page, condition):
    """The browser's events are passed on only while it is being asked something."""
    wait_until(lambda: page.evaluate("1") and condition(), "the service to have it")


def button(page, name):
    return page.get_by_role("button", name=name)


def enlarged(page, stage, **controls):
    site = stage("gate")
    site.registry.adjust(site.registry[0], controls)
    button(page, "Full size").click()
    return site, site.registry[0]


def place(page, x, y):
    box = page.locator("canvas").bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def test_a_double_click_deletes_one_region_and_it_can_be_brought_back(page, stage):
    _, gate = enlarged(page, stage, regions=REGIONS)
    expect(page.locator(".numbers .mark")).to_have_text(["1", "2", "3"])
    button(page, "Delete region 1").dblclick(delay=30)
    until(page, lambda: gate.controls.regions == REGIONS[1:])
    expect(page.locator(".numbers .mark")).to_have_text(["2", "3"])
    expect(button(page, "Restore region 1")).to_be_focused()
    page.keyboard.press("Enter")
    until(page, lambda: gate.controls.regions == REGIONS)


def test_two_quick_deletions_both_count_and_a_slow_service_is_waited_for(page, stage):
    site, gate = enlarged(page, stage, regions=REGIONS)
    # The 10 s after which the page gives up on other requests pass in a tenth of one.
    page.evaluate(
        "() => { const t = AbortSignal.timeout; AbortSignal.timeout = ms => t(ms == 1e4 ? 100 : ms) }"
    )
    with site.registry.changing:
        for number in (1, 2):
            button(page, f"Delete region {number}").click()
        expect(page.locator(".notice")).to_contain_text("Regions: waiting")
        assert gate.controls.regions == REGIONS
    expect(page.locator(".notice")).to_be_hidden()
    expect(page.locator(".error")).to_be_hidden()
    assert gate.controls.regions == REGIONS[2:]
    expect(page.locator("polygon")).to_have_count(1)


def test_a_change_whose_answer_is_lost_is_shown_once_it_is_known(page, stage):
    site = stage("gate")
    page.route("**/cameras/gate", lambda route: route.abort())
    page.get_by_label("Manual").click()
    expect(page.locator(".error")).to_contain_text("may not have changed")
    site.registry.adjust(site.registry[0], {"defog": "manual"})
    expect(page.locator(".error")).to_be_hidden()
    expect(page.get_by_label("Manual")).to_be_checked()
    expect(page.locator(".modes")).to_have_text(re.compile("Auto .* fog.* Manual .* clear air"))


def test_escape_drops_half_a_size(page, stage):
    _, gate = enlarged(page, stage)
    size = page.get_by_label("Output size")
    size.press_sequentially("640x36")
    size.press("Escape")
    expect(size).to_have_value("")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.get_by_label("Manual").click()
    until(page, lambda: gate.controls.defog == "manual")
    assert gate.controls.size is None


def test_a_change_that_cannot_be_stored_is_said_not_to_last(page, start, clip, tmp_path):
    service = start(clip(), "--loop", "--state", tmp_path / "folder" / "state.json")
    page.goto(service.url)
    expect(page.locator(".state")).to_have_text("live")
    (tmp_path / "folder").rename(tmp_path / "moved")
    (tmp_path / "folder").write_text("in the way")
    page.get_by_label("Manual").click()
    expect(page.locator(".notice")).to_contain_text("will not last")
    (tmp_path / "folder").unlink()
    page.get_by_label("Off").click()
    expect(page.locator(".notice")).to_be_hidden()


def test_a_picture_that_scrolls_into_view_is_marked_until_it_is_fresh(page, stage):
    page.set_viewport_size({"width": 360, "height": 500})
    stage("gate", "yard", "pier")
    first, held = page.locator("section").first, []
    wait_until(lambda: shown_contrast(first), "a picture")
    page.evaluate("scrollTo(0, 9999)")
    expect(first.locator("canvas")).to_have_css("opacity", "0.3")
    page.route("**/gate.jpg", lambda route: held.append(route))
    page.evaluate("scrollTo(0, 0)")
    until(page, lambda: held)
    expect(first.get_by_text("Updating")).to_be_visible()
    held[0].continue_()
    expect(first.get_by_text("Updating")).to_be_hidden()
    expect(first.locator("canvas")).to_have_css("opacity", "1")


def test_a_slow_cameras_rate_is_not_rounded_away(page, stage, monkeypatch):
    monkeypatch.setattr(stage("gate").registry[0].meter, "recent", lambda: (1 / 60, 0.01))
    expect(page.locator(".fps")).to_have_text("0.017 fps")


def test_a_tap_moves_a_slider_and_reads_the_chart(page, stage):
    gate = stage("gate").registry[0]
    gate.fog = record = FogRecord()
    for back, look in ((144, ("fog", 0.42)), (0, ("haze", 0.2))):
        record.add(*look, time.monotonic() - back * STEP_SECONDS)

    def tap(selector, share):
        box = page.locator(selector).bounding_box()
        page.touchscreen.tap(box["x"] + share * box["width"], box["y"] + box["height"] / 2)

    tap(".strength", 0.25)
    until(page, lambda: gate.controls.strength == pytest.approx(0.25, abs=0.04))
    tap("canvas", 0.2)
    expect(page.locator(".split")).to_have_value("20")
    expect(page.locator("rect")).to_have_count(2)
    tap(".history svg", 0.51)
    noon = time.localtime(record.history()[0].time)
    expect(page.locator(".moment")).to_have_text(re.compile(rf"\d+:{noon.tm_min:02}.*: Fog, 42%"))


@pytest.mark.parametrize(("width", "height"), [(360, 640), (740, 360)])
def test_on_a_phone_a_dragged_box_makes_a_region_with_all_in_reach(page, stage, width, height):
    page.set_viewport_size({"width": width, "height": height})
    site, gate = enlarged(page, stage)
    site.frame = Frame((scene(540, 960),))
    expect(page.locator("canvas")).to_have_attribute("height", "960")
    expect(button(page, "Draw a region")).to_be_in_viewport(ratio=1)
    button(page, "Draw a region").tap()
    for part in (page.locator("canvas"), *(button(page, name) for name in ("Save region", "Undo", "Cancel"))):
        expect(part).to_be_in_viewport(ratio=0.99)

    box = page.locator("canvas").bounding_box()
    swipe(page, page.locator(".pad"), 0.2, 0.5 * box["width"], 0.3 * box["height"])
    until(page, lambda: gate.controls.regions)
    np.testing.assert_allclose(
        gate.controls.regions, [[(0.2, 0.5), (0.7, 0.5), (0.7, 0.8), (0.2, 0.8)]], atol=0.01
    )


def test_an_outline_that_crosses_itself_is_refused(page, stage):
    _, gate = enlarged(page, stage)
    button(page, "Draw a region").click()
    for corner in ((0.2, 0.2), (0.8, 0.8), (0.8, 0.2), (0.2, 0.8)):
        page.mouse.click(*place(page, *corner))
    button(page, "Save region").click()
    expect(page.locator(".place")).to_contain_text("crosses itself")
    assert not gate.controls.regions
    button(page, "Undo corner").click()
    button(page, "Save region").click()
    until(page, lambda: [len(region) for region in gate.controls.regions] == [3])


def test_the_focus_outlasts_a_change_an_outage_and_a_stale_picture(page, stage):
    site = stage("gate")
    for name, key in (("Strength", "ArrowLeft"), ("Enabled", "Space"), ("Before and after", "ArrowLeft")):
        page.get_by_label(name).press(key)
        page.route("**/cameras", lambda route: route.abort())
        expect(page.locator(".state")).to_have_text("no contact")
        page.unroute("**/cameras")
        expect(page.locator(".state")).not_to_have_text("no contact")
        expect(page.get_by_label(name)).to_be_focused()
    assert (site.registry[0].controls.strength, site.registry[0].controls.enabled) == (0.99, False)


def test_the_tags_leave_the_top_and_the_bottom_to_the_cameras_clock(page, stage):
    stage("gate")
    for tag in (".before", ".after"):
        box = page.locator(tag).bounding_box()
        assert place(page, 0, 0.3)[1] < box["y"] < box["y"] + box["height"] < place(page, 0, 0.7)[1]


def test_landmarks_are_placed_and_give_the_visibility(page, stage):
    page.set_viewport_size(DESKTOP)
    _, gate = enlarged(page, stage)
    button(page, "Add a landmark").click()
    page.mouse.click(*place(page, 0.25, 0.75))
    page.keyboard.type("200\n")
    expect(button(page, "Add a landmark")).to_be_focused()
    for key in ("Enter", "ArrowUp", "Space", *"1500", "Tab", "Space", "Tab", "Enter"):
        page.keyboard.press(key)
    until(page, lambda: len(gate.controls.landmarks) == 2)
    near, far = gate.controls.landmarks
    assert (near.at, near.metres, near.lamp) == (pytest.approx((0.25, 0.75), abs=0.003), 200, False)
    assert (far.at, far.metres, far.lamp) == ((0.5, 0.45), 1500, True)

    gate.fog.grounds = Grounds(visibility=Visibility(min=200, max=1500), landmarks_seen=(True, False))
    expect(page.locator(".visibility")).to_have_text("Visibility 200 m to 1.5 km")
    expect(page.locator(".pins .mark")).to_have_text(["1: 200 m", "2: 1.5 km, lost"])
    button(page, "Delete landmark 1").click()
    until(page, lambda: gate.controls.landmarks == (far,))


def test_the_learnt_view_is_shown_and_reset_at_a_second_press(page, stage):
    _, gate = enlarged(page, stage)
    for grounds, words in ((Grounds(learnt=0.4), "40% learnt"), (Grounds(moving=True), "is moving")):
        gate.fog.grounds = grounds
        expect(page.locator(".method")).to_contain_text(words)
        expect(page.locator(".source")).to_have_text("Haze (network)")
    grey = np.full((192, 256), 0.5)
    gate.fog.grounds = Grounds("learnt view", 1, evidence=Evidence(grey, grey, np.ones((12, 16))))
    expect(page.locator(".source")).to_have_text("Haze (learnt)")
    expect(page.locator(".learnt img")).to_have_js_property("naturalWidth", 512)

    button(page, "Learn again").dblclick()
    assert not gate.fog.relearn.is_set()
    button(page, "Yes, forget").click()
    until(page, gate.fog.relearn.is_set)
