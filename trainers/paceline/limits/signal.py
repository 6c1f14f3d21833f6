"""One limit as a reward signal. Its critic learns the cost alone, so the weight can change without misleading it."""

import math
from collections.abc import Hashable
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import Tensor

from paceline.limits.controller import FadingMoments, WeightController
from paceline.limits.sources import LimitSource
from paceline.rewards.signal import Transitions
from paceline.workers.messages import NO_LESSON, TrajectoryInfo

# Rewards are scaled for values of about this size, like those of the game's own that share the critic's layers.
VALUE_SIZE = 0.3
LASTING_STEPS = 6  # about how many steps' costs add up in a value
# A mean over steps can be lowered by dawdling, and a sum by dying. An agent that looks only this much less far ahead
# for the cost than for the reward gains little by either.
SHORTER_SIGHT = 5


class LimitSignal:
    ends_with_episode = True
    needs_next_observations = False
    has_network = False

    def __init__(self, name: str, source: LimitSource, column: int, gamma: float) -> None:
        self.name = name
        self.source = source
        self.limit = source.limit
        self.column = column  # of the costs
        self.gamma = gamma if self.limit.per == "episode" else gamma**SHORTER_SIGHT
        if source.reads_actions:
            self.gamma = 0.0  # an action is blamed for the two changes that it is part of
        self.controller = WeightController(self.limit.sign * self.limit.bound)
        self.step_size = VALUE_SIZE if source.reads_actions else VALUE_SIZE / LASTING_STEPS  # of a step's reward
        self.episode_steps = 1.0
        self.open_sums: dict[Hashable, float] = {}

    def measure(self, read: np.ndarray, info: TrajectoryInfo, agents: list[Hashable]) -> tuple[np.ndarray, np.ndarray]:
        """From what the source read in each row: each row's cost, and the values whose mean the limit bounds."""
        closing = np.cumsum(info.lengths + 1) - 1
        is_measured = np.ones(len(read), bool)
        is_measured[closing] = False
        values = np.roll(read, -1)
        if self.source.reads_actions:
            is_measured[closing[info.last] - 1] = False  # no decision follows an episode's last
            values = self.source.change(read, values)
        values = costs = np.where(is_measured, values, np.float32(0))
        if self.source.reads_actions:
            costs = (values + np.roll(values, 1)) / np.maximum(1, is_measured.astype(int) + np.roll(is_measured, 1))
        if self.limit.per == "step":
            return self.limit.sign * costs, values[is_measured]
        sums = np.add.reduceat(values.astype(np.float64), closing - info.lengths)
        return self.limit.sign * costs, self._finished_episodes(sums, info, agents)

    def _finished_episodes(self, sums: np.ndarray, info: TrajectoryInfo, agents: list[Hashable]) -> np.ndarray:
        finished = []
        for agent, total, first, last, lesson in zip(agents, sums, info.first, info.last, info.lessons):
            earlier = self.open_sums.pop(agent, 0.0)
            total = total if first else total + earlier
            if not last:
                self.open_sums[agent] = total
            elif lesson != NO_LESSON:
                finished.append(total)
        return np.array(finished)

    @property
    def scale(self) -> float:
        """The reward for one unit less of cost."""
        controller = self.controller
        if self.limit.per == "step":
            return self.step_size / controller.spread
        size = math.hypot(controller.usual.mean, controller.spread)
        return VALUE_SIZE / size * (self.episode_steps if self.source.reads_actions else 1)

    def rewards(self, batch: Transitions) -> Tensor:
        """A step is charged for what it costs beyond a good one, so no step earns a bonus for merely passing."""
        assert batch.costs is not None
        controller = self.controller
        center = 0.0
        if self.limit.per == "step":
            center = max(controller.lowest, controller.recent.mean - controller.spread) if controller.usual.count else 0
        scale = self.scale if controller.usual.count else 0.0
        return (center - batch.costs[:, self.column]) * scale

    def observe(self, observations: tuple[Tensor, ...]) -> None:
        """It keeps no normaliser."""

    def update(self, batch: Transitions) -> None:
        """It has no network."""

    def take_statistics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"subject": self.limit.subject, "controller": asdict(self.controller)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A new bound keeps the weight, and tightens from where the agent is. Another subject starts afresh."""
        if state["subject"] != self.limit.subject:
            return
        saved = dict(state["controller"])
        saved |= {key: FadingMoments(**saved[key]) for key in ("recent", "settled", "usual")}
        if saved["bound"] != self.controller.bound:
            saved |= {"bound": self.controller.bound, "first_excess": None, "progress": 0.0}
        self.controller = WeightController(**saved)
