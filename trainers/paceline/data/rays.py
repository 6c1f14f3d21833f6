"""Recognising a Ray Perception Sensor from its values, since Unity sends it as a plain vector.

Each ray has a flag for each tag, then one for a miss, and then the distance, which is 1 for a miss.
"""

from typing import NamedTuple

import numpy as np

from paceline_envs.specs import SensorSpec, stacked_frames

MOST_TAGS = 30


class RayLayout(NamedTuple):
    width: int  # values for each ray
    order: list[int]  # the rays from right to left

    def rays(self, values: np.ndarray) -> np.ndarray:
        """[rows, rays, width] of the newest frame, from right to left."""
        newest = values[:, -len(self.order) * self.width :]
        return newest.reshape(len(values), -1, self.width)[:, self.order]


def ray_layout(sensor: SensorSpec, values: np.ndarray) -> RayLayout | None:
    """None if these rows are not of rays."""
    size = sensor.shape[0] // max(1, stacked_frames(sensor.name))
    is_named = "ray" in sensor.name.casefold()
    for width in range(2 if is_named else 3, MOST_TAGS + 3) if sensor.kind == "vector" else ():
        count, rest = divmod(size, width)
        if rest or count < (1 if is_named else 3):
            continue
        rays = values[:, -size:].reshape(len(values), count, width)
        distances = rays[..., -1]
        if _are_rays(rays) and (is_named or ((distances > 0) & (distances < 1)).any()):
            return RayLayout(width, _order(distances))
    return None


def _are_rays(rays: np.ndarray) -> bool:
    flags = rays[..., :-1]
    distances = rays[..., -1]
    return bool(
        ((flags == 0) | (flags == 1)).all()
        and flags.sum(-1).max() <= 1
        and ((distances >= 0) & (distances <= 1)).all()
        and (distances[flags[..., -1] == 1] == 1).all()
        and (distances > 0).mean() > 0.8  # or they are flags too, and the width is a fraction of the true one
    )


def _order(distances: np.ndarray) -> list[int]:
    """Rays alternate from the middle outwards unless the game turns that off. Neighbours see much the same."""
    count = distances.shape[1]
    alternating = [*reversed(range(1, count, 2)), *range(0, count, 2)]
    return min(alternating, list(range(count)), key=lambda order: float(np.abs(np.diff(distances[:, order])).sum()))
