"""A limit on how fast a cloned policy may change while its new critic is untrained.

A clone comes without a critic, and an untrained one's advice is noise. So each early update is shortened until it
moves the policy no further than the steps since the last one allow. That works for any algorithm.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from paceline.algorithms.base import Algorithm
from paceline.algorithms.parts.schedules import Schedule
from paceline.algorithms.parts.trust_region import TrustRegion
from paceline.data.experience import Experience

SHARE, MOST_STEPS = 0.1, 200_000  # of max_steps


class CloneKLLimit:
    """It does nothing until `attach` is called."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.end = min(MOST_STEPS, SHARE * algorithm.settings.max_steps)
        self.is_on = False
        self.moved_at = 0

    def attach(self, step: int) -> None:
        self.is_on = True
        self.moved_at = step

    def reach(self, step: int) -> float:
        """How far the policy may have gone by this step, as the root of a divergence, which adds up like a distance."""
        return Schedule(0.0, 1.0, self.end).at(step) ** 3

    @contextmanager
    def holding(self, experience: Experience, step: int) -> Iterator[None]:
        """Put an update inside this."""
        self.is_on = self.algorithm.is_held = self.is_on and step < self.end
        region = TrustRegion(self.algorithm.actor, experience) if self.is_on else None
        yield
        if region and region.has_moved:
            region.enforce((self.reach(step) - self.reach(self.moved_at)) ** 2)
            self.moved_at = step
            if self.algorithm.average:  # it followed the whole update
                self.algorithm.average.restart()
