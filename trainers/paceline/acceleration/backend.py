"""All that an algorithm knows about speed. How a step is recorded, compiled and replayed stays behind this."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from paceline.acceleration import device as hardware
from paceline.acceleration.adam import Adam
from paceline.acceleration.cores import available_cores
from paceline.acceleration.helpers import Helpers
from paceline.acceleration.step import ForwardPass, GradientStep, Objective, SoftUpdate
from paceline.settings import BehaviorSettings, TorchSettings
from paceline.tensor_trees import Tree, map_tensors
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)


class Backend(hardware.Tuning):
    """Where one behaviour learns, and the source of its optimizers and steps."""

    step_work = staticmethod(hardware.step_work)

    @classmethod
    def choose(
        cls, torch_settings: TorchSettings, spec: BehaviorSpec, settings: BehaviorSettings, workers: int
    ) -> "Backend":
        """Nothing here depends on timing, so seeded runs repeat."""
        work = cls.step_work(spec, settings)
        device = hardware.find_device(torch_settings.device) if torch_settings.device else hardware.best_device(work)
        if device.type == "cuda":
            torch.backends.cudnn.deterministic = True  # its other convolutions add up in an order that varies
        on_cpu = device.type == "cpu"
        threads = hardware.choose_threads(work, available_cores(), workers) if on_cpu else 1
        may_borrow = on_cpu and threads == 1 and not torch_settings.threads
        bfloat16 = on_cpu and torch_settings.reduced_precision and hardware.bfloat16_is_faster()
        stays_plain = on_cpu and not bfloat16 and hardware.plain_torch_is_fastest(spec, settings)
        backend = cls(
            device,
            capture=torch_settings.capture and not stays_plain,
            bfloat16=bfloat16,
            normalized=settings.network_settings.normalize,
            onednn=on_cpu and hardware.onednn_is_fastest(),
            has_own_modules=bool(settings.network_settings.encoders or settings.network_settings.backbone),
            threads=torch_settings.threads or threads,
            helpers=Helpers(available_cores() if may_borrow else 1, lambda: workers),
        )
        logger.debug("Learning with %s", backend)
        return backend

    def activate(self) -> None:
        """Sets the calling thread up for this behaviour's next work."""
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)

    def optimizer(self, parameters: Iterable[Tensor], rate: float, max_gradient_norm: float | None = None) -> Adam:
        return Adam(parameters, rate, max_gradient_norm)

    def gradient_step(self, objective: Objective, optimizers: Sequence[Adam]) -> GradientStep:
        """`objective(batch)` gives one loss per optimizer, and scalar statistics."""
        return GradientStep(objective, optimizers, self)

    def forward_pass(self, function: Callable[[Any], tuple[Tensor, ...]]) -> ForwardPass:
        return ForwardPass(function, self)

    def target_update(self, target: nn.Module, source: nn.Module, tau: float) -> SoftUpdate:
        return SoftUpdate(target, source, tau)

    def to_device(self, batch: Tree) -> Tree:
        return batch if self.device.type == "cpu" else map_tensors(lambda tensor: tensor.to(self.device), batch)
