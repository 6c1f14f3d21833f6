"""An agent that learns, while it plays, to reach what it has not seen. It is PPO, paid by the novelty bonus alone.

Fresh noise at each step cancels itself out, so the agent shivers on the spot, and the bonus alone tends to settle on
one corner. So its noise is wide, and is held for a while, which takes it to walls and along them. Some episodes
are left to the noise alone, so that what it learns never keeps it away from anywhere.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from paceline.acceleration.backend import Backend
from paceline.algorithms.ppo import PPO
from paceline.export.models import acting_model
from paceline.inference.acting import ModelRunner, SampledActions, open_session
from paceline.inference.scoring import Entrant
from paceline.rewards.novelty import Novelty
from paceline.settings.behavior import NoveltySettings
from paceline.settings.reader import read_settings
from paceline.studies.playtest.places import MapAxes
from paceline.studies.playtest.repetition import flat_features
from paceline.studies.playtest.watching import is_played_by
from paceline.workers.messages import BehaviorTeam
from paceline.workers.screening import LARGEST_NUMBER, rounds, select
from paceline.workers.trajectories import Trajectories
from paceline_envs.env import Actions, Steps
from paceline_envs.specs import BehaviorSpec, SensorSpec

BATCH_STEPS = 256
LED_SHARE = 0.5  # of episodes, in which the model plays first, since it can reach parts of a level that take skill
UNTRAINED_SHARE = 0.5
HOLDS = (1, 4, 16, 32)  # each episode takes one, as the mean number of decisions for which noise is held
SIGMA = 2.5  # at the start; 3 is an action's bound
SETTINGS = {
    "recipe": "efficient",
    "hyperparameters": {"batch_size": 256, "buffer_size": 4096, "learning_rate": 0.001, "beta": 0.01},
    "network_settings": {"hidden_units": 64, "normalize": True},
    "reward_signals": {"novelty": {"strength": 1.0}},
    "max_steps": 10**9,  # so that neither the bonus nor the learning rate fades
    "time_horizon": 32,
}


class HeldNoiseRunner(ModelRunner):
    def __init__(self, spec: BehaviorSpec, random: np.random.Generator) -> None:
        super().__init__(spec, False, random)
        self.holds: dict[int, int] = defaultdict(lambda: int(random.choice(HOLDS)))
        self.held: dict[int, np.ndarray] = {}
        self.deciding: list[int] = []

    def forget(self, ids: np.ndarray) -> None:
        for agent in ids.tolist():
            self.holds.pop(agent, None)
            self.held.pop(agent, None)

    def decide(self, ids: np.ndarray, observations: Sequence[np.ndarray], allowed: np.ndarray | None) -> SampledActions:
        self.deciding = ids.tolist()
        return super().decide(ids, observations, allowed)

    def _draw_noise(self, count: int) -> np.ndarray:
        for agent, fresh, chance in zip(self.deciding, super()._draw_noise(count), self.random.random(count)):
            if agent not in self.held or chance < 1 / self.holds[agent]:
                self.held[agent] = fresh
        return np.array([self.held[agent] for agent in self.deciding])


@dataclass
class _Plan:
    """For one episode."""

    lead: int  # the model's decisions that remain
    runner: HeldNoiseRunner


class Explorer:
    """A Driver. It sees every sensor. Where there is a map, only a new place pays."""

    def __init__(self, entrant: Entrant, spec: BehaviorSpec, axes: MapAxes | None, lead: int, seed: int) -> None:
        """The model leads for up to `lead` decisions."""
        self.entrant = entrant
        self.axes = axes
        self.longest_lead = lead
        self.random = np.random.default_rng(seed)
        blank = self._view([np.zeros((1, *sensor.shape), np.float32) for sensor in spec.sensors])
        sensors = tuple(SensorSpec(name, values.shape[1:]) for name, values in zip(("Seen", "Place"), blank))
        self.spec = BehaviorSpec(sensors, spec.actions)
        run = read_settings({"behaviors": {"Explorer": SETTINGS}, "torch_settings": {"device": "cpu"}})
        settings = run.behaviors["Explorer"]
        backend = Backend.choose(run.torch_settings, self.spec, settings, workers=1)
        backend.activate()
        torch.manual_seed(seed)
        self.algorithm = PPO(self.spec, settings, backend)
        if axes:
            self.algorithm.signals = [Novelty(NoveltySettings(strength=1.0), self.spec.with_training_sensors(["Seen"]))]
        if (head := self.algorithm.actor.continuous) and isinstance(head.log_sigma, torch.Tensor):
            head.log_sigma.data.fill_(math.log(SIGMA))
        self.runner = HeldNoiseRunner(self.spec, self.random)
        self._publish()
        self.untrained = HeldNoiseRunner(self.spec, self.random)
        self.untrained.use(self.runner.session)
        self.trajectories = Trajectories(BehaviorTeam(entrant.behavior, 0), settings.time_horizon)
        self.plans: dict[int, _Plan] = defaultdict(self._draw_plan)  # by agent
        self.decisions = 0  # the model's too
        self.learned_at = 0

    def covers(self, steps: Steps) -> bool:
        return is_played_by(self.entrant, steps)

    def forget(self) -> None:
        self.trajectories.drop_all()
        self._forget(np.array(list(self.plans)))

    def steer(self, steps: Steps, actions: Actions) -> Actions:
        unpaid = np.zeros(len(steps.ids), np.float32)
        seen = steps._replace(observations=self._view(steps.observations), rewards=unpaid, group_rewards=None)
        answer = Actions(actions.continuous.copy(), actions.discrete.copy())
        answered = 0
        for ending, deciding in rounds(seen):
            if ending is not None:
                self.trajectories.end(ending)
                self._forget(ending.ids)
            if deciding is not None:
                rows = slice(answered, answered + len(deciding.ids))
                self._decide(deciding, Actions(answer.continuous[rows], answer.discrete[rows]))
                answered = rows.stop
        self.decisions += answered
        if self.decisions - self.learned_at >= BATCH_STEPS:
            self._learn()
        return answer

    def _view(self, observations: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Its own sensors: all that the game shows, and the place if there is a map."""
        parts = [flat_features(observations), *([self.axes.read(observations)] if self.axes else [])]
        return [np.where(np.abs(values) < LARGEST_NUMBER, values, np.float32(0)) for values in parts]

    def _draw_plan(self) -> _Plan:
        lead = int(self.random.integers(self.longest_lead + 1)) if self.random.random() < LED_SHARE else 0
        return _Plan(lead, self.untrained if self.random.random() < UNTRAINED_SHARE else self.runner)

    def _forget(self, ids: np.ndarray) -> None:
        for agent in ids.tolist():
            self.plans.pop(agent, None)
        self.runner.forget(ids)
        self.untrained.forget(ids)

    def _decide(self, steps: Steps, answer: Actions) -> None:
        """Overwrites the answer for the agents that the model no longer leads."""
        plans = [self.plans[agent] for agent in steps.ids.tolist()]
        for plan in plans:
            plan.lead -= 1
        for runner in self.runner, self.untrained:
            rows = np.flatnonzero([plan.lead < 0 and plan.runner is runner for plan in plans])
            if len(rows):
                own = select(steps, rows)
                decision = runner.decide(own.ids, own.observations, own.allowed)
                answer.continuous[rows], answer.discrete[rows] = decision.sent
                if runner is self.runner:
                    self.trajectories.decide(own, decision.columns, lesson=0, match=0)

    def _learn(self) -> None:
        self.learned_at = self.decisions
        if batch := self.trajectories.take():
            experience = self.algorithm.process_trajectories(batch, 0, True, self.decisions)
            if self.algorithm.learn(experience, self.decisions):
                self._publish()
            self.algorithm.take_statistics()  # or they would pile up

    def _publish(self) -> None:
        self.runner.use(open_session(acting_model(self.algorithm.actor), threads=1))
