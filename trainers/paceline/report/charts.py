"""Line charts as inline SVG, and means with their intervals as HTML, whose labels can wrap."""

import json
import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple, cast

import numpy as np

HEIGHT = 230
LEFT = 56
RIGHT = 20
TOP = 10
BOTTOM = 26
MOST_POINTS = 300
COLORS = 10


class Line(NamedTuple):
    run: int
    x: Sequence[float]
    y: Sequence[float]
    band: tuple[Sequence[float], ...] = ()  # the lowest and the highest at each x


class Bar(NamedTuple):
    run: int
    label: str
    mean: float | None
    ends: Sequence[float] | None  # of its interval
    text: str  # its value in words


def run_class(run: int) -> str:
    return f'class="color{run % COLORS}" data-run="{run}"'


def chart(title: str, lines: Sequence[Line], unit: str = "steps", width: int = 380, from_zero: bool = True) -> str:
    """Empty if there is no finite point to draw."""
    curves = {line.run: points for line in lines if len(points := _thinned(line))}
    if not curves:
        return ""
    bands = {line.run: [_thinned(line._replace(y=edge)) for edge in line.band] for line in lines}
    everything = np.concatenate([*curves.values(), *(edge for edges in bands.values() for edge in edges)])
    x_low = float(everything[:, 0].min())
    if from_zero:
        x_low = min(0.0, x_low)
    x_high = float(everything[:, 0].max())
    x_high = x_high if x_high > x_low else x_low + 1.0
    y_ticks = _ticks(float(everything[:, 1].min()), float(everything[:, 1].max()))

    def across(x: float) -> float:
        return round(LEFT + (x - x_low) / (x_high - x_low) * (width - LEFT - RIGHT), 1)

    def down(y: float) -> float:
        return round(TOP + (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0]) * (HEIGHT - TOP - BOTTOM), 1)

    parts = []
    for tick in y_ticks:
        parts.append(f'<path class="rule" d="M{LEFT} {down(tick)}H{width - RIGHT}"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{down(tick) + 4}" text-anchor="end">{short(tick)}</text>')
    for tick in _ticks(x_low, x_high):
        if x_low <= tick <= x_high:
            parts.append(f'<text x="{across(tick)}" y="{HEIGHT - 6}" text-anchor="middle">{short(tick)}</text>')
    for run, points in curves.items():
        placed = [(across(x), down(y)) for x, y in points.tolist()]
        readings = json.dumps([[short(x), short(y)] for x, y in points.tolist()], separators=(",", ":"))
        outline = [*bands[run][0].tolist(), *bands[run][1].tolist()[::-1]] if bands[run] else []
        band = f'<polygon class="band" points="{" ".join(f"{across(x)},{down(y)}" for x, y in outline)}"/>'
        parts.append(
            f"<g {run_class(run)} data-readings='{readings}'>{band if outline else ''}"
            f'<polyline points="{" ".join(f"{x},{y}" for x, y in placed)}"/>'
            f'<circle cx="{placed[-1][0]}" cy="{placed[-1][1]}" r="3"/></g>'
        )
    return (
        f'<figure data-unit="{escape(unit)}"><figcaption>{escape(title)} <small>by {escape(unit)}</small></figcaption>'
        f'<svg viewBox="0 0 {width} {HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg></figure>'
    )


def interval_chart(title: str, note: str, bars: Sequence[Bar], mark: float | None = None) -> str:
    """A dot for each mean, on a bar for its interval, with a line at `mark`. Empty if none has a mean."""
    values = [value for bar in bars if bar.mean is not None for value in (bar.mean, *(bar.ends or ()))]
    if not values:
        return ""
    values += [] if mark is None else [mark]
    ticks = _ticks(min(values), max(values))

    def across(value: float) -> str:
        return f"{(value - ticks[0]) / (ticks[-1] - ticks[0]):.2%}"

    rules = "".join(f'<u style="left:{across(tick)}"></u>' for tick in ticks)
    if mark is not None:
        rules += f'<u class="mark" style="left:{across(mark)}"></u>'
    rows = ""
    for bar in bars:
        drawn = ""
        if bar.mean is not None:
            low, high = bar.ends or (bar.mean, bar.mean)
            drawn = f'<i style="left:{across(low)};right:calc(100% - {across(high)})"></i>'
            drawn += f'<b style="left:{across(bar.mean)}"></b>'
        label = f"<p>{escape(bar.label)} <small>{escape(bar.text)}</small></p>"
        rows += f'<div {run_class(bar.run)}>{label}<div class="track">{rules}{drawn}</div></div>'
    axis = "".join(f'<small style="left:{across(tick)}">{short(tick)}</small>' for tick in ticks)
    caption = f"<figcaption>{escape(title)} <small>{escape(note)}</small></figcaption>"
    return f'<figure class="intervals">{caption}{rows}<div class="track">{axis}</div></figure>'


def short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1000 * size:
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0.0:.4g}"  # the sum turns -0 into 0


def _thinned(line: Line) -> np.ndarray:
    """Finite [x, y] rows. Neighbours in a long curve are averaged, which keeps the page small."""
    points = np.column_stack([line.x, line.y]).astype(float)
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) <= MOST_POINTS:
        return cast(np.ndarray, points)
    return np.array([group.mean(axis=0) for group in np.array_split(points, MOST_POINTS)])


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose the range, far enough apart to differ in four digits."""
    least = 0.005 * max(abs(low), abs(high)) or 1.0
    if high - low < least:
        low = low - least
        high = high + least
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 5 >= high - low)
    # Values were stored as float32, so a round one can lie just outside its tick.
    return [index * step for index in range(math.floor(low / step + 1e-3), math.ceil(high / step - 1e-3) + 1)]
