"""Whether an episode finishes stuck in one place or going round in a loop.

Both show in how far apart two of its moments are, by the time between them. When stuck, that stays small. In a loop it
falls again, at the loop's period.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import numpy as np

from paceline.data.playthrough import Playthrough

LONGEST_SIDE = 16  # larger images are thinned out
SHORTEST_TAIL = 16
LONGEST_TAIL = 128
LOOP_DIP = 0.6  # of the greatest distance at any shorter lag
# Two unrelated moments of the game are about 1 apart. Readings such as speed also change on the spot.
STUCK_PLACE = 0.2
STUCK_READINGS = 0.45
ROUNDING = 1e-3
TRAVELLING = 3.3  # in four times as long, a straight path gets 4 times as far, and a random walk twice
LEAST_CORRELATION = 0.25  # between a feature and its value one or two steps later


class Repetition(NamedTuple):
    kind: Literal["loop", "stuck"]
    tail: int  # the last rows, in which it was seen
    period: int = 0


def flat_features(observations: Sequence[np.ndarray]) -> np.ndarray:
    """[rows, features], from all these sensors."""
    parts = []
    for values in observations:
        if values.ndim == 4:
            down, across = (-(-side // LONGEST_SIDE) for side in values.shape[2:])
            values = values[:, :, ::down, ::across]
        parts.append(values.reshape(len(values), -1).astype(np.float32))
    return np.concatenate(parts, 1)


class _Moments:
    """Of each column, over all rows so far."""

    def __init__(self) -> None:
        self.sums = np.zeros((2, 1))
        self.count = 0

    def add(self, rows: np.ndarray) -> None:
        self.sums = self.sums + np.stack([rows.sum(0), np.square(rows).sum(0)])
        self.count += len(rows)

    @property
    def square(self) -> np.ndarray:
        return cast(np.ndarray, self.sums[1] / max(1, self.count))

    @property
    def variance(self) -> np.ndarray:
        return cast(np.ndarray, self.square - np.square(self.sums[0] / max(1, self.count)))


class RepetitionFinder:
    """Goes by the place where there is a map, so that a gait is no loop. Otherwise by all that the agent sees."""

    def __init__(self, has_map: bool) -> None:
        self.has_map = has_map
        self.origin: np.ndarray | None = None  # keeps the sums small, and so exact
        self.values = _Moments()
        self.one_step = _Moments()
        self.two_steps = _Moments()

    def measure(self, episode: Playthrough) -> np.ndarray:
        """Learns how each feature varies in the game. Returns the features of the episode's last unbroken rows."""
        features = episode.places if self.has_map else flat_features(episode.observations)[-episode.unbroken :]
        if self.origin is None:
            self.origin = features[0].astype(np.float64)
        offsets: np.ndarray = features - self.origin
        self.values.add(offsets)
        self.one_step.add(offsets[1:] - offsets[:-1])
        self.two_steps.add(offsets[2:] - offsets[:-2])
        return offsets

    def find(self, episode: Playthrough) -> Repetition | None:
        features = self.measure(episode)
        tail = min(LONGEST_TAIL, episode.decisions // 2, len(features))
        if tail < SHORTEST_TAIL or not (telling := self._telling()).any():
            return None
        distances = distances_by_lag(
            features[-tail:, telling] / np.sqrt(2 * self.values.variance[telling] * telling.sum())
        )
        if period := first_dip(distances[: tail // 3]):  # three times round, or a drift can look like one
            return Repetition("loop", tail, period)
        quarter = len(distances) // 4
        is_travelling = distances[4 * quarter - 1] > TRAVELLING * distances[quarter - 1] + ROUNDING
        is_near = distances.max() < (STUCK_PLACE if self.has_map else STUCK_READINGS)
        return Repetition("stuck", tail) if is_near and not is_travelling else None

    def _telling(self) -> np.ndarray:
        """Which features vary, and are neither noise nor a clock."""
        variance = self.values.variance
        if self.has_map:
            return variance > 1e-12
        is_noise = np.minimum(self.one_step.square, self.two_steps.square) > 2 * variance * (1 - LEAST_CORRELATION)
        is_clock = self.one_step.variance < 1e-4 * self.one_step.square
        return cast(np.ndarray, (variance > 1e-12) & ~is_noise & ~is_clock)


def distances_by_lag(points: np.ndarray) -> np.ndarray:
    """The mean distance between points that are 1, 2, 3... rows apart, up to half their number."""
    points = points - points.mean(0)
    lengths = np.square(points).sum(1)
    pairs = np.sqrt((lengths[:, None] + lengths - 2 * points @ points.T).clip(min=0))
    return np.array([pairs.trace(lag) / (len(points) - lag) for lag in range(1, len(points) // 2)])


def first_dip(distances: np.ndarray) -> int:
    """The lag at the bottom of the first deep dip, or 0."""
    highest = np.maximum.accumulate(distances)
    is_deep = (distances < LOOP_DIP * highest) & (highest > ROUNDING)
    is_bottom = np.append(distances[:-1] <= distances[1:], False)
    lags = np.flatnonzero(is_deep & is_bottom) + 1
    return int(lags[0]) if len(lags) else 0
