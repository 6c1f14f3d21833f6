"""Learning more than once from a rare reward, by imitating the steps that led to it (after Oh et al. 2018).

It keeps the steps before each reward of an episode that gained more than is usual. The nearer a step was to the reward,
the more often it is imitated. As successes become common, the imitation fades.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from paceline.acceleration.backend import Backend
from paceline.data.experience import Experience, take
from paceline.networks.actor import Actor
from paceline.rewards.gains import RecentGains
from paceline.tensor_trees import leaves, map_tensors

DISCOUNT = 0.9
REACH = 32  # steps before a reward. Earlier ones would hardly ever be drawn
CAPACITY = 2048
MOST_PER_EPISODE = 256
BATCH_SIZE = 128
POLICY_STEPS_PER_STEP = 3
# A lone success is mostly luck. Imitated without end, it teaches the agent never to do what it happens to lack.
DRAWS_PER_KEPT_STEP = 128
LEAST_FAILURE_RATE = 0.05


class CreditedSteps(NamedTuple):
    observations: tuple[Tensor, ...]
    allowed: Tensor
    actions: Tensor
    memory: Tensor  # as it was when the step was played
    credit: Tensor  # its discounted rewards to come


def newest(parts: Sequence[CreditedSteps | None], most: int) -> CreditedSteps:
    """The last steps of the parts laid end to end, as a copy."""
    present = [part for part in parts if part is not None]
    columns = iter([torch.cat(pieces)[-most:] for pieces in zip(*map(leaves, present))])
    return map_tensors(lambda _: next(columns), present[0])


def credits(rewards: Tensor) -> Tensor:
    """For each step, the discounted sum of the rewards above 0 that are within reach."""
    ahead = torch.cat([rewards.clamp(min=0), torch.zeros(REACH - 1)]).unfold(0, REACH, 1)
    return ahead @ DISCOUNT ** torch.arange(REACH)


class SelfImitation:
    def __init__(self, actor: Actor, optimizer: Any, strength: float, backend: Backend) -> None:
        """With a strength of 0 it does nothing. It shares the optimizer, since one of its own would undo the fading."""
        self.actor = actor
        self.strength = strength
        self.backend = backend
        self.weight = torch.zeros((), device=backend.device)
        self.gradient_step = backend.gradient_step(self.loss, [optimizer])
        self.recent = RecentGains()
        self.tails: dict[Hashable, CreditedSteps] = {}  # each agent's latest steps, which a reward may yet follow
        self.rewarded: dict[Hashable, CreditedSteps] = {}  # of each open episode
        self.kept: CreditedSteps | None = None
        self.draws_left = 0

    def add(self, experience: Experience) -> None:
        if not self.strength:
            return
        played = experience.rows
        columns = CreditedSteps(played.observations, played.allowed, played.actions, played.memory, played.rewards)
        successes = []
        for agent, rows, first, last in experience.trajectories():
            if first:
                self.tails.pop(agent, None)
                self.rewarded.pop(agent, None)
            self.follow(agent, take(columns, torch.arange(rows.start, rows.stop)))
            gain = self.recent.add(agent, played.rewards[rows], first, last)
            if gain is not None and agent in self.rewarded:
                steps = self.rewarded.pop(agent)
                if gain > self.recent.usual:
                    successes.append(steps)
        if successes:
            self.kept = newest([self.kept, *successes], CAPACITY)
            added = sum(len(each.credit) for each in successes)
            self.draws_left = min(self.draws_left + DRAWS_PER_KEPT_STEP * added, DRAWS_PER_KEPT_STEP * CAPACITY)

    def follow(self, agent: Hashable, fresh: CreditedSteps) -> None:
        """`fresh.credit` still holds the game's rewards."""
        steps = newest([self.tails.get(agent), fresh], REACH + len(fresh.credit))
        steps = steps._replace(credit=credits(steps.credit))
        places = steps.credit.nonzero().ravel()
        start = max(0, len(steps.credit) - REACH)
        if len(places):
            self.rewarded[agent] = newest([self.rewarded.get(agent), take(steps, places)], MOST_PER_EPISODE)
            start = max(start, int(places[-1]) + 1)
        self.tails[agent] = take(steps, torch.arange(start, len(steps.credit)))

    def update(self, policy_steps: float) -> dict[str, float]:
        """Follows that many of the algorithm's gradient steps. Returns statistics."""
        if self.kept is None or self.recent.failure_rate < LEAST_FAILURE_RATE:
            return {}
        self.weight.fill_(self.strength * self.recent.failure_rate)
        count = min(math.ceil(policy_steps / POLICY_STEPS_PER_STEP), self.draws_left // BATCH_SIZE)
        self.draws_left -= count * BATCH_SIZE
        for _ in range(count):
            drawn = torch.multinomial(self.kept.credit, BATCH_SIZE, replacement=True)
            self.gradient_step(self.backend.to_device(take(self.kept, drawn)))
        return self.gradient_step.take_means()

    def loss(self, steps: CreditedSteps) -> tuple[list[Tensor], dict[str, Tensor]]:
        loss = -self.actor(steps.observations, steps.allowed, steps.memory).log_probs(steps.actions).mean()
        return [self.weight * loss], {"Losses/Self-Imitation Loss": loss}
