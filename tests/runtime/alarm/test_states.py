"""From pictures and readings to states, with no clock."""

import cv2
import numpy as np
import pytest
from skimage import data

from tests.runtime.fakes import fake_dehazer
from tests.runtime.fakes import fake_dehazer as any_dehazer
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.alarm.states import HeldState, level_of
from unhaze.runtime.alarm.visibility import assess, obstruction
from unhaze.runtime.config.alarm import AlarmSettings
from unhaze.runtime.status.fog import STEP_SECONDS, STEPS, FogRecord

SETTINGS = AlarmSettings(haze=0.1, fog=0.3, dense=0.5, hysteresis=0.05, hold=30)


def changes(*looks):
    """(second, state) of each change, for one look a second. A look is a reading or a state."""
    held, found = HeldState(), []
    for second, look in enumerate(looks, 1):
        before = held.state
        held.add(look if isinstance(look, str) else level_of(look, SETTINGS, before), 1, SETTINGS.hold)
        if held.state != before:
            found.append((second, held.state))
    return found


def after_clear(*looks):
    return [(second - 5, state) for second, state in changes(*[0] * 5, *looks)[1:]]


@pytest.mark.parametrize(("reading", "state"), [(0.099, "clear"), (0.1, "haze"), (0.3, "fog"), (1, "dense")])
def test_the_first_state_needs_only_a_few_seconds(reading, state):
    assert changes(*[reading] * 60) == [(5, state)]


def test_a_change_needs_the_whole_hold_time():
    assert after_clear(*[0.6] * 29, *[0] * 60) == []
    assert after_clear(*[0.6] * 40, *[0] * 40) == [(30, "dense"), (70, "clear")]


def test_a_level_is_kept_within_its_hysteresis():
    assert after_clear(*[0.3] * 30, *[0.26] * 100, *[0.24] * 30) == [(30, "fog"), (160, "haze")]
    assert after_clear(*[0.29] * 100) == [(30, "haze")]


def test_a_reading_that_wavers_around_a_threshold_does_not_flap():
    readings = 0.31 + 0.03 * np.sin(np.arange(3000) / 40) + np.random.default_rng(0).normal(0, 0.01, 3000)
    assert [state for _, state in changes(*readings)] == ["fog"]


def test_neither_passing_lorries_nor_fog_of_two_levels_prevent_an_alarm():
    assert after_clear(*([0.4] * 9 + [0]) * 20) == [(46, "fog")]
    assert after_clear(*[0.4, 0.4, 0.6] * 30) == [(31, "fog")]


def test_an_outage_is_not_clear_but_a_reconnection_changes_nothing():
    assert after_clear(*["offline"] * 9, *[0] * 9, *["offline"] * 9) == []
    assert after_clear(*["offline"] * 20, *[0.4] * 20) == [(10, "offline"), (25, "fog")]


def test_a_camera_that_is_nearly_always_away_does_not_stay_clear():
    assert after_clear(*(["offline"] * 9 + [0.4]) * 30)[-1][1] == "fog"


def seen(picture, state="clear", **settings):
    noisy = picture + np.random.default_rng(0).normal(0, 3, (*picture.shape[:2], 1))
    bgr = cv2.imdecode(cv2.imencode(".jpg", noisy.clip(0, 255).astype(np.uint8))[1], cv2.IMREAD_COLOR)
    return obstruction(any_dehazer().observe(Frame((bgr,))).view.thumbnail, AlarmSettings(**settings), state)


@pytest.fixture(scope="module")
def day():
    return cv2.resize(data.coffee(), (640, 360))[..., ::-1].astype(float)


def test_daylight_and_thick_fog_give_a_reading(day):
    assert seen(day) is None
    assert seen(0.06 * day + 0.94 * np.array([200, 195, 190])) is None


def test_night_gives_none(day):
    lamps = cv2.circle(0.15 * day, (200, 80), 40, (255, 255, 255), -1)
    assert seen(lamps) == "dark"
    assert seen(lamps, dark=0) is None
    assert seen(0 * day) == "dark"


def test_infrared_is_night_unless_the_camera_never_has_colour(day):
    grey = day.mean(axis=2, keepdims=True).repeat(3, axis=2)
    assert (seen(grey), seen(grey, monochrome=True)) == ("dark", None)


def test_dusk_must_brighten_to_end_the_dark(day):
    dusk = day * 0.27 * 255 / np.percentile(cv2.resize(day @ [0.1, 0.6, 0.3], (16, 16)), 75)
    assert (seen(dusk), seen(dusk, "dark")) == (None, "dark")


@pytest.mark.parametrize("colour", [(255, 255, 255), (128, 128, 128), (120, 170, 220)])
@pytest.mark.parametrize("shading", [0, 0.4])
def test_a_covered_lens_gives_none_even_with_dark_corners_and_a_clock(colour, shading):
    y, x = np.mgrid[-1:1:360j, -1:1:640j]
    cover = (1 - shading * (x**2 + y**2 + x) / 3)[..., None] * np.array(colour) / (1 + shading / 10)
    cover = cv2.putText(cover.astype(np.uint8), "2026-01-31 06:15:00", (10, 30), 0, 0.8, (0, 0, 0), 2)
    assert seen(cover) == "covered"


@pytest.mark.parametrize("seed", range(4))
def test_a_cloth_with_folds_gives_none_whatever_fills_a_region(day, seed):
    folds = np.random.default_rng(seed).normal(0, 10, (4, 7))
    cloth = cv2.resize(folds, (640, 360), interpolation=cv2.INTER_CUBIC)[..., None] + (140, 160, 170)
    assert seen(cloth) == "covered"

    def state(picture, low, high):
        dehazer = fake_dehazer(lambda rgb: rgb)
        dehazer.regions = (((low, low), (high, low), (high, high), (low, high)),)
        dehazer.process(Frame((picture.astype(np.uint8),)))
        return assess(dehazer, SETTINGS, "clear")[0]

    assert state(cloth, 0.3, 0.6) == "covered"
    assert state(day, 0.3, 0.6) == state(0.5 * day + 100, 0.05, 0.95) == "clear"


def test_tape_that_lets_a_blur_through_gives_none(day):
    blur = cv2.GaussianBlur(cv2.resize(day, (160, 90)), (0, 0), 12)
    assert seen(0.6 * cv2.resize(blur, (640, 360), interpolation=cv2.INTER_CUBIC) + 70) == "covered"


def test_the_history_keeps_a_day_and_each_steps_thickest_state():
    record = FogRecord()
    for step in range(3 * STEPS):
        for second, look in enumerate([("clear", 0.0), ("fog", 0.4), ("offline", None)]):
            record.add(*look, step * STEP_SECONDS + second)
    history = record.history()
    assert len(history) == STEPS
    assert history[-1].time - history[0].time == 24 * 3600 - STEP_SECONDS
    assert {(step.fog, step.haze) for step in history} == {("fog", 0.2)}

    record.add("dark", None, 5 * STEPS * STEP_SECONDS)
    assert [(step.fog, step.haze) for step in record.history()] == [("dark", None)]


@pytest.mark.parametrize(
    ("restart", "expected"),
    [
        (1, ["haze", "fog"]),
        (3, ["haze", "fog", "clear"]),
        (STEPS, ["fog", "clear"]),
        (STEPS + 1, ["clear"]),
        (-100, ["clear"]),  # The clock has gone back.
    ],
)
def test_an_earlier_runs_history_leads_up_to_this_ones(restart, expected):
    before = FogRecord()
    before.add("haze", 0.2, 0)
    before.add("fog", 0.4, STEP_SECONDS)
    after = FogRecord(before.history())
    after.add("clear", 0.0, restart * STEP_SECONDS)
    assert [step.fog for step in after.history()] == expected
