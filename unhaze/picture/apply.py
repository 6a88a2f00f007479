"""Lays maps over pictures of another size, in RGB or in 4:2:0."""

from unhaze.picture.arrays import Array, Window, namespace, size_of
from unhaze.picture.colour import transform, weighted
from unhaze.picture.formula import Terms, terms_of
from unhaze.picture.maps import Maps


def enlarged(terms: Terms, like: Array, window: Window | None = None) -> Terms:
    """Terms for each pixel of `like`."""
    xp, size = namespace(like), size_of(like)
    return terms.resized(lambda part: xp.enlarge(part, size, window))


def shrunk(maps: Maps, like: Array) -> Maps:
    """Maps for each cell of the thumbnail `like`."""
    xp, size = namespace(like), size_of(like)
    if size_of(maps.offset) == size:
        return maps
    return maps.each(lambda part: part if size_of(part) == (1, 1) else xp.shrink(part, size))


def apply(maps: Maps, rgb: Array, strength: Array = 1.0, window: Window | None = None) -> Array:
    """The pictures with the maps laid over their window, and not clipped."""
    result = enlarged(terms_of(maps, strength), rgb, window).line(rgb).change(rgb)
    result += rgb
    return result


def apply_yuv(
    maps: Maps,
    y: Array,
    uv: Array,
    to_rgb: Array,
    to_yuv: Array,
    strength: Array,
    window: Window | None = None,
) -> tuple[Array, Array]:
    """`apply` for the levels of 4:2:0, with the frame's own Y as luma.

    Colours that leave the RGB cube are kept, since a player clips them just as the RGB path does.
    """
    xp, linear = namespace(y), to_yuv[:3] * [1, 1, 1, 0]
    black, span = float(to_yuv[0, 3]), float(to_yuv[0, :3].sum())
    shares = (to_yuv[0, :3] / span).tolist()
    on_grey = maps.each(lambda part: weighted(part, shares) if part.shape[1] == 3 else part)
    of_grey = enlarged(terms_of(on_grey, strength, [1.0], span), y, window)
    of_colour = enlarged(terms_of(maps, strength, shares), uv, halved(window))

    def change(y: Array) -> Array:
        rgb = transform(xp.concat([y, uv], 1), to_rgb)
        return transform(of_colour.line(rgb).change(rgb), linear)

    mean, step = xp.shrink(y, size_of(uv)), of_grey.change_of_grey(y - black)
    if maps.tone is None:
        # A gain for each colour lets chroma change luma. All but luma's own part is found at chroma's size.
        step += xp.enlarge(change(mean * 0)[:, :1], size_of(y)) - of_grey.change_of_grey(y * 0 - black)
    return y + step, uv + change(mean)[:, 1:]


def halved(window: Window | None) -> Window | None:
    """The same window in the chroma of 4:2:0."""
    return window and Window(*(edge // 2 for edge in window))
