"""What trains beside an algorithm's own losses: the networks of curiosity, GAIL and RND, and behavioural cloning."""

from collections.abc import Callable, Iterable, Sequence

import torch

from paceline.acceleration.backend import Backend
from paceline.algorithms.imitation.cloning import Cloning
from paceline.data.experience import Experience
from paceline.rewards.signal import RewardSignal, Transitions

BATCH_SIZE = 128  # for an algorithm that brings no minibatches of its own


class AuxiliaryLearning:
    """Each method does nothing when the config asks for nothing of its kind."""

    def __init__(self, signals: Sequence[RewardSignal], cloning: Cloning | None, backend: Backend) -> None:
        self.signals = [signal for signal in signals if signal.has_network]
        self.needs_next = any(signal.needs_next_observations for signal in signals)
        self.cloning = cloning
        self.backend = backend

    def train_rewards(self, minibatches: Callable[[], Iterable[Transitions]]) -> None:
        for signal in self.signals:
            for transitions in minibatches():
                signal.update(transitions)

    def clone(self, step: int, share: float = 1.0) -> None:
        if self.cloning:
            self.cloning.update(step, share)

    def follow(self, experience: Experience, step: int, actor_changed: bool) -> None:
        """Both, for an algorithm that calls neither: a pass over the fresh steps, and cloning after each update."""

        def minibatches() -> Iterable[Transitions]:
            steps = experience.is_step.nonzero().ravel()
            for _ in range(0, len(steps), BATCH_SIZE):
                index = steps[torch.randint(len(steps), (BATCH_SIZE,))]
                yield self.backend.to_device(
                    experience.rows.transitions(index, torch.ones(BATCH_SIZE), self.needs_next)
                )

        self.train_rewards(minibatches)
        if actor_changed:
            self.clone(step)
