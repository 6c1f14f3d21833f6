"""A reward signal of the user's own: the class that they write, and what makes it a signal."""

import inspect
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from paceline.acceleration.backend import Backend
from paceline.rewards.signal import Transitions
from paceline.settings.behavior import OwnSignalSettings
from paceline.settings.plugins import describe_error, load_subclass
from paceline_envs.errors import PacelineError
from paceline_envs.specs import BehaviorSpec


class Reward(nn.Module):
    """A subclass defines `forward`. Its constructor takes the behaviour's spec, and the config's `options`."""

    ends_with_episode = True  # False keeps bootstrapping past an episode's end, as suits a bonus for novelty

    def __init__(self, spec: BehaviorSpec) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, batch: Transitions) -> Tensor:
        """One reward for each row. SAC asks again each time that it replays a step."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, batch)")

    def loss(self, batch: Transitions) -> Tensor | None:
        """For a reward that learns: each row's loss, which Adam lowers."""
        return None


class OwnSignal:
    needs_next_observations = True
    has_network = True

    def __init__(self, name: str, settings: OwnSignalSettings, spec: BehaviorSpec, backend: Backend) -> None:
        self.name = name
        self.settings = settings
        self.gamma = settings.gamma
        self.module = self._construct(spec).to(backend.device).eval()
        self.ends_with_episode = self.module.ends_with_episode
        trained = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(trained, settings.learning_rate) if trained else None
        self.losses: list[float] = []

    def _construct(self, spec: BehaviorSpec) -> Reward:
        kind = load_subclass(self.settings.type, Reward)
        try:
            inspect.signature(kind).bind(spec, **self.settings.options)
        except TypeError as error:
            raise self._fault(f"cannot be built from the behaviour's spec and these options: {error}") from error
        try:
            return kind(spec, **self.settings.options)
        except Exception as error:
            raise self._fault(f"raised {describe_error(error)}") from error

    def _per_row(self, method: str, batch: Transitions) -> Tensor | None:
        try:
            values = getattr(self.module, method)(batch)
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:
            raise self._fault(f"raised {describe_error(error)}") from error
        if values is None and method == "loss":
            return None
        rows = len(batch.mask)
        if not isinstance(values, Tensor) or values.shape not in ((rows,), (rows, 1)):
            found = f"the shape {list(values.shape)}" if isinstance(values, Tensor) else f"a {type(values).__name__}"
            raise self._fault(f"must return a tensor with a number for each of {rows} rows from {method}, not {found}")
        values = torch.where(batch.mask > 0, values.reshape(rows).to(batch.mask.device, torch.float32), 0.0)
        if not values.isfinite().all():
            raise self._fault(f"returned NaN or infinity from {method}")
        return values

    def _fault(self, what: str) -> PacelineError:
        return PacelineError(f"The reward signal '{self.name}' ({self.settings.type}) {what}.")

    @torch.no_grad()
    def rewards(self, batch: Transitions) -> Tensor:
        rewards = self._per_row("forward", batch)
        assert rewards is not None
        return rewards * self.settings.strength

    def observe(self, observations: tuple[Tensor, ...]) -> None:
        """It keeps no normaliser."""

    @torch.enable_grad()
    def update(self, batch: Transitions) -> None:
        if self.optimizer is None:
            return
        self.module.train()
        losses = self._per_row("loss", batch)
        self.module.eval()
        if losses is None:
            return
        loss = losses.sum() / batch.mask.sum().clamp(min=1)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.losses.append(loss.item())

    def take_statistics(self) -> dict[str, float]:
        means = {f"Losses/{self.name.capitalize()} Loss": fmean(self.losses)} if self.losses else {}
        self.losses.clear()
        return means

    def state_dict(self) -> dict[str, Any]:
        """Without the optimiser's settings, so that a changed `learning_rate` acts after a resume."""
        moments = self.optimizer.state_dict()["state"] if self.optimizer else {}
        return {"module": self.module.state_dict(), "moments": moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["module"])
        if self.optimizer:
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["moments"]})
