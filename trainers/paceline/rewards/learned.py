"""What curiosity, RND and GAIL share: a network, its optimiser and their saved state."""

from typing import Any

import attrs
from torch import Tensor

from paceline.acceleration.backend import Backend
from paceline.networks.backbone import Backbone
from paceline.networks.normalizer import Normalizers
from paceline.rewards.signal import Transitions
from paceline.settings import CuriositySettings, GAILSettings, NetworkSettings, RNDSettings
from paceline_envs.specs import BehaviorSpec

Losses = tuple[list[Tensor], dict[str, Tensor]]


def memoryless_body(
    spec: BehaviorSpec, settings: NetworkSettings, extra_size: int = 0, normalizers: Normalizers | None = None
) -> Backbone:
    return Backbone(spec.sensors, attrs.evolve(settings, memory=None), extra_size, normalizers)


class LearnedSignal:
    """`network` is a module with a `body`, and the methods `reward(batch)` and `objective(batch)`."""

    name: str
    ends_with_episode = False  # otherwise ending an episode would cost the agent all the novelty still to come
    needs_next_observations = False
    has_network = True

    def __init__(
        self, network: Any, settings: CuriositySettings | GAILSettings | RNDSettings, backend: Backend
    ) -> None:
        self.gamma = settings.gamma
        self.strength = settings.strength
        self.network = network.to(backend.device)
        self.optimizer = backend.optimizer(network.parameters(), settings.learning_rate)
        self._step = backend.gradient_step(self.network.objective, [self.optimizer])
        self._reward = backend.forward_pass(lambda batch: (self.network.reward(batch),))

    def rewards(self, batch: Transitions) -> Tensor:
        return self._reward(batch)[0] * self.strength

    def observe(self, observations: tuple[Tensor, ...]) -> None:
        self.network.body.normalizers.update(observations)

    def update(self, batch: Transitions) -> None:
        self._step(batch)

    def take_statistics(self) -> dict[str, float]:
        return self._step.take_means()

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
