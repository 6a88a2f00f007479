"""What maps do to a pixel. The kernels in `accelerators` are tested against this."""

from unhaze.picture.arrays import Array, Window, namespace, size_of
from unhaze.picture.colour import luma, transform
from unhaze.picture.maps import Maps

# The share of its way to black, and to white, that a pixel may be moved.
TOE, SHOULDER = 0.8, 0.6
# A pixel may be dimmed by this many times its distance from white. So white stays white.
WHITE = 4.0
# Colour changes less and less within 1 / FADE of white.
FADE = 8.0


def change_of(rgb: Array, maps: Maps) -> Array:
    """What is added to each pixel at full strength, by maps of the same size.

    Saved weights depend on this formula and its constants.
    """
    change = rgb * maps.gain
    change += maps.offset
    if maps.tone is None:
        return change
    xp = namespace(rgb)
    y, linear = xp.clip(luma(rgb), 0, 1), luma(change)
    room = 1 - y
    step = xp.maximum(linear + maps.luma_gain * y, -xp.minimum(y * TOE, room * WHITE))
    step = xp.minimum(step, room * SHOULDER)
    step = step + maps.tone * (y + step) * (room - step)
    fade = xp.minimum(room * FADE, 1)
    return change * fade + (step - linear * fade)


def enlarged(maps: Maps, like: Array, window: Window | None = None) -> Maps:
    """Maps for each pixel of `like`."""
    xp, size = namespace(like), size_of(like)
    return maps.each(lambda part: part if size_of(part) == (1, 1) else xp.enlarge(part, size, window))


def shrunk(maps: Maps, like: Array) -> Maps:
    """Maps for each cell of the thumbnail `like`."""
    xp, size = namespace(like), size_of(like)
    return maps.each(lambda part: part if size_of(part) == (1, 1) else xp.shrink(part, size))


def apply(maps: Maps, rgb: Array, strength: Array = 1.0, window: Window | None = None) -> Array:
    """The pictures with the maps laid over their window, and not clipped. `strength` may vary by pixel."""
    result = change_of(rgb, enlarged(maps, rgb, window))
    result *= strength  # In place, since a frame of floats is slow to allocate.
    result += rgb
    return result


def apply_yuv(
    maps: Maps, y: Array, uv: Array, to_rgb: Array, to_yuv: Array, strength: Array
) -> tuple[Array, Array]:
    """`apply` for the levels of 4:2:0, with all but luma's own part at the size of chroma.

    Colours that leave the RGB cube are kept, since a player clips them just as the RGB path does.
    """
    xp, linear = namespace(y), to_yuv[:3] * [1, 1, 1, 0]

    def change(y: Array, chroma: Array) -> Array:
        rgb = transform(xp.concat([y, chroma], 1), to_rgb)
        return transform(change_of(rgb, enlarged(maps, rgb)), linear) * strength

    mean, no_chroma = xp.floor(xp.shrink(y, size_of(uv)) + 0.5), xp.concat([y * 0] * 2, 1)
    own = change(y, no_chroma)[:, :1] - change(y * 0, no_chroma)[:, :1]
    return y + own + xp.enlarge(change(mean * 0, uv)[:, :1], size_of(y)), uv + change(mean, uv)[:, 1:]
