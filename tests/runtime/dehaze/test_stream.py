"""The picture over time: estimates, smoothing, cuts and a network that fails."""

from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest

from tests.runtime.fakes import fake_dehazer, lift, lifted, psnr, scene
from unhaze.media.demo import demo_frames
from unhaze.picture import smoothing
from unhaze.picture.frames.frame import Frame, to_bgr
from unhaze.runtime.dehaze import stream as stream_module
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer


def timed(pictures, fps=32):
    return [Frame((picture,), time=index / fps) for index, picture in enumerate(pictures)]


def pan(frames):
    wide = scene(96 + frames)
    return timed(np.ascontiguousarray(wide[:, step : step + 96]) for step in range(frames))


def run(dehazer, frames, ahead):
    return (
        [after for _, after in dehazer.process_all(frames)] if ahead else list(map(dehazer.process, frames))
    )


def brightness(frames):
    return np.array([frame.planes[0].mean() for frame in frames])


def wavering(step):
    """A network that changes its mind at every estimate."""
    calls = count()
    return lambda image: lift(image) + step * (-1) ** next(calls)


@pytest.fixture(scope="module")
def shipped():
    with open_corrector(None, "onnxruntime", threads=1) as corrector:
        yield corrector


@pytest.mark.parametrize(
    ("options", "estimates"),
    [({}, 16), ({"every": 1}, 64), ({"every": 10}, 7), ({"mode": "native", "every": 10}, 64)],
)
@pytest.mark.parametrize("ahead", [False, True])
def test_every_frame_is_dehazed_however_seldom_the_network_runs(options, estimates, ahead):
    dehazer, frames = fake_dehazer(**options), pan(64)
    results = run(dehazer, frames, ahead)
    assert dehazer.estimates == estimates
    for before, after in zip(frames, results, strict=True):
        assert after.time == before.time
        assert psnr(after.planes[0], lifted(before.planes[0])) > 45


@pytest.mark.parametrize("strength", [0, 0.25, 1])
def test_strength_blends_input_and_result(strength):
    (found,) = fake_dehazer(strength=strength).process(Frame((scene(),))).planes
    np.testing.assert_allclose(found, (1 - strength) * scene() + strength * lifted(scene()), atol=0.55)


@pytest.mark.parametrize("every", [None, 1])
def test_a_wavering_network_does_not_show_on_a_still_scene(every):
    results = run(fake_dehazer(wavering(5 / 255), every=every), timed([scene()] * 32), ahead=True)
    assert np.abs(np.diff(brightness(results))).max() < 0.1


@pytest.mark.parametrize("ahead", [False, True])
def test_no_step_at_an_estimate(ahead):
    frames = pan(64)
    results = run(fake_dehazer(wavering(5 / 255)), frames, ahead)
    added = brightness(results) - [lifted(frame.planes[0]).mean() for frame in frames]
    assert np.ptp(added) > 3
    assert np.abs(np.diff(added)).max() < np.ptp(added) / 5


def test_looking_ahead_keeps_the_effect_on_what_moves():
    def darken_the_car(image):
        return image - 0.1 * (image[..., :1] > 0.9)

    def lag(ahead):
        """Pixels from the middle of the effect to the middle of the car."""
        results = run(fake_dehazer(darken_the_car), frames, ahead)
        effects = [np.abs(np.int16(a.planes[0]) - b.planes[0]) for a, b in zip(frames, results, strict=True)]
        middles = [np.average(np.arange(96), weights=effect.sum(axis=(0, 2))) for effect in effects]
        return np.mean((np.arange(65) + 5.5 - middles)[16:])

    frames = timed(scene() for _ in range(65))
    for step, frame in enumerate(frames):
        frame.planes[0][20:40, step : step + 12] = 255
    assert abs(lag(ahead=True)) < lag(ahead=False) / 3


def test_a_wavering_reading_of_the_fog_is_damped_on_a_moving_scene(monkeypatch):
    def swing():
        dehazer, frames = (
            fake_dehazer(lambda rgb: rgb + (0.2 + 0.04 * (-1) ** dehazer.estimates) * (rgb - 0.9), every=8),
            pan(65),
        )
        effect = brightness(frames) - brightness(run(dehazer, frames, ahead=True))
        return np.abs(np.diff(effect[32::8])).mean()

    steadied = swing()
    monkeypatch.setattr(smoothing, "STEADYING_LIMITS", (1, 1))
    assert steadied < swing() / 2


@pytest.mark.parametrize(("times_the_gate", "strength"), [(0.9, 0), (1.5, 0.5), (3, 1)])
def test_the_effect_fades_in_above_clear_air(times_the_gate, strength):
    frame, ungated = Frame((scene(),)), fake_dehazer(lambda rgb: rgb - 0.05, strength=strength)
    expected = ungated.process(frame)
    gated = fake_dehazer(lambda rgb: rgb - 0.05, clear_below=ungated.haze / times_the_gate)
    found = gated.process(frame)
    assert np.array_equal(found.planes[0], expected.planes[0])
    assert (found is frame) == (strength == 0)
    assert gated.haze == ungated.haze


def test_fog_that_shows_only_in_the_gain_opens_the_gate():
    dehazer = fake_dehazer(lambda rgb: rgb + 0.25 * (rgb - rgb.min(axis=-1).mean()), clear_below=0.03)
    frame = Frame((scene() // 3,))
    assert dehazer.process(frame).planes[0].std() > 1.2 * frame.planes[0].std()
    assert 0.1 < dehazer.haze <= 0.2


def test_fog_that_arrives_opens_the_gate_without_a_step():
    dehazer = fake_dehazer(lambda rgb: rgb - 0.05 * (dehazer.estimates > 1), clear_below=0.03)
    frames = pan(97)
    effect = brightness(frames) - brightness(run(dehazer, frames, ahead=True))
    assert not effect[:9].any()
    assert effect[-1] > 10
    assert np.abs(np.diff(effect)).max() < 1.5


def test_frames_that_wait_for_an_estimate_are_bounded(monkeypatch):
    monkeypatch.setattr(stream_module, "MOST_BYTES_HELD", 5 * scene().nbytes)
    frames = iter(pan(40))
    assert len(list(islice(fake_dehazer(every=1000).process_all(frames), 10))) == 10
    assert len(list(frames)) == 40 - 10 - 5


def test_slowly_thickening_fog_is_followed():
    clear = scene()
    clear[:8], clear[-8:] = 200, 0

    def network(image):
        return (image - image.min()) / (image.max() - image.min()) * 200 / 255

    frames = timed((np.uint8((t * clear + (1 - t) * 200).round()) for t in np.linspace(1, 0.5, 240)), fps=4)
    assert psnr(run(fake_dehazer(network), frames, ahead=False)[-1].planes[0], clear) > 33


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize("other", [scene(seed=1), scene(64, 64)], ids=["cut", "resize"])
def test_nothing_crosses_a_cut(ahead, other):
    results = run(fake_dehazer(np.square), timed([scene()] * 3 + [other] * 2), ahead)
    for picture, found in ((scene(), results[2]), (other, results[3])):
        assert np.array_equal(found.planes[0], fake_dehazer(np.square).process(Frame((picture,))).planes[0])


def test_a_camera_is_bridged_over_a_cut_and_late_maps_stay_in_their_scene():
    dehazer, (first, second, cut, after) = fake_dehazer(), timed([scene()] * 2 + [scene(seed=1)] * 2)
    dehazer.process(first)
    late, analysed = dehazer.observe(second), dehazer.observe(cut)
    assert analysed.due
    assert psnr(dehazer.render(analysed).planes[0], lifted(cut.planes[0])) > 45
    dehazer.update(analysed, dehazer.corrector.estimate([cut])[0])
    dehazer.update(late, dehazer.corrector.estimate([second])[0].scaled(0))
    assert psnr(dehazer.render(dehazer.observe(after)).planes[0], lifted(after.planes[0])) > 45


def test_time_that_goes_back_does_not_stop_the_estimates():
    dehazer = fake_dehazer()
    for time in (100, 0, 0, 0.3):
        assert psnr(dehazer.process(Frame((scene(),), time=time)).planes[0], lifted(scene())) > 45
    assert dehazer.estimates == 3


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("mode", ["guided", "native"])
@pytest.mark.parametrize("ahead", [False, True])
def test_one_bad_value_passes_the_frame_through_and_poisons_nothing(bad, mode, ahead, caplog):
    def network(image):
        output = lift(image)
        if dehazer.estimates in (0, 3):
            output[5, 5, 1] = bad
        return output

    dehazer, frames = fake_dehazer(network, mode, every=1), timed([scene()] * 6)
    results = run(dehazer, frames, ahead)
    assert [after is before for before, after in zip(frames, results, strict=True)] == [1, 0, 0, 1, 0, 0]
    assert dehazer.frames_passed_through == 2
    assert np.array_equal(results[4].planes[0], results[2].planes[0])
    assert np.isfinite(dehazer.haze)
    assert caplog.text.count("NaN") == 1


@pytest.mark.parametrize("every", [None, 1])
def test_shipped_model_adds_no_flicker_to_a_still_noisy_scene(shipped, every, monkeypatch):
    """Maps from noisy frames go on a clean one, or the noise's own flicker would hide theirs by chance."""
    still, rng = next(demo_frames()), np.random.default_rng(0)

    def noisy(plane):
        return np.uint8((plane + 4 * rng.standard_normal(plane.shape, np.float32)).round())

    frames = [replace(still, planes=tuple(map(noisy, still.planes)), time=index / 30) for index in range(45)]
    apply = shipped.apply
    monkeypatch.setattr(shipped, "apply", lambda maps, _, strength, filter: apply(maps, still, strength))

    def flicker(clip):
        return np.abs(np.diff(brightness(clip))).mean()

    def added():
        return flicker(run(StreamDehazer(shipped, every=every), frames, ahead=True))

    assert added() < flicker(frames) / 3
    monkeypatch.setattr(smoothing, "STILL_SECONDS", smoothing.MOVING_SECONDS)
    assert added() > flicker(frames)


def test_shipped_model_visibly_clears_the_demo_and_sees_no_cut_in_it(shipped):
    dehazer = StreamDehazer(shipped)
    pairs = list(dehazer.process_all(islice(demo_frames(), 40)))
    assert dehazer.estimates == 10
    assert dehazer.haze > 0.2
    for before, after in pairs[::13]:
        assert to_bgr(after).std() > 1.4 * to_bgr(before).std()
