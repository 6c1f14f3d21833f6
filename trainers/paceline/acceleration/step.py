"""What algorithms call: a gradient step, a forward pass and a target update, each by the fastest path."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from paceline.acceleration.adam import Adam
from paceline.acceleration.device import Tuning

Objective = Callable[[Any], tuple[Sequence[Tensor], dict[str, Tensor]]]


class GradientStep:
    """`objective(batch)` gives one loss per optimiser, and scalar statistics."""

    def __init__(self, objective: Objective, optimizers: Sequence[Adam], tuning: Tuning) -> None:
        self._objective = objective
        self._optimizers = list(optimizers)
        self._tuning = tuning
        self._names: list[str] = []
        self._totals: Tensor | float = 0.0
        self._count = 0

    def prepare(self, batch: Any) -> None:
        """Gets ready for batches of this shape, without changing the weights or the random generator."""

    def __call__(self, batch: Any) -> None:
        with torch.enable_grad():
            losses, statistics = self._objective(batch)
        for loss, optimizer in zip(losses, self._optimizers, strict=True):
            gradients = torch.autograd.grad(loss, optimizer.parameters, retain_graph=True, materialize_grads=True)
            torch._foreach_copy_(optimizer.gradients, gradients)
        self._names = list(statistics)
        if statistics:
            self._totals = self._totals + torch.stack([each.detach() for each in statistics.values()])
        self._count += 1
        for optimizer in self._optimizers:
            optimizer.step()

    def take_means(self) -> dict[str, float]:
        """The mean of each statistic over the steps since the last call."""
        totals, count = self._totals, self._count
        self._totals, self._count = 0.0, 0
        return dict(zip(self._names, (totals / count).tolist())) if isinstance(totals, Tensor) else {}


class Evaluation:
    """A forward pass with no gradient. The number of rows may differ from call to call."""

    def __init__(self, function: Callable[[Any], tuple[Tensor, ...]], tuning: Tuning) -> None:
        self._function = function

    def __call__(self, batch: Any) -> tuple[Tensor, ...]:
        with torch.no_grad():
            return self._function(batch)


class SoftUpdate:
    """Moves each parameter of `target` a fraction `tau` of the way to its counterpart in `source`."""

    def __init__(self, target: nn.Module, source: nn.Module, tau: float) -> None:
        self._targets = [each.detach() for each in target.parameters()]
        self._sources = [each.detach() for each in source.parameters()]
        self._tau = tau

    def __call__(self) -> None:
        torch._foreach_lerp_(self._targets, self._sources, self._tau)
