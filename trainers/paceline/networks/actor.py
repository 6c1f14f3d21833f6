"""The policy network."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from paceline.networks.backbone import Backbone
from paceline.networks.distributions import ActionDistribution
from paceline.networks.heads import BranchHead, GaussianHead
from paceline.settings import NetworkSettings
from paceline_envs.errors import PacelineError
from paceline_envs.specs import BehaviorSpec


class Actor(nn.Module):
    """A squashed actor (SAC) passes its continuous actions through tanh."""

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, squashed: bool = False) -> None:
        super().__init__()
        if not spec.actions.flat_size:
            raise PacelineError("The behaviour has no actions. Give it some in its Behavior Parameters component.")
        self.spec = spec
        self.squashed = squashed
        self.body = Backbone(spec.sensors, settings)
        self.memory_size = self.body.memory_size
        self.choice_cutoff = settings.choice_cutoff  # only the exported model obeys it
        inputs = self.body.output_size
        actions = spec.actions
        self.continuous = GaussianHead(inputs, actions.continuous, squashed) if actions.continuous else None
        self.discrete = BranchHead(inputs, actions.branches) if actions.branches else None
        self.link_cells_to_choices(self.body.boards)

    @torch.no_grad()
    def link_cells_to_choices(self, sensors: Collection[int]) -> None:
        """For these sensors' boards. They are only first weights, so a wrong guess can be unlearned."""
        if not self.discrete or not sensors:
            return
        boards = self.body.boards
        for branch in self.discrete.logits.weight[:, -self.body.cells :].split(list(self.discrete.branches)):
            for index, weights in zip(boards, branch.split([board.cells for board in boards.values()], 1)):
                if index in sensors and (named := boards[index].named_cells(len(branch))) is not None:
                    weights.copy_(named)

    def forward(
        self, observations: Sequence[Tensor], allowed: Tensor, memory: Tensor | None = None
    ) -> ActionDistribution:
        return self.distribution(self.body(observations, memory=memory)[0], allowed)

    def distribution(self, features: Tensor, allowed: Tensor) -> ActionDistribution:
        gaussian = self.continuous(features) if self.continuous else None
        return ActionDistribution(gaussian, self.discrete(features, allowed) if self.discrete else [], self.squashed)
