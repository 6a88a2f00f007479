import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.training.conftest import only, scene
from unhaze.training.config import Synthesis
from unhaze.training.rng import Rng
from unhaze.training.synthesis import atmosphere, camera, haze, lookalikes, scenes
from unhaze.training.synthesis.haze import Atmosphere, scatter, synthesise
from unhaze.training.synthesis.highway import highway
from unhaze.training.synthesis.night import street_lighting

CPU = torch.device("cpu")
SCENES = torch.from_numpy(np.stack([scene(index) for index in range(8)])).permute(0, 3, 1, 2) / 255
MANY = SCENES.repeat(4, 1, 1, 1)

SEED = 0


@pytest.fixture(autouse=True, params=range(3))
def _several_seeds(request, monkeypatch):
    """What is asserted of random pictures must not be true of one draw alone."""
    monkeypatch.setitem(globals(), "SEED", request.param)


def rng():
    return Rng([SEED], CPU)


def make(weather, images=MANY, **settings):
    return synthesise(images, None, Synthesis(weather=only(weather), **settings), rng())


def tint(images):
    return images - images.mean(1, keepdim=True)


def test_scattering_model():
    air = Atmosphere(torch.tensor([0.5, 3.0]).view(2, 1, 1, 1), torch.tensor(0.9), torch.tensor(1.0))
    hazy, clear = scatter(SCENES[:2], air, max_gain=3)
    t = torch.exp(-air.thickness)
    torch.testing.assert_close(hazy, SCENES[:2] * t + 0.9 * (1 - t))
    torch.testing.assert_close(clear[0], SCENES[0])
    # In the thick fog, the target asks for no more than the greatest gain.
    torch.testing.assert_close(clear[1] - 0.9, 3 * (hazy[1] - 0.9))


@pytest.mark.parametrize("_several_seeds", [0], indirect=True)
@given(st.integers(0, 2**32), st.integers(16, 40), st.integers(16, 48))
def test_any_size_gives_pictures_that_depend_on_the_seed_alone(seed, height, width):
    images, settings = SCENES[..., :height, :width], Synthesis(noise=0.5, compression=0.5, cabin=0.5)
    first, again, other = (
        torch.cat(synthesise(images, None, settings, Rng([n], CPU))) for n in (seed, seed, seed + 1)
    )
    assert first.shape == (16, 3, height, width)
    assert -1e-6 <= first.min() <= first.max() <= 1 + 1e-6
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_weathers():
    assert torch.equal(*make("clear", noise=1, compression=1))
    for weather in ("haze", "fog", "night"):
        hazy, clear = make(weather, cabin=0)
        assert (hazy.diff().abs().mean((1, 2, 3)) < clear.diff().abs().mean((1, 2, 3))).float().mean() > 0.9
    more = MANY.repeat(8, 1, 1, 1)
    assert make("night", more).hazy.mean() < 0.6 * make("haze", more).hazy.mean()
    surfaces = make("clear", surfaces=1, cabin=0).clear
    assert surfaces.std((2, 3)).median() < 0.5 * SCENES.std((2, 3)).median()


def test_camera_faults_are_slight():
    for fault in (camera.add_noise, camera.compress):
        assert 1e-4 < (fault(SCENES, rng()) - SCENES).abs().mean() < 0.03


def test_a_codec_leaves_steps_in_smooth_fog_and_none_in_flat_fog():
    slope = torch.linspace(0.6, 0.66, 96).view(-1, 1).expand(8, 3, 96, 64)
    steps, none = (camera.codec_error(fog, rng()) for fog in (slope, torch.full_like(slope, 0.63)))
    assert steps.shape == slope.shape
    assert steps.abs().max() < 4 / 255
    assert steps.diff(dim=2).abs().amax((1, 2, 3)).min() > 0.5 / 255 > 100 * none.diff(dim=2).abs().max()


def test_overlays_keep_to_the_edges_and_some_are_black():
    ink, mask = scenes.overlay(SCENES.repeat(8, 1, 1, 1), rng())
    height, width = mask.shape[2:]
    assert not mask[..., height // 5 : -height // 5, width // 5 : -width // 5].any()
    assert mask.amax((1, 2, 3)).gt(0).float().mean() > 0.8
    assert 0.3 < (ink * mask).amax((1, 2, 3)).eq(0).float().mean() < 0.8


def test_a_target_can_keep_less_glow_and_lift_only_what_was_hidden():
    thickness, glow = torch.tensor([0, 0.5, 30]).view(3, 1, 1, 1), torch.tensor(0.4)
    hazy, clear = scatter(
        SCENES[:3], Atmosphere(thickness, glow, torch.tensor(1.0), glow / 2, lift=2), max_gain=3
    )
    torch.testing.assert_close(hazy, glow.lerp(SCENES[:3], torch.exp(-thickness)))
    torch.testing.assert_close(clear[0], SCENES[0])
    torch.testing.assert_close(clear[1], SCENES[1] * (2 - torch.exp(-thickness[1])))
    torch.testing.assert_close(clear[2], torch.full_like(clear[2], 0.2))


@pytest.mark.parametrize("veil", [0, 0.1, 0.2])
def test_deepening_gives_a_scene_a_true_black_and_keeps_its_white_and_brightness(veil):
    scene = veil + (1 - veil) * torch.linspace(0, 1, 64).expand(8, 3, 64, 64)
    deepened = scenes.deepened(scene, rng())
    assert deepened[..., 0].mean() < 0.06
    assert (deepened[..., -1] == 1).all()
    assert (deepened.diff() > 0).all()
    gained = (deepened - scene).mean((1, 2, 3))
    assert ((gained > -0.001) & (gained < 0.05)).all()


def test_looking_down_shows_no_sky():
    sky_over_road = torch.full((16, 3, 64, 64), 0.4)
    sky_over_road[:, 2, :22] = 1
    assert tint(lookalikes.looking_down(sky_over_road, rng())).abs().max() < 1e-5


def test_snow_is_pale_and_grey_but_leaves_dark_things_dark():
    green = torch.tensor([0.3, 0.5, 0.2]).view(3, 1, 1).repeat(16, 1, 32, 32)
    green[..., :16, :4] = 0.03
    snowed = lookalikes.snowed(green, rng())
    assert snowed[..., -4:, :].mean() > 0.6
    assert snowed[..., -4:, :].std(1).mean() < 0.05
    assert snowed[..., :16, :4].max() < 0.05


def test_blotches_are_faint_and_change_no_brightness():
    blotches = camera.blotches(MANY, rng())
    assert 0.001 < blotches.abs().mean() < 0.01
    assert blotches.mean(1).abs().max() < 1e-6


def test_saturate_treats_input_and_target_alike():
    first, second = camera.saturate(MANY.repeat(1, 2, 1, 1), rng()).chunk(2, 1)
    assert torch.equal(first, second)
    torch.testing.assert_close(first.mean(1), MANY.mean(1))
    assert tint(first).std() > 1.1 * tint(MANY).std()


def test_a_highway_recedes_from_the_foot_of_the_picture():
    _, depth = highway(MANY, rng())
    ground = depth[:, 0, depth.shape[2] * 3 // 4 :]
    assert (ground.mean((0, 2)).diff() < 0).all()
    assert (depth.amax((1, 2, 3)) > 5 * ground[:, -1].amax(1)).float().mean() > 0.9


def test_street_lighting_is_uneven_and_mostly_warm():
    glow = street_lighting(MANY.repeat(8, 1, 1, 1), rng()).glow
    assert 0 <= glow.min() <= glow.max() <= 1
    grey = glow.mean(1).flatten(1)
    assert (grey.amax(1) / grey.amin(1)).median() > 2
    assert glow[:, 0].mean() > 1.1 * glow[:, 2].mean()


def test_the_whole_view_shows_above_a_dashboard():
    rows = torch.linspace(0, 1, 21).view(1, 1, 21, 1).expand(1, 3, 21, 8)
    seen = scenes.through_windscreen(rows, (rows[:, :1] > 0.51).float())
    torch.testing.assert_close(seen[..., :11, :], rows[..., ::2, :])


@pytest.mark.parametrize("weather", ["fog", "night"])
def test_a_dashboard_has_no_fog_before_it(weather):
    def change_at_the_foot(cabin):
        hazy, clear = make(weather, cabin=cabin, noise=0, compression=0)
        return (clear - hazy)[:, :, -1].abs().mean((1, 2)).median()

    assert change_at_the_foot(1) < 0.01 * change_at_the_foot(0)


def test_night_targets_dim_the_glow_and_brighten_the_scene(monkeypatch):
    hazy, clear = make("night")
    for name, sign in (("GLOW_KEPT", -1), ("NIGHT_LIFT", 1)):
        with monkeypatch.context() as patch:
            patch.setattr(atmosphere, name, 1)
            same, plain = make("night")
        assert torch.equal(same, hazy)
        assert sign * (clear - plain).mean() > 0.005


def test_clear_nights_are_dark_and_left_alone(monkeypatch):
    by_day = make("clear", surfaces=0, cabin=0).clear
    monkeypatch.setattr(haze, "CLEAR_NIGHT_SHARE", 1)
    hazy, clear = make("clear", surfaces=0, cabin=0)
    assert torch.equal(hazy, clear)
    assert clear.mean() < 0.6 * by_day.mean()


def test_fog_is_also_shown_on_open_roads_and_behind_a_clear_foreground():
    hazy, clear = synthesise(
        torch.full_like(MANY, 0.3), None, Synthesis(weather=only("fog"), cabin=0, noise=0), rng()
    )
    # Nothing else can put upright edges in the lower half of a blank picture.
    assert (clear[:, :, clear.shape[2] // 2 :].diff().abs().amax((1, 2, 3)) > 0.05).float().mean() > 0.3
    assert ((clear - hazy).abs().amax(1).lt(1e-6).float().mean((1, 2)) > 0.05).float().mean() > 0.1


def test_a_low_sun_warms_the_scene_and_dims_the_ground_more_than_the_sky():
    grey, sky = torch.full((512, 3, 16, 16), 0.6), torch.zeros(512, 1, 16, 16)
    half = grey.shape[2] // 2
    sky[:, :, :half] = 1
    dusk = scenes.low_sun(grey, sky, rng())
    assert (dusk[:, 0] > dusk[:, 2]).float().mean() > 0.95
    assert dusk[:, :, half:].mean() < 0.85 * dusk[:, :, :half].mean() < 0.6
    assert dusk.max() > 0.9


def test_haze_is_also_shown_under_a_low_sun(monkeypatch):
    by_day = make("haze").clear
    monkeypatch.setattr(haze, "LOW_SUN_SHARE", 1)
    assert tint(make("haze").clear)[:, 0].mean() > tint(by_day)[:, 0].mean() + 0.03


def test_fog_is_mostly_dimmer_than_haze():
    fog, bright = (
        atmosphere.WEATHERS[name](MANY.repeat(4, 1, 1, 1), None, rng()) for name in ("fog", "haze")
    )
    assert (fog.light.mean((1, 2, 3)) > bright.light.mean((1, 2, 3)).min()).float().mean() < 0.18


def test_the_view_from_a_cabin_is_exposed_for_longer(monkeypatch):
    monkeypatch.setattr(scenes, "cabin", lambda lit, _: (lit, torch.zeros_like(lit[:, :1])))
    assert make("fog", cabin=1).hazy.mean() > 1.05 * make("fog", cabin=0).hazy.mean()
