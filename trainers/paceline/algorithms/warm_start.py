"""A slow start for an actor that SAC has inherited.

A skilled policy puts no failures into the empty replay buffer, so the critics forget why it acts as it does. At the
full rate the actor follows them and loses its skill before the game can object.
"""

from collections.abc import Mapping

LONGEST = 10_000  # gradient steps


class WarmStart:
    """Until `begin` is called, the factor is 1."""

    optional, transfers = True, False

    def __init__(self) -> None:
        self.length = self.done = 0

    def begin(self, gradient_steps_in_run: float) -> None:
        self.length, self.done = int(min(LONGEST, gradient_steps_in_run)), 0

    @property
    def factor(self) -> float:
        """For the actor's learning rate."""
        return (self.done / self.length) ** 2 if self.done < self.length else 1.0

    def state_dict(self) -> dict[str, int]:
        return {"length": self.length, "done": self.done}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.length, self.done = state["length"], state["done"]
