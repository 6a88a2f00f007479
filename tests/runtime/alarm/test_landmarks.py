"""Visibility in metres, by day and by lamps."""

import cv2
import numpy as np
import pytest

from tests.runtime.alarm.valley import HEIGHT, METRES, WIDTH, Camera, fogged, row_at, valley, with_patch
from unhaze.base.errors import InputError
from unhaze.runtime.config.settings import load_settings

POSTS = [{"at": (0.5, row_at(metres)), "metres": metres} for metres in (100, 400, 1500)]
LAMPS = [{"at": (0.2 * n, 0.5), "metres": m, "lamp": True} for n, m in enumerate((50, 200, 600, 1200), 1)]


def range_of(camera):
    return (metres := camera.watch.grounds.visibility) and (metres.min, metres.max)


def night(lit):
    """The nearest `lit` lamps shine, and the others only make the fog glow."""
    glow, lamps = np.zeros((2, HEIGHT, WIDTH, 3))
    for number, lamp in enumerate(LAMPS):
        centre = round(lamp["at"][0] * WIDTH), HEIGHT // 2
        cv2.circle(lamps if number < lit else glow, centre, 1 if number < lit else 9, (120, 200, 255), -1)
    return 12 + lamps + cv2.GaussianBlur(glow, (0, 0), 12)


@pytest.mark.parametrize(
    ("metres", "expected", "state"),
    [(9000, (1500, None), "haze"), (250, (100, 400), "fog"), (60, (0, 100), "dense")],
)
def test_the_range_holds_the_true_visibility_and_overrules_the_network(metres, expected, state):
    camera = Camera(landmarks=POSTS)
    assert (camera.show(fogged(valley(), metres)), range_of(camera)) == (state, expected)


def test_a_landmark_must_be_lost_for_the_hold_time_and_one_behind_a_van_is_passed_over():
    camera = Camera(landmarks=POSTS)
    camera.show(valley())
    camera.show(fogged(valley(), 250), 2, seconds=10)
    assert range_of(camera) == (1500, None)
    camera.show(with_patch(valley(), (100, 130), (110, 150), 220), 2)
    assert (camera.watch.grounds.landmarks_seen, range_of(camera)) == ((False, True, True), (1500, None))


@pytest.mark.parametrize(
    ("lit", "expected", "state"),
    [
        (4, (1200, None), "clear"),
        (3, (600, 1200), "dark"),
        (2, (200, 600), "fog"),
        (1, (50, 200), "dense"),
        (0, None, "dark"),
    ],
)
def test_at_night_only_lamps_count(lit, expected, state):
    camera = Camera(landmarks=POSTS + LAMPS)
    assert (camera.show(night(lit)), range_of(camera), camera.watch.reading) == (state, expected, None)


def test_billows_of_fog_are_not_taken_for_a_landmark():
    camera, billows = (
        Camera(landmarks=POSTS),
        1 + 0.15 * np.sin(np.arange(WIDTH) / 10)[:, None] * (METRES > 200),
    )
    camera.show(fogged(valley(), 250) * billows * 0.9)
    assert range_of(camera) == (100, 400)


def test_a_lamp_that_is_off_by_day_is_not_lost():
    camera = Camera(landmarks=[POSTS[0], LAMPS[3]])
    camera.show(with_patch(valley(), (80, 110), (190, 220), 200))
    assert range_of(camera) == (100, None)


def test_distances_as_people_type_them(tmp_path):
    def metres(*typed):
        entries = "".join(f"\n  - at: [0.5, 0.2]\n    metres: {text}" for text in typed)
        (tmp_path / "site.yaml").write_text(f"cameras: [demo]\nlandmarks:{entries}")
        return [landmark.metres for landmark in load_settings(tmp_path / "site.yaml").landmarks]

    assert metres("250", "250 m", "1.2km", "2 KM", "80.5m") == [250, 250, 1200, 2000, 80]
    assert metres() == []
    for text in ("1,200", "1.2", "300 ft", "-5", "1e999"):
        with pytest.raises(InputError, match=r"landmarks\.0\.metres: write a distance"):
            metres(text)
    with pytest.raises(InputError, match="at most 32"):
        metres(*["50"] * 33)
