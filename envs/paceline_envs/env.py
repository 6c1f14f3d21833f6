"""The Env protocol: a game asks for actions, and is answered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

import numpy as np

from paceline_envs.specs import BehaviorSpec

# An environment parameter. While it is a Team Id, the game's own script should play every other team. Otherwise -1.
SCRIPTED_AGAINST = "scripted_against"


class Steps(NamedTuple):
    """What the agents of one behaviour and team report, one row each, in the order it happened.

    An id can appear twice, usually ending one episode and then starting the next. The receiver may keep the arrays.
    """

    behavior: str
    team: int
    spec: BehaviorSpec
    ids: np.ndarray  # integers
    observations: Sequence[np.ndarray]  # per sensor, [rows, *shape] of its dtype
    rewards: np.ndarray  # float32, earned since the agent's previous row
    done: np.ndarray  # bool: the episode's last row, which takes no action
    interrupted: np.ndarray  # bool: done because time ran out
    allowed: np.ndarray | None = None  # bool [rows, choices]; None allows all
    group_ids: np.ndarray | None = None  # integers, 0 for no group; None when no row has a group
    group_rewards: np.ndarray | None = None  # float32; None when all are zero

    @property
    def total_rewards(self) -> np.ndarray:
        """The agent's own and its group's."""
        return self.rewards if self.group_rewards is None else self.rewards + self.group_rewards


class Actions(NamedTuple):
    """One row for each row of a Steps that is not done, in its order."""

    continuous: np.ndarray  # float32 [rows, continuous], within -1..1
    discrete: np.ndarray  # integers [rows, branches]


@dataclass(frozen=True)
class Sampler:
    """An environment parameter. The game draws from it at each read."""

    kind: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    values: tuple[float, ...]  # (value,), (min, max), (mean, deviation) or (min, max, min, max, ...)
    seed: int = 0


class Aggregation(IntEnum):
    """How a statistic's samples become one point. The numbers are Unity's."""

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


class Statistic(NamedTuple):
    name: str
    value: float
    aggregation: Aggregation = Aggregation.AVERAGE


class Env(Protocol):
    """Call `reset`, then alternate `receive` with `send` or `reset`.

    `send` and `reset` return without waiting for the game, so the caller can work while the game does.
    """

    def reset(self) -> None:
        """Restart every agent. Open episodes get no last row, and ids may be reused."""

    def receive(self, timeout: float) -> Sequence[Steps] | None:
        """The game's next request, without empty Steps, or None if it has not come within `timeout` seconds.

        Raises EnvStopped when a running game is gone, and PacelineError when it cannot start or cannot be served.
        """

    def send(self, actions: Sequence[Actions]) -> None:
        """Answer the last request, with one Actions for each of its Steps."""

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """These reach the game with the next `send` or `reset`."""

    def take_statistics(self) -> list[Statistic]:
        """What the game has reported since the last call."""

    def close(self) -> None:
        """Stop the game and free its port. Safe to call twice."""
