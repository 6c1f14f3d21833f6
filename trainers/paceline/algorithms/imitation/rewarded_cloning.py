"""Cloning that reads the recordings' rewards: an episode is copied for as long as it beats the agent's own.

This is advantage-weighted imitation (Peng et al. 2019) by whole episodes. As in DQfD (Hester et al. 2018), the policy
studies the recordings before it plays much, and then alongside its own steps however few the recordings are.
"""

import math
from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from paceline.acceleration.backend import Backend
from paceline.algorithms.imitation.cloning import Cloning
from paceline.algorithms.parts.schedules import Schedule
from paceline.data.episodes import EpisodeTracker
from paceline.data.experience import Experience
from paceline.networks.actor import Actor
from paceline.settings import BehaviorSettings
from paceline.workers.messages import TrajectoryBatch
from paceline_envs.errors import PacelineError

RECENT_EPISODES = 32
FIRST_GRADIENT_STEPS = 100
STEPS_PER_GRADIENT_STEP = 48
LEAST_LEAD = 0.02


def leads(recorded: Tensor, own: float) -> Tensor:
    """How far each recorded return is ahead of the agent's, from 0 to 1."""
    return ((recorded - own) / recorded.abs().clamp(min=max(abs(own), 1e-10))).clamp(0, 1)


class RewardedCloning(Cloning):
    def __init__(self, actor: Actor, settings: BehaviorSettings, squashed: bool, backend: Backend) -> None:
        super().__init__(actor, settings, squashed, backend)
        rewards = self.recorded.rewards.cpu()
        if not rewards.any():
            raise PacelineError(
                f"The recordings in {self.settings.demo_path} earned no reward, so use_rewards cannot tell good play "
                "from bad. Delete that key from behavioral_cloning, or record again with the game's rewards on."
            )
        episodes = torch.bucketize(torch.arange(len(rewards)), torch.tensor(self.ends), right=True)
        returns = torch.zeros(len(self.ends)).index_add_(0, episodes, rewards)
        self.returns = returns[episodes[self.sequences[:, 0].cpu()]]  # by sequence
        self.fading = Schedule(1.0, 0.0, self.settings.steps or settings.max_steps)
        self.own_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.episode_tracker = EpisodeTracker()
        self.is_untrained: bool | None = None
        self.owed = 0.0  # gradient steps

    def observe(self, batch: TrajectoryBatch, experience: Experience, age: int) -> None:
        if self.is_untrained is None:
            self.is_untrained = not age
            self.owed = FIRST_GRADIENT_STEPS if self.is_untrained else 0
        self.owed += batch.steps / STEPS_PER_GRADIENT_STEP
        for _, episode in self.episode_tracker.add(batch, experience):
            if episode:
                self.own_returns.append(episode.reward + episode.group_reward)  # a recording has no mates' rewards

    def weights(self) -> Tensor:
        """By sequence. Until enough episodes have ended, a new policy counts as worse and a loaded one as better."""
        known = len(self.own_returns) / RECENT_EPISODES
        usual = sum(self.own_returns) / max(1, len(self.own_returns))
        return known * leads(self.returns, usual) + (1 - known if self.is_untrained else 0)

    def rate_at(self, step: int) -> float:
        lead = float(self.weights().max())
        return self.rate * lead * self.fading.at(step) if lead > LEAST_LEAD else 0.0

    def update(self, step: int, share: float = 1.0) -> None:
        super().update(step, share)
        self.owed %= 1

    def minibatches(self, share: float) -> Iterator[Tensor]:
        count = int(self.owed)
        if self.settings.num_epoch or self.settings.samples_per_update:
            count = math.ceil(self.epochs(share) * self.batches_per_epoch)
        weights = self.weights()
        for _ in range(count):
            drawn = torch.multinomial(weights, self.sequences_per_batch, replacement=True)
            yield self.sequences[drawn.to(self.sequences.device)].ravel()
