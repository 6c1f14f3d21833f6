"""A gradient step, a forward pass and a target update, each by the fastest path."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from paceline.acceleration.adam import Adam
from paceline.acceleration.compiler.capture import CAPTURABLE_DEVICES, OutOfRoom, Replay, capture, same_randomness
from paceline.acceleration.compiler.checking import BFLOAT16_TOLERANCE, TOLERANCE, ReplayChecks
from paceline.acceleration.denormals import denormals_flushed
from paceline.acceleration.device import Tuning
from paceline.acceleration.foreach import foreach
from paceline.acceleration.kernels import cpu_kernels
from paceline.tensor_trees import leaves, map_tensors

logger = logging.getLogger(__name__)

MOST_SHAPES = 8
# A batch that outgrows its recording runs in torch. Once so many have, beyond this share, the step is recorded again.
MOST_OUTGROWN = 3
OUTGROWN_SHARE = 1 / 32

Objective = Callable[[Any], tuple[Sequence[Tensor], dict[str, Tensor]]]


@dataclass
class _Captured:
    inputs: list[Tensor]
    replay: Replay
    checks: ReplayChecks
    outgrown: float = 0.0  # batches that needed more room, less their allowed share


class GradientStep:
    """`objective(batch)` gives one loss per optimiser, and scalar statistics.

    The objective is recorded once per batch shape and replayed, so whatever changes between steps must be a tensor
    that is changed in place. The replay is compared with the objective at first, and now and then for as long as it is
    used. An objective that cannot be recorded, or whose replay disagrees with it, runs eagerly from then on.
    """

    def __init__(self, objective: Objective, optimizers: Sequence[Adam], tuning: Tuning) -> None:
        self._objective = objective
        self._optimizers = list(optimizers)
        self._tuning = replace(tuning, onednn=False)  # ONNX Runtime's products are as fast, and need no hand-over
        self._captures: dict[Any, _Captured] = {}
        self._largest_counts: dict[Any, dict[int, float]] = defaultdict(dict)  # what each shape was given room for
        self._may_capture = tuning.capture and tuning.device.type in CAPTURABLE_DEVICES
        self._unreported_failure: str | None = None
        self._uses_bfloat16 = False
        self._names: list[str] = []
        self._statistics = self._totals = torch.zeros(0, device=tuning.device)
        self._count = 0
        self._warm = False
        self.replayed = 0  # how many steps ran captured

    def warm_up(self, example: Callable[[], Any]) -> None:
        """The first call records the step for batches like this, so that the first update need not wait for that.

        It changes neither the weights nor the random generator.
        """
        if not self._warm:
            self._warm = True
            batch = example()
            with denormals_flushed():
                self._captured(batch, leaves(batch))

    def __call__(self, batch: Any) -> None:
        tensors = leaves(batch)
        with denormals_flushed():
            captured = self._captured(batch, tensors)
            try:
                if captured is None:
                    self._store(self._compute(batch))
                elif captured.checks.count_step():
                    self._check(captured, batch)
                else:
                    self._replay(captured, tensors)
                    self.replayed += 1
            except OutOfRoom:
                self._store(self._compute(batch))
                self._note_outgrown(batch, tensors)
            self._totals += self._statistics
            self._count += 1
            for optimizer in self._optimizers:
                optimizer.step()
        if self._unreported_failure:  # only now is it clear that the fault is not the objective's own
            self._report_failure()

    def take_means(self) -> dict[str, float]:
        """The mean of each statistic over the steps since the last call."""
        means = dict(zip(self._names, (self._totals / self._count).tolist())) if self._count else {}
        self._totals.zero_()
        self._count = 0
        return means

    def _compute(self, batch: Any) -> list[Tensor]:
        """Every optimiser's gradients, then the statistics."""
        with torch.enable_grad(), cpu_kernels(self._tuning) as kernels:
            losses, statistics = self._objective(batch)
        self._uses_bfloat16 = kernels.has_rounded
        results: list[Tensor] = []
        for loss, optimizer in zip(losses, self._optimizers, strict=True):
            keep = optimizer is not self._optimizers[-1]
            results += torch.autograd.grad(loss, optimizer.parameters, retain_graph=keep, materialize_grads=True)
        self._names = list(statistics)
        return [*results, torch.stack([each.detach() for each in statistics.values()])] if statistics else results

    def _destinations(self) -> list[Tensor]:
        if len(self._statistics) != len(self._names):
            self._statistics, self._totals = torch.zeros(2, len(self._names), device=self._tuning.device)
        gradients = [gradient for optimizer in self._optimizers for gradient in optimizer.gradients]
        return [*gradients, self._statistics] if self._names else gradients

    def _store(self, results: list[Tensor]) -> None:
        foreach("copy_", self._destinations(), results)

    def _captured(self, batch: Any, tensors: list[Tensor]) -> _Captured | None:
        key = _signature(tensors)
        if self._may_capture and key not in self._captures and len(self._captures) < MOST_SHAPES:
            own = map_tensors(lambda tensor: tensor.detach().clone(memory_format=torch.contiguous_format), batch)
            try:
                replay = capture(
                    lambda: self._compute(own), self._destinations, self._tuning, self._largest_counts[key]
                )
            except Exception as error:  # a fault of the objective itself is raised again by the eager step
                self._give_up(f"it could not be recorded ({error})")
            else:
                checks = ReplayChecks(BFLOAT16_TOLERANCE if self._uses_bfloat16 else TOLERANCE)
                self._captures[key] = _Captured(leaves(own), replay, checks)
        return self._captures.get(key)

    def _replay(self, captured: _Captured, tensors: list[Tensor]) -> None:
        if tensors:
            with torch.no_grad():
                torch._foreach_copy_(captured.inputs, tensors)
        captured.outgrown = max(0.0, captured.outgrown - OUTGROWN_SHARE)
        captured.replay()

    def _note_outgrown(self, batch: Any, tensors: list[Tensor]) -> None:
        key = _signature(tensors)
        self._captures[key].outgrown += 1
        if self._captures[key].outgrown > MOST_OUTGROWN:
            del self._captures[key]
            self._captured(batch, tensors)

    def _check(self, captured: _Captured, batch: Any) -> None:
        """Runs both ways on the same noise. Once a replay has agreed, its result is kept, so checks leave no trace."""
        checks = captured.checks
        is_trusted = checks.has_agreed
        with same_randomness(self._tuning.device):
            expected = self._compute(batch)
        try:
            self._replay(captured, leaves(batch))
        except OutOfRoom:
            raise
        except Exception as error:
            self._give_up(f"its recording could not be replayed ({error})")
        else:
            gradients = sum(len(optimizer.gradients) for optimizer in self._optimizers)
            checks.compare(_each_apart(self._destinations(), gradients), _each_apart(expected, gradients), gradients)
            if checks.has_failed:
                self._give_up(f"its recording gave other gradients than torch, after {self.replayed:,} replays")
        if is_trusted and self._may_capture:
            self.replayed += 1
        else:
            self._store(expected)

    def _give_up(self, reason: str) -> None:
        """For batches of every shape, since they share the cause."""
        self._may_capture = False
        self._captures.clear()
        self._unreported_failure = reason

    def _report_failure(self) -> None:
        name = getattr(self._objective, "__qualname__", "an algorithm")
        if self._tuning.has_own_modules:
            logger.info("Your own module learns in plain torch, without the usual speed-up.")
            logger.debug("That is because %s.", self._unreported_failure)
        else:
            logger.warning(
                "The gradient step of %s runs in plain torch from here on, which is slower, because %s. To use plain "
                "torch from the start, set torch_settings.capture to false.",
                name,
                self._unreported_failure,
            )
        self._unreported_failure = None


def _each_apart(results: list[Tensor], gradients: int) -> list[Tensor]:
    """The statistics come as one vector, in which a large loss would hide an error in a small divergence."""
    return [*results[:gradients], *(each for vector in results[gradients:] for each in vector)]


def _signature(tensors: list[Tensor]) -> Any:
    return tuple([(tensor.shape, tensor.dtype) for tensor in tensors])


class ForwardPass:
    """A forward pass with no gradient. The number of rows may differ from call to call."""

    def __init__(self, function: Callable[[Any], tuple[Tensor, ...]], tuning: Tuning) -> None:
        self._function = function
        self._tuning = tuning

    def __call__(self, batch: Any) -> tuple[Tensor, ...]:
        with torch.no_grad(), denormals_flushed(), cpu_kernels(self._tuning):
            return self._function(batch)

    def map(self, batches: Iterable[Any]) -> list[tuple[Tensor, ...]]:
        """On several cores, if they are free."""
        return self._tuning.helpers.run([partial(self, batch) for batch in batches])


class SoftUpdate:
    """Moves each parameter of `target` a fraction `tau` of the way to its counterpart in `source`."""

    def __init__(self, target: nn.Module, source: nn.Module, tau: float) -> None:
        # The two may share a frozen encoder.
        pairs = [pair for pair in zip(target.parameters(), source.parameters()) if pair[0] is not pair[1]]
        self._targets = [each.detach() for each, _ in pairs]
        self._sources = [each.detach() for _, each in pairs]
        self._tau = tau

    def __call__(self) -> None:
        foreach("lerp_", self._targets, self._sources, self._tau)
