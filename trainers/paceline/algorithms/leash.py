"""A limit on how fast a cloned policy may change while its new critic finds its feet.

A clone comes without a critic, and an untrained one's advice is noise. So each early update is shortened until it
moves the policy no further than the steps since the last one allow. That works for any algorithm.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from paceline.algorithms.base import Algorithm
from paceline.algorithms.experience import Experience, take
from paceline.algorithms.sac import SAC
from paceline.networks.actor import Actor
from paceline.networks.distributions import ActionDistribution

SHARE, MOST_STEPS = 0.1, 200_000  # of max_steps
MOST_ROWS, MOST_SHORTENINGS = 256, 4


def divergence(old: ActionDistribution, new: ActionDistribution) -> float:
    """The mean Kullback-Leibler divergence of the new policy from the old."""
    branches = zip(old.probabilities, old.log_probabilities, new.log_probabilities)
    parts = [(chances * (before - after)).sum(1).mean() for chances, before, after in branches]
    if old.gaussian and new.gaussian:
        ratio = old.gaussian.sigma / new.gaussian.sigma
        shift = (old.gaussian.mean - new.gaussian.mean) / new.gaussian.sigma
        parts.append(((ratio**2 + shift**2 - 1) / 2 - ratio.log()).sum(1).mean())
    return float(sum(parts))


class Leash:
    """It does nothing until `attach` is called."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm, self.end = algorithm, min(MOST_STEPS, SHARE * algorithm.settings.max_steps)
        self.before: Actor | None = None
        self.moved_at = 0

    @property
    def is_on(self) -> bool:
        return self.before is not None

    def attach(self, step: int) -> None:
        self.before, self.moved_at = copy.deepcopy(self.algorithm.actor), step

    def reach(self, step: int) -> float:
        """How far the policy may have gone by this step, as the root of a divergence, which adds up like a distance."""
        return float((step / self.end) ** 3)

    @contextmanager
    def holding(self, experience: Experience, step: int) -> Iterator[None]:
        """Put an update inside this."""
        before, actor = self.before if step < self.end else None, self.algorithm.actor
        self.before = before
        if before:
            before.load_state_dict(actor.state_dict())
        yield
        if before and isinstance(self.algorithm, SAC):  # its entropy weight would wind up against a held policy
            self.algorithm.entropy.logs.data.clamp_(max=math.log(self.algorithm.hyperparameters.init_entcoef))
        if before and not all(map(torch.equal, before.parameters(), actor.parameters())):
            self._shorten(before, actor, experience, self.reach(step) - self.reach(self.moved_at))
            self.moved_at = step

    @torch.no_grad()
    def _shorten(self, before: Actor, actor: Actor, experience: Experience, allowed: float) -> None:
        rows, steps = experience.rows, experience.is_step.nonzero().ravel()
        steps = steps[:: len(steps) // MOST_ROWS + 1]
        inputs = self.algorithm.on_device(take((rows.observations, rows.allowed, rows.memory), steps))
        old = before(*inputs)
        for _ in range(MOST_SHORTENINGS):
            distance = max(0.0, divergence(old, actor(*inputs))) ** 0.5
            if distance <= 1.1 * allowed:
                break
            for own, earlier in zip(actor.parameters(), before.parameters()):
                own.lerp_(earlier, 1 - allowed / distance)
