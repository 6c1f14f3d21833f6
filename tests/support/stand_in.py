"""A game with whatever behaviours a config names: `--env python:support.stand_in:open_game`."""

import numpy as np

from paceline_envs.scenes.embedded import EmbeddedEnv
from paceline_envs.scenes.scene import Scene, vector
from paceline_envs.specs import ActionSpec, SensorSpec


class StandIn(Scene):
    actions, agents, max_steps, area_size = ActionSpec(2, (3, 2)), 16, 20, 2

    def __init__(self, behaviors, camera, grouped=False):
        self.sensors = (vector(6), SensorSpec("camera", (1, 20, 20), "image", as_bytes=True))[: 1 + camera]
        self.behaviors, self.grouped = behaviors, grouped
        super().__init__(seed=0)

    def build(self):
        """Nothing carries over between steps."""

    def begin(self, who):
        """Nor between episodes."""

    def observe(self):
        pictures = self.rng.integers(256, size=(self.count, 1, 20, 20), dtype=np.uint8)
        return [self.rng.random((self.count, 6), np.float32), pictures][: len(self.sensors)]

    def advance(self, continuous, discrete):
        return continuous[:, 0], np.repeat(self.rng.random(self.count // 2) < 0.05, 2)


def open_game(teams, camera, grouped):
    """`teams` is each team's behaviour, with + between them."""
    return EmbeddedEnv([StandIn(tuple(teams.split("+")), camera, grouped)])
