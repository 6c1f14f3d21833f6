"""What every reward signal offers to an algorithm."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor


class Transitions(NamedTuple):
    """Steps as rows. With memory they are whole sequences laid end to end, and some rows are padding."""

    observations: tuple[Tensor, ...]  # per sensor; byte images stay uint8
    actions: Tensor  # [rows, flat size]: continuous values as the algorithm learns them, then one-hots
    rewards: Tensor  # [rows], from the game
    done: Tensor  # [rows]: 1 where the step truly ended its episode, 0 at a time limit
    next_observations: tuple[Tensor, ...]  # empty unless a signal or the algorithm needs them
    mask: Tensor  # [rows]: 0 for padding
    costs: Tensor | None = None  # [rows, limits]


class Trajectory(NamedTuple):
    agent: Hashable
    rows: slice  # of its steps. The row after them has what came next
    first: bool  # it begins its episode
    last: bool  # it ends it


class RewardSignal(Protocol):
    name: str
    gamma: float
    ends_with_episode: bool  # False keeps bootstrapping past an episode's end
    needs_next_observations: bool
    has_network: bool  # that reads observations, and may learn in `update`

    def rewards(self, batch: Transitions) -> Tensor:
        """One reward per row, times the signal's strength, without gradient."""

    def observe(self, observations: tuple[Tensor, ...]) -> None:
        """Called once with each fresh step, for signals that keep a normaliser."""

    def update(self, batch: Transitions) -> None:
        """One gradient step."""

    def take_statistics(self) -> dict[str, float]:
        """Means by TensorBoard tag, over the updates since the last call."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@runtime_checkable
class ScoresTrajectories(Protocol):
    """A signal that needs an episode's steps in order. Its `rewards` are then zeros."""

    def trajectory_rewards(
        self, observations: Sequence[Tensor], game_rewards: Tensor, trajectories: Sequence[Trajectory], progress: float
    ) -> Tensor:
        """One per row. `progress` goes from 0 to 1 over the run."""
