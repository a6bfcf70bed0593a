"""The learning curves as SVG, which needs no plotting package and is quick to redraw."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from nnrt.training.history import COST, Epoch, best_of

_WIDTH, _PANEL_HEIGHT = 760, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 30, 44, 44  # a panel's margins
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
_MOST_MARKERS = 60
_CHARACTER_WIDTH = 7.5

Points = list[tuple[int, float]]


def learning_curves(history: Sequence[Epoch]) -> str:
    """The cost in one panel and the monitors in another, as their scales differ."""
    curves: dict[str, Points] = {COST: []}
    for epoch in history:
        for name, value in epoch.values.items():
            if math.isfinite(value):
                curves.setdefault(name, []).append((epoch.number, value))
    panels = [panel for panel in ({COST: curves.pop(COST)}, curves) if panel]
    height = _PANEL_HEIGHT * len(panels)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#333">',
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
    ]
    for i, panel in enumerate(panels):
        lines += [
            f'<g transform="translate(0 {i * _PANEL_HEIGHT})">',
            *_panel(panel, len(history), best_of(history)),
            "</g>",
        ]
    return "\n".join([*lines, "</svg>\n"])


def _panel(curves: dict[str, Points], epochs: int, best: Epoch | None) -> Iterator[str]:
    values = [value for points in curves.values() for _, value in points]
    levels = _ticks(min([0, *values]), max([0, *values]))
    left, right, top, bottom = _LEFT, _WIDTH - _RIGHT, _TOP, _PANEL_HEIGHT - _BOTTOM

    def x(epoch: float) -> float:
        return round(left + (right - left) * (epoch - 1) / max(1, epochs - 1), 1)

    def y(value: float) -> float:
        return round(bottom - (bottom - top) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    for level in levels:
        yield f'<path d="M{left} {y(level)}H{right}" stroke="#ddd"/>'
        yield _text(left - 8, y(level) + 4, f"{level:g}", "end")
    for tick in sorted({1, *_ticks(0, epochs)}):
        if 1 <= tick <= epochs and tick == int(tick):
            yield _text(x(tick), bottom + 18, f"{tick:g}", "middle")
    yield _text((left + right) / 2, bottom + 36, "epoch", "middle")
    if best:
        place = x(best.number)
        yield f'<path d="M{place} {top}V{bottom}" stroke="#888" stroke-dasharray="4 4"/>'
        yield _text(place, top - 4, "saved", "middle")

    legend = float(left)
    for i, (name, points) in enumerate(curves.items()):
        colour = _COLOURS[i % len(_COLOURS)]
        path = " ".join(f"{x(epoch)},{y(value)}" for epoch, value in points)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for epoch, value in points if len(points) <= _MOST_MARKERS else ():
            yield f'<circle cx="{x(epoch)}" cy="{y(value)}" r="3" fill="{colour}"/>'
        yield f'<path d="M{legend} 16h20" stroke="{colour}" stroke-width="3"/>'
        yield _text(legend + 26, 20, name, "start")
        legend += 46 + _CHARACTER_WIDTH * len(name)


def _ticks(low: float, high: float) -> list[float]:
    """A few round numbers that span the range."""
    high = high if high > low else low + 1
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * k for k in (1, 2, 5, 10) if (high - low) / (power * k) <= 6.001)
    return [i * step for i in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _text(x: float, y: float, text: str, anchor: str) -> str:
    legal = "".join(c for c in text if c.isprintable())  # XML allows no control characters
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(legal)}</text>'
