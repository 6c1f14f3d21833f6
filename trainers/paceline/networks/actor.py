"""The policy network."""

from collections.abc import Sequence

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
        if self.discrete and self.body.boards:
            self._link_cells_to_choices(self.discrete)

    @torch.no_grad()
    def _link_cells_to_choices(self, head: BranchHead) -> None:
        """These are only first weights, so a wrong guess can be unlearned."""
        boards = self.body.boards.values()
        for branch in head.logits.weight[:, -self.body.cells :].split(list(head.branches)):
            for board, weights in zip(boards, branch.split([board.cells for board in boards], 1)):
                if (named := board.named_cells(len(branch))) is not None:
                    weights.copy_(named)

    def forward(
        self, observations: Sequence[Tensor], allowed: Tensor, memory: Tensor | None = None
    ) -> ActionDistribution:
        return self.distribution(self.body(observations, memory=memory)[0], allowed)

    def distribution(self, features: Tensor, allowed: Tensor) -> ActionDistribution:
        gaussian = self.continuous(features) if self.continuous else None
        return ActionDistribution(gaussian, self.discrete(features, allowed) if self.discrete else [], self.squashed)
