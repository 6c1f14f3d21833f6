"""Tiny tasks that a correct trainer learns in a few thousand steps.

Each is an Env for `--env python:support.small_envs:NAME`, where NAME is Simple, Memory or Group, and takes the
keywords of `Simple` as `--env-args`, such as `continuous=2 stride=0.8 sensors=[image,goal]`.
"""

import json
from pathlib import Path

import numpy as np

from paceline_envs.adapters.common import LocalEnv
from paceline_envs.env import Steps
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec

STEP_REWARD = -0.01


class Walk:
    """One episode: every action dimension walks its own position to one end of -1..1."""

    def __init__(self, rng, dimensions):
        self.goal, self.position, self.moves = rng.choice([-1.0, 1.0]), np.zeros(dimensions), 0

    def move(self, action, stride):
        self.position = np.clip(self.position + np.clip(action, -stride, stride), -1, 1)
        self.moves += len(action)

    @property
    def arrived(self):
        return bool((np.abs(self.position) >= 1 - 1e-6).all())

    @property
    def payoff(self):
        return 1.06 * float(np.mean(self.position * self.goal))


class Simple(LocalEnv):
    """One agent per behaviour and team. Every observation is filled with the goal, -1 or 1: walk to it.

    `branches` counts two-way branches. `sensors` lists any of vector, image, entities and goal.
    `behaviors` and `teams` are paired in order; a single one of either is repeated.
    `scores` names a JSON file that gets each side's payoffs, episode by episode, on closing.
    """

    members = 1

    def __init__(
        self,
        options,
        continuous=0,
        branches=0,
        stride=0.2,
        sensors=("vector",),
        image=(3, 20, 20),
        behaviors=("Small",),
        teams=1,
        scores=None,
    ):
        forms = {"vector": (1,), "goal": (1,), "image": tuple(image), "entities": (10, 5)}
        specs = [
            SensorSpec(f"{kind}{index}", forms[kind], "vector" if kind == "goal" else kind, goal=kind == "goal")
            for index, kind in enumerate(sensors)
        ]
        self.spec = BehaviorSpec(tuple(specs), ActionSpec(continuous or int(not branches), (2,) * branches))
        sides = max(teams, len(behaviors))
        self.sides = [(behaviors[side % len(behaviors)], side % teams) for side in range(sides)]
        self.stride, self.rng = stride, np.random.default_rng(options.seed)
        self.scores, self.scores_path = [[] for _ in self.sides], scores

    def new_walks(self):
        dimensions = self.spec.actions.continuous + len(self.spec.actions.branches)
        return {member: Walk(self.rng, dimensions) for member in range(self.members)}

    def view(self, walk):
        return walk.goal

    def start(self):
        self.walks = [self.new_walks() for _ in self.sides]
        return [self.report(side, [], 0) for side in range(len(self.sides))]

    def step(self, actions):
        return [self.step_side(side, answer) for side, answer in enumerate(actions)]

    def step_side(self, side, actions):
        walks = self.walks[side]
        for walk, continuous, discrete in zip(walks.values(), *actions, strict=True):
            walk.move(np.concatenate([continuous, 2.0 * discrete - 1]), self.stride)
        ended = [(member, walks.pop(member)) for member, walk in list(walks.items()) if walk.arrived]
        self.scores[side] += [walk.payoff for _, walk in ended]
        endings = [(member, self.view(walk), *self.pay(walk, last=not walks)) for member, walk in ended]
        if walks:
            return self.report(side, endings, STEP_REWARD)
        self.walks[side] = self.new_walks()
        return self.report(side, endings, 0)

    def pay(self, walk, last):
        """The agent's own reward and its group's."""
        return walk.payoff, 0

    def report(self, side, endings, reward):
        rows = endings + [(member, self.view(walk), reward, 0) for member, walk in self.walks[side].items()]
        members, views, rewards, group_rewards = (np.array(column, np.float32) for column in zip(*rows))
        observations = [np.multiply.outer(views, np.ones(sensor.shape, np.float32)) for sensor in self.spec.sensors]
        ids, done = side * self.members + members.astype(int), np.arange(len(rows)) < len(endings)
        steps = Steps(*self.sides[side], self.spec, ids, observations, rewards, done, np.zeros_like(done))
        if self.members == 1:
            return steps
        return steps._replace(group_ids=np.full(len(rows), side + 1), group_rewards=group_rewards)

    def close(self):
        if self.scores_path:
            Path(self.scores_path).write_text(json.dumps(self.scores), encoding="utf-8")


class Memory(Simple):
    """The goal is hidden once more than two moves are made."""

    def view(self, walk):
        return walk.goal if walk.moves <= 2 else 0


class Group(Simple):
    """Two agents in one group. The first to arrive can only lose; the last one's payoff is the group's reward."""

    members = 2

    def pay(self, walk, last):
        return (0, walk.payoff) if last else (min(STEP_REWARD, walk.payoff), 0)
