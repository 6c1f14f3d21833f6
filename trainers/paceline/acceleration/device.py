"""Where a behaviour learns, and on how many threads. Nothing here depends on timing, so seeded runs repeat."""

from dataclasses import dataclass
from typing import Any

import torch

from paceline_envs.specs import BehaviorSpec


@dataclass(frozen=True)
class Tuning:
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)
    capture: bool = True
    bfloat16: bool = False
    threads: int = 1

    def apply(self) -> None:
        """Sets the calling thread up for this behaviour's next work."""
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)


def choose_tuning(torch_settings: Any, spec: BehaviorSpec, behavior_settings: Any, workers: int) -> Tuning:
    device = torch.device(torch_settings.device or "cpu")
    return Tuning(device, torch_settings.capture, threads=torch_settings.threads or 1)
