"""What a package needs in order to add an algorithm. docs/api.md describes it."""

from paceline.algorithms.base import Algorithm
from paceline.algorithms.experience import Experience
from paceline.rollout.messages import Pace

__all__ = ["Algorithm", "Experience", "Pace"]
