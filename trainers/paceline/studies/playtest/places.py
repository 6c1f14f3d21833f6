"""Where agents are, from two values of a sensor, and where things happen to them."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from paceline_envs.errors import PacelineError
from paceline_envs.specs import BehaviorSpec, plain_name, stacked_frames

logger = logging.getLogger(__name__)

MOST_POINTS = 200_000


class MapChoice(NamedTuple):
    """What `--map` names."""

    sensor: str
    indices: tuple[int, int]

    @classmethod
    def parse(cls, text: str) -> "MapChoice":
        sensor, _, listed = text.rpartition(":")
        numbers = [each.strip() for each in listed.split(",")]
        if not sensor or len(numbers) != 2 or not all(each.isdecimal() and len(each) < 10 for each in numbers):
            raise PacelineError(
                f"--map is {text!r}. Write a vector sensor's name and two indices into it, as in Debug:0,1."
            )
        if int(numbers[0]) == int(numbers[1]):
            raise PacelineError(f"--map is {text!r}, which gives one index twice. A map needs two values.")
        return cls(sensor.strip(), (int(numbers[0]), int(numbers[1])))

    def axes_by_behavior(self, specs: Mapping[str, BehaviorSpec]) -> dict[str, "MapAxes"]:
        """Of those that have the sensor. Raises if none has."""
        found = {}
        faults = []
        for behavior, spec in specs.items():
            try:
                found[behavior] = self._axes(spec)
            except PacelineError as error:
                faults.append(f"{behavior}: {error}")
        if not found:
            raise PacelineError("\n".join(faults))
        for fault in faults:
            logger.warning("There is no map for %s", fault)
        return found

    def _axes(self, spec: BehaviorSpec) -> "MapAxes":
        index = spec.sensor_index(self.sensor, "--map")
        sensor = spec.sensors[index]
        name = plain_name(sensor.name)
        if sensor.kind != "vector":
            raise PacelineError(f"--map names '{name}', which is not a vector. Add the position to a vector sensor.")
        size = sensor.shape[0] // max(1, stacked_frames(sensor.name))
        if max(self.indices) >= size:
            raise PacelineError(
                f"--map has the index {max(self.indices)}, but the sensor '{name}' has {size} values. "
                "Indices count from 0."
            )
        newest = sensor.shape[0] - size  # Unity stacks the newest frame last
        return MapAxes(index, [newest + each for each in self.indices])


class MapAxes(NamedTuple):
    sensor: int
    columns: list[int]

    def read(self, observations: Sequence[np.ndarray]) -> np.ndarray:
        return observations[self.sensor][:, self.columns]


class PointSample:
    """Weighted places. Once there are too many, each is kept with a lower chance and weighs more."""

    def __init__(self) -> None:
        self.parts = [np.zeros((0, 3))]
        self.count = 0
        self.chance = 1.0
        self.random = np.random.default_rng(0)

    def add(self, places: np.ndarray, weights: np.ndarray | float = 1.0) -> None:
        points = np.column_stack([places, np.broadcast_to(weights, len(places))])
        points = points[self.random.random(len(points)) < self.chance]
        if len(points):
            self.parts.append(points)
            self.count += len(points)
        if self.count > MOST_POINTS:
            self.parts = [np.concatenate(self.parts)[self.random.random(self.count) < 0.5]]
            self.count = len(self.parts[0])
            self.chance /= 2

    def points(self) -> np.ndarray:
        """Rows of x, y and weight."""
        points: np.ndarray = np.concatenate(self.parts) / [1, 1, self.chance]
        return points
