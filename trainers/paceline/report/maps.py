"""Paths and heat maps, seen from above."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from PIL import Image

from paceline.report.charts import short

CELLS = 48
LEAST_CELLS = 16
LONGEST_ASPECT = 6  # beyond this the two values are likely in different units, and each fills its side
VIEW = 300  # the longer side, in the drawing's units
GROUND = (128, 139, 156)
BLUE = (59, 125, 237)
ORANGE = (236, 122, 28)
GREEN = (22, 163, 127)
RED = (224, 72, 72)
PURPLE = (143, 102, 224)

Color = tuple[int, int, int]


class MapGrid(NamedTuple):
    """Each field is for x and y."""

    low: np.ndarray
    cell: np.ndarray
    counts: np.ndarray

    @classmethod
    def around(cls, places: np.ndarray, most_cells: int = CELLS) -> "MapGrid":
        """A rare place far away is left outside, or it would squeeze the rest into a corner."""
        low, high = np.percentile(places, [0.5, 99.5], axis=0)
        reach = (high - low).max()
        low = np.maximum(places.min(0), low - reach / 2)
        high = np.minimum(places.max(0), high + reach / 2)
        sides = high - low
        if sides.max() < LONGEST_ASPECT * sides.min() or not sides.all():
            sides = np.full(2, sides.max() or 1.0)
        cell = sides / min(most_cells, max(LEAST_CELLS, np.sqrt(len(places) / 2)))  # or few places would be specks
        for axis in range(2):  # in a game of tiles, a cell is a tile
            gaps = np.diff(np.unique(places[:, axis]))
            if len(gaps) and gaps.min() > cell[axis]:
                cell[axis] = gaps.min()
        return cls(low - 1.5 * cell, cell, np.rint((high - low) / cell).astype(np.int64) + 3)

    def cells(self, places: np.ndarray) -> np.ndarray:
        """Also of places beyond the edge."""
        found: np.ndarray = np.floor((places - self.low) / self.cell).clip(-1e9, 1e9).astype(np.int64)
        return found

    def heat(self, points: np.ndarray) -> np.ndarray:
        """[x, y] sums, from rows of x, y and weight. What lies outside counts at the edge."""
        sums = np.zeros(self.counts)
        np.add.at(sums, tuple(self.cells(points[:, :2]).clip(0, self.counts - 1).T), points[:, 2])
        return sums

    @property
    def view(self) -> np.ndarray:
        size: np.ndarray = self.counts * VIEW / self.counts.max()
        return size

    def drawn(self, places: np.ndarray) -> np.ndarray:
        """In the drawing's units, in which y points down."""
        shares = (places - self.low) / (self.cell * self.counts)
        placed: np.ndarray = (np.column_stack([shares[:, 0], 1 - shares[:, 1]]).clip(-1, 2) * self.view).round(1)
        return placed


def picture_address(pixels: np.ndarray, kind: str = "png") -> str:
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, kind)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def heat_layer(grid: MapGrid, heat: np.ndarray, color: Color, fullest: float | None = None) -> str:
    """Opacity follows the square root, so that rare places show beside common ones."""
    fullest = fullest or float(heat.max()) or 1.0
    opacity = np.where(heat > 0, 0.12 + 0.88 * np.sqrt(heat.clip(0, fullest) / fullest), 0)
    return _layer(grid, opacity, color)


def ground_layer(grid: MapGrid, heat: np.ndarray) -> str:
    return _layer(grid, 0.22 * (heat > 0), GROUND)


def _layer(grid: MapGrid, opacity: np.ndarray, color: Color) -> str:
    pixels = np.dstack([np.broadcast_to(color, (*opacity.shape, 3)), 255 * opacity]).astype(np.uint8)
    address = picture_address(np.ascontiguousarray(pixels.transpose(1, 0, 2)[::-1]))
    width, height = grid.view
    return f'<image width="{width:.1f}" height="{height:.1f}" href="{address}"/>'


def path_layer(grid: MapGrid, paths: Sequence[np.ndarray], color: Color) -> str:
    """A dot marks the end of each."""
    parts = []
    for points in (grid.drawn(path).tolist() for path in paths):
        parts.append(f'<path class="trail" d="M{" ".join(f"{x},{y}" for x, y in points)}"/>')
        parts.append('<circle cx="{}" cy="{}" r="2"/>'.format(*points[-1]))
    return f'<g style="--run: rgb{color}">{"".join(parts)}</g>'


def ring_layer(grid: MapGrid, places: Sequence[np.ndarray]) -> str:
    points = grid.drawn(np.reshape(places, (-1, 2))).tolist()
    return "".join(f'<circle class="ring" cx="{x}" cy="{y}" r="9"/>' for x, y in points)


def map_card(grid: MapGrid, title: str, note: str, layers: str) -> str:
    width, height = grid.view
    high = grid.low + grid.cell * grid.counts
    across, up = map(range_text, zip(grid.low, high))
    return (
        f'<div class="card map"><h4>{escape(title)} <small>{escape(note)}</small></h4>'
        f'<svg viewBox="0 0 {width:.1f} {height:.1f}" role="img" aria-label="{escape(title)}">{layers}</svg>'
        f"<small>→ {across} &nbsp; ↑ {up}</small></div>"
    )


def coordinate(value: float) -> str:
    return short(float(f"{value:.3g}"))


def range_text(ends: Iterable[float]) -> str:
    return " to ".join(dict.fromkeys(map(coordinate, ends)))
