"""Advantages that lead opposing teams to an equilibrium: magnetic mirror descent (Sokota et al. 2023).

Plain policy gradients answer the opponent's last habit with a habit of their own, for ever. Two penalties damp that:
one on likely choices, which keeps the policy mixed, and one on straying from a magnet, here the average policy. Both
are taken from the advantages, much as in R-NaD (Perolat et al. 2022), so they serve any network and any critic.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from paceline.algorithms.parts.schedules import Schedule
from paceline.data.experience import Experience
from paceline.networks.distributions import ActionDistribution
from paceline.networks.layers import masked_mean, split
from paceline.settings.hyperparameters import OnPolicyHyperparameters

LAST_SHARE = 0.12  # of `unpredictability`, at `max_steps`
LEAST_VALUE_DEVIATION = 1e-3  # the critic too must learn alike at any scale of rewards
SHORT_GAME, LONG_GAME = 4, 100  # in one agent's decisions
GREATEST_LOG_RATIO = 5.0  # a narrow Gaussian gives far larger ones
BARRIER = 0.04  # shared among a branch's choices, in standardised advantages
FEW_CHOICES = 8  # fewer share it as if they were this many
STAKES_MEMORY = 0.9  # the share of earlier updates that is kept, for those in which nobody wins


def length_factor(data: Experience) -> float:
    """Penalties add up over a game, and must not outweigh its result."""
    games = int(data.first.sum())
    length = min(int(data.lengths.sum()) / games, LONG_GAME) if games else LONG_GAME
    return min(1.0, SHORT_GAME / length)


class Stakes:
    """What a decided game is worth: the mean distance of a result from the usual one, weighted by that distance.

    A standard deviation would vanish as games become draws, and the penalties with it.
    """

    def __init__(self) -> None:
        self.distances = self.squares = 0.0

    def measure(self, results: Tensor) -> float:
        distances = (results - results.mean()).abs()
        self.distances = STAKES_MEMORY * self.distances + float(distances.sum())
        self.squares = STAKES_MEMORY * self.squares + float(distances.square().sum())
        return self.squares / self.distances if self.distances else 0.0

    def state_dict(self) -> dict[str, float]:
        return {"distances": self.distances, "squares": self.squares}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self.distances = state["distances"]
        self.squares = state["squares"]


class Magnet:
    def __init__(
        self, hyperparameters: OnPolicyHyperparameters, continuous_actions: int, max_steps: int, device: torch.device
    ) -> None:
        self.unpredictability = hyperparameters.unpredictability
        self.pull = hyperparameters.magnet
        self.least_scale = hyperparameters.advantage_floor or 1e-10
        self.continuous_actions = continuous_actions
        self.exponent = Schedule(0.0, 1.0, max_steps)
        self.temperature = self.unpredictability
        self.stakes = Stakes()
        self.barrier = torch.zeros((), device=device)

    @property
    def is_on(self) -> bool:
        return bool(self.unpredictability or self.pull)

    def follow_schedule(self, step: int) -> None:
        self.temperature = self.unpredictability * LAST_SHARE ** self.exponent.at(step)

    def advantages(
        self, plain: Tensor, rewards: Tensor, log_probs: Tensor, magnet_log_probs: Tensor, data: Experience
    ) -> Tensor:
        """From [rows] to [rows, columns of the log-probabilities], standardised."""
        is_step = data.is_step.to(plain.device)
        totals = rewards.cpu().double().cumsum(0)[~data.is_step]
        stakes = self.stakes.measure(totals.diff(prepend=totals.new_zeros(1)))
        # The pull answers the noise in the advantages, so a game without luck is hardly held back.
        pull = self.pull * plain[is_step].std(correction=0)
        penalties = pull * (log_probs - magnet_log_probs).clamp(-GREATEST_LOG_RATIO, GREATEST_LOG_RATIO)
        branches = slice(self.continuous_actions, None)  # noise in a continuous action only spoils its aim
        penalties[:, branches] += self.temperature * stakes * log_probs[:, branches]
        factor = length_factor(data)
        self.barrier.fill_(BARRIER * factor)
        shaped = plain[:, None] - factor * penalties
        shaped -= shaped[is_step].mean(0)
        return shaped / shaped[is_step].std(correction=0).clamp(min=self.least_scale)

    def added_to(self, loss: Tensor, policy: ActionDistribution, allowed: Tensor, mask: Tensor) -> Tensor:
        """A log barrier. Entropy alone lets a chance fall so low that it takes long to return when it is needed."""
        if not self.unpredictability or not policy.logits:
            return loss
        masks = split(allowed, [branch.shape[1] for branch in policy.logits])
        for legal, logs in zip(masks, policy.log_probabilities):
            loss = loss - self.barrier * masked_mean((legal * logs).sum(1) / legal.sum(1).clamp(min=FEW_CHOICES), mask)
        return loss
