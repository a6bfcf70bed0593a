"""An attribution drawn over its sample. It needs only Pillow."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nnrt.base.arrays import Array
from nnrt.tasks.explanation.layers import FeatureMap
from nnrt.tasks.explanation.views import View

_INK, _GREY, _RED, _BLUE = (30, 30, 30), (170, 170, 170), (205, 50, 30), (25, 90, 190)
_HEAT = [(10, 10, 70), (90, 20, 140), (200, 50, 90), (250, 140, 20), (255, 250, 130)]
_GAP, _LINE = 12, 20
_LEAST_SIDE, _MOST_SIDE = 320, 640
_PLOT_WIDTH, _STRIP_HEIGHT, _NUMBER_WIDTH = 640, 72, 70
_MOST_BARS, _MOST_STRIPS, _LONGEST_NAME = 20, 16, 32
_HEAT_OPACITY = 0.6
_PERCENTILE = 99.5  # a few extreme gradients would leave all others dark


def drawable(text: str, stand_in: str) -> str:
    """Pillow's own font has only Latin letters."""
    if not (text.isascii() and text.isprintable()):
        return stand_in
    return text if len(text) <= _LONGEST_NAME else f"...{text[-_LONGEST_NAME:]}"


def picture_of(
    view: View,
    sample: Array,
    attribution: Array,
    layer: FeatureMap | None,
    is_signed: bool,
    titles: Sequence[str],
) -> Image.Image:
    """`attribution` has the shape of the sample, or else that of the map of `layer`."""
    if layer:
        values = _spread(attribution, layer.cover or [1] * attribution.ndim, view)[None]
    else:
        values = view.arranged(attribution if is_signed else np.abs(attribution))
    if view.kind == "picture":
        body = _overlay(view.pixels(sample), values.sum(0), is_signed, bool(layer))
    elif view.kind == "series":
        body = _strips(view.arranged(sample), values, view.names, is_signed, bool(layer))
    else:
        body = _bars(view.arranged(sample), values, view.names)
    shares = np.linspace(-int(is_signed), 1, 160)[None].repeat(_GAP, 0)
    ramp = _heat(shares) if view.kind == "picture" and not is_signed else _tinted(255, shares)
    ends = ("lowers the score", "raises it") if is_signed else ("matters little", "matters most")
    return _framed(body, titles, _image(ramp), ends)


def _spread(cells: Array, cover: Sequence[float], view: View) -> Array:
    """A map at the size of the sample. Past the part that it covers, it fades within a cell."""
    if view.kind == "series":
        cells, cover = cells.ravel(), [cover[int(np.argmax(cells.shape))]]
    for count, share, size in zip(cells.shape, cover, view.shape[1:], strict=True):
        places = ((np.arange(size) + 0.5) / size - 0.5) * count / min(share, 1)  # from the middle
        fading = (1 + count / 2 - np.abs(places)).clip(0, 1)
        spread = partial(np.interp, places, np.arange(count) - (count - 1) / 2)
        cells = np.apply_along_axis(spread, 0, cells).T * fading
    return cells


def _framed(
    body: Image.Image, titles: Sequence[str], ramp: Image.Image, ends: tuple[str, str]
) -> Image.Image:
    font, top = _font(), _GAP + _LINE * len(titles) + _GAP // 2
    left = _GAP + round(font.getlength(ends[0])) + _GAP // 2
    right = left + ramp.width + _GAP // 2
    width = max(body.width, right + font.getlength(ends[1]), *map(font.getlength, titles))
    bottom = top + body.height + _GAP
    page = Image.new("RGB", (round(width) + 2 * _GAP, bottom + ramp.height + _GAP), "white")
    page.paste(body, (_GAP, top))
    page.paste(ramp, (left, bottom))
    draw = ImageDraw.Draw(page)
    for line, title in enumerate(titles):
        draw.text((_GAP, _GAP + line * _LINE), title, _INK, font)
    for x, text in zip((_GAP, right), ends, strict=True):
        draw.text((x, bottom + ramp.height / 2), text, _INK, font, "lm")
    return page


def _overlay(pixels: Array, values: Array, is_signed: bool, is_coarse: bool) -> Image.Image:
    """The picture, and beside it the same in grey under the colours."""
    side = max(pixels.shape[:2])
    zoom = -(-_LEAST_SIDE // side) if side <= _MOST_SIDE else _MOST_SIDE / side
    width, height = (max(1, round(n * zoom)) for n in pixels.shape[1::-1])
    seen = _image(255 * pixels).resize((width, height), Image.Resampling.BOX)
    method = Image.Resampling.BILINEAR if is_coarse else Image.Resampling.BOX
    shares = _shares(_resized(values, (width, height), method), is_coarse)
    grey = np.asarray(seen.convert("L"), float)[..., None]
    if is_signed:
        colours = _tinted(160 + grey * (95 / 255), shares)
    else:
        colours = _HEAT_OPACITY * _heat(shares) + (1 - _HEAT_OPACITY) * grey
    body = Image.new("RGB", (2 * width + _GAP, height), "white")
    body.paste(seen)
    body.paste(_image(colours), (width + _GAP, 0))
    return body


def _strips(
    series: Array, values: Array, names: Sequence[str], is_signed: bool, is_coarse: bool
) -> Image.Image:
    """Each channel as a line, on its colours. Of many channels, those that matter most."""
    font, length = _font(), series.shape[1]
    values = np.broadcast_to(values, (len(series), values.shape[1]))
    shown = np.sort(np.argsort(-np.abs(values).sum(1), kind="stable")[:_MOST_STRIPS])
    labels = [drawable(names[i], f"channel {i}") for i in shown]
    left = round(max(map(font.getlength, labels))) + _GAP + _NUMBER_WIDTH
    pitch, right = _STRIP_HEIGHT + _GAP // 2, left + _PLOT_WIDTH
    body = Image.new("RGB", (right + _NUMBER_WIDTH, pitch * len(shown) + _LINE), "white")
    bands = _resized(values[shown], (_PLOT_WIDTH, len(shown)), Image.Resampling.BOX)
    draw, xs = ImageDraw.Draw(body), left + (np.arange(length) + 0.5) * _PLOT_WIDTH / length
    for row, (channel, shares) in enumerate(zip(shown, _shares(bands, is_coarse), strict=True)):
        top, line = row * pitch, series[channel].astype(np.float64)
        middle, bottom = top + _STRIP_HEIGHT / 2, top + _STRIP_HEIGHT
        body.paste(_image(_tinted(255, 0.8 * shares[None].repeat(_STRIP_HEIGHT, 0))), (left, top))
        draw.rectangle((left, top, right, bottom), outline=_GREY)
        low, high = line.min(), line.max()
        ys = middle - (line - (low + high) / 2) / (high - low or 1) * (_STRIP_HEIGHT - _GAP)
        draw.line(np.column_stack([xs, ys]).ravel().tolist(), _INK)
        draw.text((0, middle), labels[row], _INK, font, "lm")
        for y, number in ((top + _GAP / 2, high), (bottom - _GAP / 2, low)):
            draw.text((left - _GAP / 2, y), f"{number:.4g}", _INK, _font(11), "rm")
        if is_signed:
            draw.text((right + _GAP / 2, middle), f"{values[channel].sum():+.3g}", _INK, font, "lm")
    for step in {round(x) for x in np.linspace(0, length - 1, 5)}:
        draw.text((xs[step], pitch * len(shown)), str(step), _INK, _font(11), "ma")
    return body


def _bars(row: Array, values: Array, names: Sequence[str]) -> Image.Image:
    """The columns that matter most, and one bar for all others."""
    font, order = _font(), np.argsort(-np.abs(values), kind="stable")
    labels = [f"{drawable(names[i], f'column {i}')} = {row[i]:.6g}" for i in order[:_MOST_BARS]]
    lengths = values[order[:_MOST_BARS]].tolist()
    if len(rest := order[_MOST_BARS:]):
        labels.append(f"{len(rest):,} more")
        lengths.append(values[rest].sum())
    left, width = round(max(map(font.getlength, labels))), _PLOT_WIDTH * 2 // 3
    low, high = min(0, *lengths), max(0, *lengths)
    unit = width / (high - low or 1)
    zero = left + (_NUMBER_WIDTH if low else _GAP) - low * unit
    size = left + width + 2 * _NUMBER_WIDTH, _LINE * len(labels)
    draw = ImageDraw.Draw(body := Image.new("RGB", size, "white"))
    for line, (label, length) in enumerate(zip(labels, lengths, strict=True)):
        y, end, is_up = (line + 0.5) * _LINE, zero + length * unit, length >= 0
        draw.text((left, y), label, _INK, font, "rm")
        draw.rectangle((min(zero, end), y - 7, max(zero, end), y + 7), _RED if is_up else _BLUE)
        place = end + (_GAP if is_up else -_GAP) / 2, y
        draw.text(place, f"{length:+.3g}", _INK, font, "lm" if is_up else "rm")
    draw.line((zero, 0, zero, body.height), _INK)
    return body


def _shares(values: Array, of_largest: bool) -> Array:
    """From -1 to 1."""
    sizes = np.abs(values[values != 0])
    top = np.percentile(sizes, 100 if of_largest else _PERCENTILE) if sizes.size else 1
    return np.asarray((values / top).clip(-1, 1))


def _heat(shares: Array) -> Array:
    stops = np.linspace(0, 1, len(_HEAT))
    return np.stack([np.interp(shares, stops, levels) for levels in np.transpose(_HEAT)], -1)


def _tinted(ground: Array | int, shares: Array) -> Array:
    shares = shares[..., None]
    return np.asarray(ground + np.abs(shares) * (np.where(shares > 0, _RED, _BLUE) - ground))


def _resized(values: Array, size: tuple[int, int], method: Image.Resampling) -> Array:
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, method))


def _image(levels: Array) -> Image.Image:
    return Image.fromarray(levels.round().astype(np.uint8))


def _font(size: int = 13) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
