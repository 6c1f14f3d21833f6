"""Behavioural cloning: training the actor to repeat recorded actions, beside whatever the algorithm teaches it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from paceline.acceleration.backend import Backend
from paceline.algorithms.parts.schedules import Schedule
from paceline.data.experience import Experience
from paceline.data.minibatches import shuffled
from paceline.networks.actor import Actor
from paceline.networks.layers import concat, masked_mean
from paceline.rewards.recordings import recorded_transitions
from paceline.rewards.signal import Transitions
from paceline.settings import BehaviorSettings
from paceline.tensor_trees import map_tensors
from paceline.workers.messages import TrajectoryBatch

DEFAULT_EPOCHS = 3
DEFAULT_RATE, DEFAULT_BATCH_SIZE = 3e-4, 256  # for a plug-in that has no such keys
RATE_FLOOR = 1e-10
PADDING = -1


class Cloning:
    def __init__(self, actor: Actor, settings: BehaviorSettings, squashed: bool, backend: Backend) -> None:
        cloning = settings.behavioral_cloning
        memory = settings.network_settings.memory
        assert cloning is not None
        self._actor = actor
        self.settings = cloning
        self.rate = getattr(settings.hyperparameters, "learning_rate", DEFAULT_RATE) * cloning.strength
        self.recorded, self._allowed, self.ends = recorded_transitions(cloning, actor.spec, squashed, backend.device)
        self._length = memory.sequence_length if memory else 1
        self.sequences = cut_sequences(self.ends, self._length).to(backend.device)
        available = len(self.sequences)
        batch_size = cloning.batch_size or getattr(settings.hyperparameters, "batch_size", DEFAULT_BATCH_SIZE)
        self.sequences_per_batch = max(1, min(batch_size // self._length, available))
        per_pass = (
            min(cloning.samples_per_update // self._length, available) if cloning.samples_per_update else available
        )
        self.batches_per_epoch = max(1, per_pass // self.sequences_per_batch)
        self.optimizer = backend.optimizer(actor.parameters(), self.rate)
        self._step = backend.gradient_step(self.objective, [self.optimizer])

    def observe(self, batch: TrajectoryBatch, experience: Experience, age: int) -> None:
        """Called with the agent's own fresh steps. `age` is how many its networks had trained for."""

    def update(self, step: int, share: float = 1.0) -> None:
        """`share` is of the gradient steps that the config asks for."""
        if rate := self.rate_at(step):
            self.optimizer.learning_rate = rate
            for rows in self.minibatches(share):
                self._step(self.batch(rows))

    def rate_at(self, step: int) -> float:
        fade = self.settings.steps
        if not fade or not self.rate:
            return self.rate
        return Schedule(self.rate, RATE_FLOOR, fade).at(step) if step < fade else 0.0

    def epochs(self, share: float) -> float:
        return share * (self.settings.num_epoch or DEFAULT_EPOCHS)

    def minibatches(self, share: float) -> Iterator[Tensor]:
        """The rows of each."""
        sequences = self.sequences
        size = self.sequences_per_batch
        for order in shuffled(len(sequences), size, self.batches_per_epoch, self.epochs(share), sequences.device):
            yield from sequences[order].flatten(1)

    def batch(self, rows: Tensor) -> tuple[Transitions, Tensor]:
        """The steps, and their masks."""
        batch = map_tensors(lambda column: column[rows], self.recorded)
        return batch._replace(mask=(rows != PADDING).float()), self._allowed[rows]

    def objective(self, masked: tuple[Transitions, Tensor]) -> tuple[list[Tensor], dict[str, Tensor]]:
        batch, allowed = masked
        actor = self._actor
        rows = len(batch.mask)
        continuous = actor.spec.actions.continuous
        memory = batch.mask.new_zeros(rows // self._length, actor.memory_size)
        distribution = actor(batch.observations, allowed, memory)
        errors = []
        if continuous:  # a sample rather than the mean, so that the spread shrinks too
            errors.append(torch.square(distribution.sample_continuous()[0] - batch.actions[:, :continuous]).mean(1))
        if branches := distribution.log_probabilities:
            errors.append(-(concat(branches) * batch.actions[:, continuous:]).sum(1) / len(branches))
        loss = masked_mean(sum(errors[1:], errors[0]), batch.mask)
        return [loss], {"Losses/Pretraining Loss": loss}

    def take_statistics(self) -> dict[str, float]:
        return self._step.take_means()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])


def cut_sequences(ends: list[int], length: int) -> Tensor:
    """[sequences, length] row numbers. `ends` is one past each episode's last row; no sequence crosses one."""
    pieces = []
    for start, end in zip([0, *ends], ends):
        pieces += [torch.arange(start, end), torch.full(((start - end) % length,), PADDING)]
    return torch.cat(pieces).view(-1, length)
