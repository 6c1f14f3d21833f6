"""What the next state is worth, from slow copies of both Q networks, as in SAC's second paper (Haarnoja et al. 2018).

A value network in between must first learn each change of the policy, and adds its own errors to theirs.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from paceline.acceleration.backend import Backend
from paceline.algorithms.popart import PopArt
from paceline.networks.actor import Actor
from paceline.networks.critics import Critic


class QTargets:
    """For continuous actions without memory. The copies are only moments behind, so checkpoints leave them out."""

    def __init__(self, critics: Sequence[Critic], copies: Sequence[Critic], tau: float, backend: Backend) -> None:
        self.critics, self.copies = critics, copies
        self.follow = backend.target_update(nn.ModuleList(copies).requires_grad_(False), nn.ModuleList(critics), tau)
        self.catch_up()

    def catch_up(self) -> None:
        for copy, critic in zip(self.copies, self.critics):
            copy.load_state_dict(critic.state_dict())

    def values(self, observations: Sequence[Tensor], actor: Actor, alpha: Tensor, scale: PopArt) -> Tensor:
        """[rows, signals]: the lesser Q of a fresh action, plus its entropy bonus."""
        no_choices = alpha.new_ones(len(observations[0]), 0)
        actions, log_probs = actor(observations, no_choices).sample_continuous()
        first, second = (copy(observations, actions)[0] for copy in self.copies)
        return scale(torch.minimum(first, second)).squeeze(2) - alpha * log_probs.sum(1, keepdim=True)
