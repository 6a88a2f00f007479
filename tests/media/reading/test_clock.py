"""Timestamps that cannot be trusted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhaze.media.reading.clock import CameraClock
from unhaze.media.sound.clock import SoundClock


def test_plausible_spacing_is_kept_and_a_jump_either_way_is_closed():
    clock = CameraClock()
    placed = [clock.place(stamp, 70 + n) for n, stamp in enumerate((500, 501.5, 900, 901.25, 3, 4))]
    assert placed == [0, 1.5, 2, 3.25, 4, 5]


@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(0.01, 100)), min_size=2))
def test_output_time_increases_and_follows_the_wall_clock_whatever_the_camera_says(frames):
    arrivals = np.cumsum([gap for _, gap in frames])
    clock = CameraClock()

    placed = np.array([clock.place(stamp, at) for (stamp, _), at in zip(frames, arrivals, strict=True)])

    assert (np.diff(placed) > 0.001).all()
    assert np.abs(placed - (arrivals - arrivals[0])).max() <= 1 + 1e-6


def sound_errors(sound_stamp, picture_stamp=lambda time: time, *, seconds=200, step=0.5):
    """How far each moment's sound is placed from its picture, over a network that jitters."""
    rng, camera, clock, errors = np.random.default_rng(0), CameraClock(), SoundClock(), []
    for time in np.arange(0, seconds, step):
        stamp, arrival = picture_stamp(time), time + 0.2 + rng.exponential(0.03)
        clock.see(stamp, arrival, placed := camera.place(stamp, arrival))
        errors.append(clock.place(sound_stamp(time), time + 0.05 + rng.exponential(0.03)) - placed)
    return np.abs(errors)


def test_timestamps_decide_the_sync_although_sound_arrives_sooner_and_both_clocks_jump():
    def stamp(time):
        return time - 5000 * (time > 100)

    assert sound_errors(stamp, stamp).max() < 1e-6


@pytest.mark.parametrize(("sound", "picture"), [(1.0005, 1), (0.9995, 1), (1, 1.0005), (1, 0.9995)])
def test_clocks_that_drift_apart_by_seconds_stay_in_sync(sound, picture):
    assert sound_errors(lambda time: time * sound, lambda time: time * picture, seconds=8000).max() < 0.08


def test_sound_on_an_unrelated_clock_goes_by_its_arrival_until_the_camera_relates_them():
    errors = sound_errors(lambda time: time + 777 * (time < 20))

    assert errors[:40].max() < 0.25
    assert errors[40:].max() < 1e-6


@pytest.mark.parametrize("stall", [1.45, 1.55, 2.4])
def test_a_stall_of_the_network_is_not_taken_for_unrelated_clocks(stall):
    camera, clock = CameraClock(), SoundClock()
    for time in np.arange(0, 9, 0.1):
        sound, picture = (max(sent, 2 + stall) if sent > 2 else sent for sent in (time + 0.2, time))
        clock.see(time, picture, placed := camera.place(time, picture))
        if sound > picture or time < 2.05:  # In the burst, its thread has yet to run.
            error = clock.place(time, sound) - placed

    assert abs(error) < 1e-6
