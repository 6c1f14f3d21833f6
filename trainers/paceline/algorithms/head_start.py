"""Higher learning rates at the start of a SAC run, fading as it goes. Kept up, they can unlearn a solved task."""

from paceline.settings import SACHyperparameters
from paceline_envs.specs import ActionSpec

FADING_STEPS = 5000  # gradient steps


class HeadStart:
    """It does nothing with discrete actions: a hurried branch can settle on one choice, and never try another."""

    def __init__(self, hyperparameters: SACHyperparameters, actions: ActionSpec) -> None:
        self.factor = 1.0 if actions.branches else hyperparameters.learning_rate_factor
        self.own_entropy_rate = None if actions.branches else hyperparameters.entropy_learning_rate

    def rates(self, scheduled: float, gradient_steps: int) -> tuple[float, float]:
        """For the networks, and for the entropy coefficients."""
        rate = scheduled * (1 + (self.factor - 1) * max(0.0, 1 - gradient_steps / FADING_STEPS))
        return rate, rate if self.own_entropy_rate is None else self.own_entropy_rate
