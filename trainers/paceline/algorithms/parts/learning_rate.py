"""A learning rate that adapts to how far updates move the policy, an idea from rsl_rl.

Once a task is solved, its advantages are noise, which standardising blows up to full size. Moving the policy as far as
ever on those unlearns the task, so steps shrink when advantages vary much less than is usual for the run.
"""

import math
from collections.abc import Mapping

LEAST_FACTOR = 0.25
GREATEST_FACTOR = 20.0
# Until an image encoder has learned to see, the policy hardly moves. A rate that went on rising would push all its
# units below zero, and leave the agent blind for good.
GREATEST_IMAGE_FACTOR = 3.0
QUIET = 0.5  # steps shrink below this share of the usual variance
# A policy that hardly varies shows little divergence, however far its weights move. Chasing the full target would
# then raise the rate until the last of its entropy is gone. So below this share of its entropy, the target shrinks.
SURE = 0.3
GREATEST_OVERSHOOT, GREATEST_KL = 10, 0.25  # no update is left to move an action further than either
# A run recovers from a change in the rewards' size within a few times this many updates, and ignores a freak reward.
MEMORY_UPDATES = 1000
GREATEST_SURPRISE = 10


class AdaptiveLearningRate:
    """Without a `target_kl` it gives the scheduled rate."""

    def __init__(self, target_kl: float | None, has_images: bool = False) -> None:
        self.greatest_factor = GREATEST_IMAGE_FACTOR if has_images else GREATEST_FACTOR
        self.target_kl = self.wanted_kl = target_kl or 0.0
        self.factor = 1.0
        self.usual_variance = 0.0
        self.updates = 0.0

    def rate(self, scheduled: float, initial: float, advantage_variance: float) -> float:
        """The target fades with the schedule, or adapting would undo it."""
        if not self.target_kl:
            return scheduled
        signal = self.signal(advantage_variance)
        self.wanted_kl = self.target_kl * signal * scheduled / initial if initial else 0.0
        return self.factor * math.sqrt(signal) * scheduled

    def signal(self, variance: float) -> float:
        """From 1 while there is much to learn, down to 0."""
        if not 0 < variance < math.inf:
            return 1.0
        self.updates = min(self.updates + 1, MEMORY_UPDATES)
        counted = min(variance, GREATEST_SURPRISE * self.usual_variance or variance)
        self.usual_variance += (counted - self.usual_variance) / self.updates
        return min(1.0, variance / (QUIET * self.usual_variance))

    @property
    def greatest_kl(self) -> float:
        if not self.target_kl:
            return GREATEST_KL
        return max(self.target_kl, min(GREATEST_OVERSHOOT * self.target_kl, GREATEST_KL))

    def observe(self, kl: float, randomness: float = 1.0) -> None:
        if self.target_kl and math.isfinite(kl):
            # The divergence grows with the square of a step.
            wanted = self.wanted_kl * min(1.0, max(0.0, randomness) / SURE) ** 2
            change = min(max(math.sqrt(wanted / max(kl, 1e-9)), 0.5), 2.0)
            self.factor = min(max(self.factor * change, LEAST_FACTOR), self.greatest_factor)

    def state_dict(self) -> dict[str, float]:
        return {"factor": self.factor, "usual_variance": self.usual_variance, "updates": self.updates}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self.factor = min(state["factor"], self.greatest_factor)
        self.usual_variance = state.get("usual_variance", 0.0)
        self.updates = state.get("updates", 0.0)
