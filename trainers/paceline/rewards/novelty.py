"""A reward for each observation that is unlike all earlier ones of its episode.

Curiosity and RND pay for what is new to the whole run, which fails when every episode has a new level. This is an
episodic count, with a radius in place of equality (Savinov et al. 2019). It is multiplied by how unusual the
observation is in the whole run, or shuffling things about in the first room would pay as well as leaving it.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from paceline.rewards.gains import RecentGains
from paceline.rewards.signal import Trajectory, Transitions
from paceline.settings import NoveltySettings
from paceline_envs.specs import BehaviorSpec

RADIUS = 0.1  # of the typical distance between two observations
GREATEST_RARITY = 5.0
HISTORY = 256  # observations that an agent's episode is remembered for
MEMORY_STEPS = 20_000  # about how many recent steps set the features' weights
LONGEST_SIDE = 16  # larger images are shrunk
LEAST_VARIANCE = 1e-12


def features_of(observations: Sequence[Tensor]) -> Tensor:
    """[rows, features], from all these sensors."""
    parts = []
    for values in observations:
        if values.dim() == 4 and max(values.shape[2:]) > LONGEST_SIDE:
            height, width = (min(side, LONGEST_SIDE) for side in values.shape[2:])
            values = functional.adaptive_avg_pool2d(values.float(), (height, width))
        parts.append(values.flatten(1).float())
    return torch.cat(parts, 1)


def feature_weights(variance: Tensor, squared_change: Tensor) -> Tensor:
    """Factors that put two unrelated observations about 1 apart.

    A feature counts by how well one step's value predicts the next. For noise that is not at all.
    """
    varies = variance > LEAST_VARIANCE
    variance = variance.clamp(min=LEAST_VARIANCE)
    autocorrelation = (1 - squared_change / (2 * variance)).clamp(min=0) * varies
    return autocorrelation / (2 * variance * autocorrelation.square().sum().clamp(min=1)).sqrt()


def is_new(points: Tensor, count: int) -> Tensor:
    """For each of the last `count` points, whether all before it are further away than the radius."""
    distances = torch.cdist(points[-count:], points)
    not_earlier = torch.ones_like(distances, dtype=torch.bool).triu(len(points) - count)
    return distances.masked_fill(not_earlier, torch.inf).amin(1) > RADIUS


def rarity(points: Tensor) -> Tensor:
    """The squared distance from the run's mean observation, scaled so that it averages 1."""
    return (2 * points.square().sum(1)).clamp(max=GREATEST_RARITY)


class Novelty:
    name = "novelty"
    ends_with_episode = True  # otherwise dying would pay, since everything is new again afterwards
    needs_next_observations = False
    has_network = False

    def __init__(self, settings: NoveltySettings, spec: BehaviorSpec) -> None:
        self.gamma = settings.gamma
        self.strength = settings.strength
        self.sensors = [index for index, sensor in enumerate(spec.sensors) if sensor.role == "policy"]
        size = features_of([torch.zeros(1, *spec.sensors[index].shape) for index in self.sensors]).shape[1]
        self.moments = torch.zeros(3, size)  # each feature's mean, variance and mean squared change in a step
        self.steps = 0
        self.recent = RecentGains()
        self.histories: dict[Hashable, Tensor] = {}

    def trajectory_rewards(
        self, observations: Sequence[Tensor], game_rewards: Tensor, trajectories: Sequence[Trajectory], progress: float
    ) -> Tensor:
        """They fade as the agent succeeds, and also with the run, since some games pay only penalties."""
        features = features_of([observations[index] for index in self.sensors])
        steps = torch.cat([torch.arange(each.rows.start, each.rows.stop) for each in trajectories])
        self.measure(features[steps], features[steps + 1])
        mean, variance, squared_change = self.moments
        weights = feature_weights(variance, squared_change)

        rewards = torch.zeros(len(features))
        for agent, rows, first, last in trajectories:
            earlier = features[:0] if first else self.histories.get(agent, features[:0])
            seen = torch.cat([earlier, features[rows.start : rows.stop + 1]])
            points = (seen - mean) * weights
            count = rows.stop - rows.start
            rewards[rows] = is_new(points, count) * rarity(points[-count:])
            self.histories[agent] = seen[-HISTORY - 1 : -1]  # the closing row comes again, as the next one's first
            self.recent.add(agent, game_rewards[rows], first, last)
        return rewards * self.strength * self.recent.failure_rate * (1 - progress)

    def measure(self, before: Tensor, after: Tensor) -> None:
        self.steps = min(self.steps, MEMORY_STEPS) + len(after)
        share = len(after) / self.steps
        mean = after.mean(0)
        variance = (after - mean).square().mean(0) + (1 - share) * (mean - self.moments[0]).square()
        measured = torch.stack([mean, variance, (after - before).square().mean(0)])
        self.moments = self.moments.lerp(measured, share)

    def rewards(self, batch: Transitions) -> Tensor:
        """A step by itself earns nothing; see `trajectory_rewards`."""
        return torch.zeros_like(batch.rewards)

    def observe(self, observations: tuple[Tensor, ...]) -> None:
        """It measures whole trajectories instead."""

    def update(self, batch: Transitions) -> None:
        """It has no network."""

    def take_statistics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self.moments, "steps": self.steps, "gains": self.recent.gains}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.moments = state["moments"].cpu()
        self.steps = state["steps"]
        self.recent.gains = state["gains"].cpu()
