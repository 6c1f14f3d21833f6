"""The places and readings that exploring reached, and that lie far outside the model's own play."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paceline.data.playthrough import Playthrough
from paceline.data.rays import ray_layout
from paceline.report.maps import MapGrid
from paceline.report.playtest import GOES, OddReading
from paceline.studies.playtest.places import PointSample
from paceline.studies.playtest.summary import MOST_PATHS, PlaySummary, thinned_path
from paceline_envs.specs import plain_name, stacked_frames

CELLS = 24  # across the model's own ground
# As shares of that ground's width.
WAY_RADIUS = 0.08
OUTSIDE = 0.25
FAR_OUTSIDE = 0.75  # nearer than this, it may well be a corner that the model has no use for
ODD_EXCESS = 0.5  # as a share of a reading's normal range
MOST_TRIPS = 500
MOST_WHOLE = 6  # trips whose episodes are kept
MOST_PLACES = 3
MOST_READINGS = 12
LEAST_FOR_A_WAY = 3  # trips
WAY_SHARE = 0.7


class Trip(NamedTuple):
    """An episode that went far."""

    distance: float
    farthest: np.ndarray
    path: np.ndarray
    episode: Playthrough | None


class OddPlace(NamedTuple):
    farthest: np.ndarray
    way: np.ndarray | None  # where most of the farthest trips passed
    is_far: bool
    episode: Playthrough | None

    @property
    def is_odd(self) -> bool:
        return self.is_far or self.way is not None

    @property
    def mark(self) -> np.ndarray:
        return self.farthest if self.way is None else self.way


class Discoveries:
    def __init__(self, normal: PlaySummary) -> None:
        self.normal = normal
        self.episodes = 0
        self.spoiled = 0
        self.picks: dict[str, Playthrough] = {}
        self.visits = PointSample()
        self.trips: list[Trip] = []  # farthest first
        self.ranges = {
            index: extremes.copy()
            for index, extremes in normal.ranges.items()
            if not ray_layout(
                normal.spec.sensors[index], np.concatenate([e.observations[index] for e in normal.sample])
            )
        }
        self.times_outside = {index: np.zeros(extremes.shape[1], np.int64) for index, extremes in self.ranges.items()}
        self.greatest_excess = ODD_EXCESS
        if normal.has_map:
            places = normal.layers[GOES].points()[:, :2]
            self.grid = MapGrid.around(places, CELLS)
            self.ground = np.unique(self.grid.cells(places), axis=0)

    def add(self, episode: Playthrough) -> None:
        self.episodes += 1
        if not episode.is_finite:
            self.spoiled += 1
            self.picks.setdefault("explored-nan", episode.with_zeros_for_nan())
            return
        for index, extremes in self.ranges.items():
            values = episode.observations[index]
            own = np.stack([values.min(0), values.max(0)])
            excess = self._excess(index, own)
            self.times_outside[index] += excess > ODD_EXCESS
            extremes[:] = np.minimum(extremes[0], own[0]), np.maximum(extremes[1], own[1])
            if excess.max(initial=0) > self.greatest_excess:
                self.greatest_excess = float(excess.max())
                self.picks["reading"] = episode
        if self.normal.has_map:
            self.visits.add(episode.places)
            self._add_trip(episode)

    def _excess(self, index: int, extremes: np.ndarray) -> np.ndarray:
        """Beyond each value's normal range, in widths of that. One that never changed counts as 1 wide, like a flag."""
        low, high = self.normal.ranges[index]
        excess: np.ndarray = np.maximum(low - extremes[0], extremes[1] - high) / np.where(
            high - low > 1e-4, high - low, 1
        )
        return excess

    def _add_trip(self, episode: Playthrough) -> None:
        cells, firsts = np.unique(self.grid.cells(episode.places), axis=0, return_index=True)
        distances = np.linalg.norm(cells[:, None] - self.ground, axis=2).min(1) / self.grid.counts.max()
        if distances.max() < OUTSIDE:
            return
        path = episode.places.copy()
        self.trips.append(Trip(float(distances.max()), path[firsts[distances.argmax()]], path, episode))
        self.trips.sort(key=lambda trip: -trip.distance)
        self.trips[MOST_WHOLE:] = [trip._replace(episode=None) for trip in self.trips[MOST_WHOLE:MOST_TRIPS]]

    def paths(self) -> list[np.ndarray]:
        return [thinned_path(trip.path) for trip in self.trips[:MOST_PATHS]]

    def places(self) -> list[OddPlace]:
        """Farthest first. Trips that went the same way make one place, since a hole lets out in all directions."""
        found: list[OddPlace] = []
        trips = self.trips
        while trips and len(found) < MOST_PLACES:
            first = trips[0]
            way = self._way(
                [trip for trip in trips[:MOST_PATHS] if trip.distance >= min(first.distance / 2, FAR_OUTSIDE)]
            )
            if way is None:
                is_alike = [self._gaps(first.farthest[None], trip.farthest[None])[0] < OUTSIDE for trip in trips]
            else:
                is_alike = [self._gaps(way[None], trip.path)[0] < 2 * WAY_RADIUS for trip in trips]
            found.append(OddPlace(first.farthest, way, first.distance >= FAR_OUTSIDE, first.episode))
            trips = [trip for trip, alike in zip(trips[1:], is_alike[1:]) if not alike]
        return found

    def _gaps(self, places: np.ndarray, path: np.ndarray) -> np.ndarray:
        """From each place to the nearest point of the path, in widths of the model's ground."""
        widths = (places[:, None] - path) / self.grid.cell / self.grid.counts.max()
        gaps: np.ndarray = np.linalg.norm(widths, axis=2).min(1)
        return gaps

    def _way(self, trips: Sequence[Trip]) -> np.ndarray | None:
        """The point of the first trip at which most of them crowd together, if they fan out again beyond it."""
        path = trips[0].path
        gaps = np.array([self._gaps(path, trip.path) for trip in trips])
        best = int(np.minimum(gaps, 2 * WAY_RADIUS).sum(0).argmin())
        ends = np.array([trip.farthest for trip, gap in zip(trips, gaps[:, best]) if gap < WAY_RADIUS])
        if len(ends) < max(LEAST_FOR_A_WAY, WAY_SHARE * len(trips)):
            return None
        is_beyond = np.median(self._gaps(ends, path[best][None])) > OUTSIDE
        fans_out = np.median(self._gaps(ends, ends[:1])) > OUTSIDE
        way: np.ndarray = path[best]
        return way if is_beyond and fans_out else None

    def readings(self) -> list[OddReading]:
        """Furthest out first. Rays are left out, since theirs stay within 0 and 1."""
        found = []
        for index, extremes in self.ranges.items():
            sensor = self.normal.spec.sensors[index]
            newest = sensor.shape[0] - sensor.shape[0] // max(1, stacked_frames(sensor.name))
            excess = self._excess(index, extremes)
            for column in (newest + np.flatnonzero(excess[newest:] > ODD_EXCESS)).tolist():
                name = f"{plain_name(sensor.name) or f'Sensor {index}'} value {column - newest}"
                times = int(self.times_outside[index][column])
                found.append(
                    (excess[column], OddReading(name, self.normal.ranges[index][:, column], extremes[:, column], times))
                )
        return [reading for _, reading in sorted(found, key=lambda pair: -pair[0])[:MOST_READINGS]]
