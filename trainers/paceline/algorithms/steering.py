"""A learning rate steered by how far updates move the policy, an idea from rsl_rl."""

import math
from collections.abc import Mapping

LEAST_FACTOR, GREATEST_FACTOR = 0.25, 20.0


class Steering:
    def __init__(self, target_kl: float) -> None:
        self.target_kl = self.wanted_kl = target_kl
        self.factor = 1.0

    def rate(self, scheduled: float, initial: float) -> float:
        """The target fades with the schedule, or steering would undo it."""
        self.wanted_kl = self.target_kl * scheduled / initial if initial else 0.0
        return self.factor * scheduled

    def observe(self, kl: float) -> None:
        if math.isfinite(kl):
            # The divergence grows with the square of a step.
            change = min(max(math.sqrt(self.wanted_kl / max(kl, 1e-9)), 0.5), 2.0)
            self.factor = min(max(self.factor * change, LEAST_FACTOR), GREATEST_FACTOR)

    def state_dict(self) -> dict[str, float]:
        return {"factor": self.factor}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self.factor = state["factor"]
