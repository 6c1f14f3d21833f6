"""The game's own reward."""

from typing import Any

from torch import Tensor

from paceline.rewards.signal import Transitions
from paceline.settings import RewardSignalSettings


class Extrinsic:
    name = "extrinsic"
    ends_with_episode = True
    needs_next_observations = False
    has_network = False

    def __init__(self, settings: RewardSignalSettings) -> None:
        self.gamma = settings.gamma
        self.strength = settings.strength

    def rewards(self, batch: Transitions) -> Tensor:
        return batch.rewards * self.strength

    def observe(self, observations: tuple[Tensor, ...]) -> None:
        """It keeps no normaliser."""

    def update(self, batch: Transitions) -> None:
        """It has nothing to learn."""

    def take_statistics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """It has no state."""
