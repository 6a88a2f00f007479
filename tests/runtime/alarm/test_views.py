"""A camera learns its view, and reads fog from what is missing."""

import cv2
import numpy as np
import pytest
from safetensors.numpy import save

from tests.runtime.alarm.valley import (
    AIRLIGHT,
    HEIGHT,
    HOUR,
    WIDTH,
    Camera,
    fogged,
    misted,
    valley,
    with_patch,
)
from unhaze.runtime.alarm.landmarks import Visibility, overruled
from unhaze.runtime.alarm.view_file import read_views, write_views
from unhaze.runtime.alarm.views import MOST_VIEWS, Learner

CLEAR, FOG = valley(), fogged(valley(), 300)


@pytest.fixture
def camera():
    return Camera().learn(CLEAR)


def readings(camera):
    return [(camera.show(picture), round(camera.watch.reading, 1)) for picture in (CLEAR, FOG)]


def test_the_network_stands_in_for_a_day_and_then_its_false_alarm_ends():
    camera = Camera()
    assert (camera.show(CLEAR, 12, HOUR), camera.method) == ("fog", "network")
    assert camera.watch.grounds.learnt == pytest.approx(11 / 12)
    assert (camera.show(CLEAR, 2, HOUR), camera.method) == ("clear", "learnt view")


def test_the_reading_rises_with_the_fog(camera):
    states = [camera.show(fogged(CLEAR, metres)) for metres in (20_000, 800, 300, 80)]
    assert states == ["clear", "haze", "fog", "dense"]


def test_the_last_daylight_is_not_shown_as_the_present_at_night(camera):
    assert camera.watch.grounds.evidence
    assert (camera.show(CLEAR / 12), camera.watch.grounds.evidence) == ("dark", None)


def test_exposure_shadows_and_sway_are_no_fog(camera):
    shaded = CLEAR * np.where(np.arange(WIDTH) < WIDTH / 2, 0.4, 1.3)[:, None]
    for picture in (0.65 * CLEAR, 1.4 * CLEAR, shaded, np.roll(CLEAR, (3, -3), (0, 1))):
        camera.show(picture)
        assert (camera.method, camera.watch.reading) == ("learnt view", pytest.approx(0, abs=0.02))


def test_a_start_in_fog_learns_from_the_one_clear_hour():
    camera = Camera()
    camera.show(FOG, 3, 3 * HOUR)
    camera.show(CLEAR, 2, HOUR)
    camera.show(FOG, 3, 3 * HOUR)
    assert (camera.method, camera.show(FOG), camera.show(CLEAR)) == ("learnt view", "fog", "clear")


def test_days_that_the_network_reads_as_dense_fog_are_not_taken_for_clear():
    camera = Camera(lambda rgb: 3 * rgb - 1.5)
    assert (camera.show(FOG, 8, 12 * HOUR), camera.method) == ("dense", "network")


@pytest.mark.parametrize(
    ("picture", "meanwhile"),
    [
        (FOG, "fog"),
        (fogged(CLEAR, 70), "dense"),
        (CLEAR / 12, "dark"),
        (with_patch(CLEAR, (0, 80), (0, WIDTH), (4, 6, 8)), "clear"),
        (with_patch(CLEAR, (100, HEIGHT), (0, WIDTH), 240), "clear"),
        (with_patch(CLEAR, (70, 170), (40, 140), (30, 40, 220)), "haze"),
        (valley(1), "clear"),
    ],
    ids=["fog", "dense fog", "night", "lit night", "snow", "lorry", "lorry before the lens"],
)
def test_a_week_of_anything_spoils_nothing(camera, picture, meanwhile):
    before = readings(camera)
    assert camera.show(picture, 8, 12 * HOUR) == meanwhile
    assert readings(camera) == before == [("clear", 0), ("fog", 0.4)]
    assert camera.method == "learnt view"


@pytest.mark.parametrize(
    "moved", [valley(1), np.roll(CLEAR, 27, 1), cv2.resize(CLEAR[30:-30, 40:-40], (WIDTH, HEIGHT))]
)
def test_a_camera_that_is_moved_starts_again(camera, moved):
    camera.show(moved, 3)
    assert (camera.method, camera.watch.grounds.moving) == ("network", False)
    assert camera.watch.grounds.learnt < 0.01
    camera.learn(moved)
    assert [camera.show(picture) for picture in (moved, fogged(moved, 300))] == ["clear", "fog"]


def test_a_moving_camera_never_learns():
    camera = Camera()
    for step in range(8):
        camera.show(np.roll(CLEAR, 15 * step, 1), seconds=4 * HOUR)
    assert (camera.method, camera.watch.grounds.moving, camera.watch.learner.views) == ("network", True, [])


def test_a_car_that_drives_off_is_read_by_the_network_though_its_dashboard_stays():
    def through_the_windscreen(seed):
        return np.vstack([valley(seed)[:115], CLEAR[115:]])

    camera = Camera().learn(through_the_windscreen(1))
    for seed in range(2, 10):
        camera.show(through_the_windscreen(seed), seconds=2)
    assert (camera.method, camera.watch.grounds.moving) == ("network", True)


def test_short_stops_elsewhere_neither_add_up_nor_push_the_learnt_view_out(camera):
    for seed in range(1, 6):
        camera.show(valley(seed), 3)
    assert len(camera.watch.learner.views) == MOST_VIEWS
    assert (camera.show(CLEAR), camera.method) == ("clear", "learnt view")


def test_a_lens_that_stays_misted_is_dirty_and_still_shows_fog(camera):
    assert camera.show(misted(CLEAR), 3, 1800) != "dirty"
    assert camera.show(misted(CLEAR), 2, 1800) == "dirty"
    assert camera.show(misted(CLEAR), 3, 200 * HOUR) == "dirty"
    assert camera.show(misted(FOG), 2) == "fog"
    assert camera.show(CLEAR, 2, 300) == "clear"


def test_fog_over_a_view_with_little_depth_is_not_blamed_on_the_lens(camera):
    through = np.exp(-np.linspace(2.6, 1.2, len(CLEAR)))[:, None, None]
    assert camera.show(through * CLEAR + (1 - through) * AIRLIGHT, 8, 1800) == "haze"


def test_landmarks_that_are_lost_overrule_a_dirty_lens():
    assert overruled("dirty", Visibility(min=0, max=150)) == "dense"
    assert overruled("dirty", Visibility(min=2000, max=None)) == "dirty"


def test_a_region_is_left_out():
    camera = Camera(regions=[[(0, 0), (1, 0), (1, 0.45), (0, 0.45)]]).learn(CLEAR)
    assert camera.show(with_patch(CLEAR, (0, 85), (0, WIDTH), 200)) == "clear"


def test_the_views_outlast_a_restart_in_a_small_file(camera, tmp_path):
    camera.learn(valley(1)).learn(valley(2)).learn(CLEAR)
    write_views(path := tmp_path / "view.safetensors", camera.watch.learner.views)
    assert path.stat().st_size < 600_000
    assert readings(Camera(learner=Learner(read_views(path)))) == readings(camera)
    write_views(path, [])
    assert not path.exists() and read_views(path) == []


def test_a_damaged_file_is_named_and_learnt_again(camera, tmp_path, caplog):
    (view,) = camera.watch.learner.views
    write_views(path := tmp_path / "view.safetensors", [view])
    whole, view.picture = path.read_bytes(), view.picture * np.nan
    write_views(path, [view])
    for data in (path.read_bytes(), whole[:-9], b"", save({"other": np.zeros(1)})):
        caplog.clear()
        path.write_bytes(data)
        assert read_views(path) == []
        assert f"{path}: cannot be read" in caplog.text
