"""A race along a track, whose rewards a test can get wrong in the usual ways.

At each step an agent waits (choice 0), or moves on. Of choices 1 and 2, the one that its cue does not name crashes.
"""

import json

import numpy as np

from paceline.inference.playback import Decision
from paceline_envs.env import Aggregation, Statistic, Steps
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec
from support.base_game import BaseGame

DEFAULTS = {
    "agents": 16,
    "cells": 4,
    "limit": 20,  # steps
    "hazard": 0,  # the chance that a right move crashes too; an environment parameter replaces it
    "must_move": False,  # waiting crashes too
    "step": 0,  # this and the rest are rewards
    "move": 0.1,
    "crash": -1,
    "finish": 1,
}
SPEC = BehaviorSpec((SensorSpec("vector", (2,)),), ActionSpec(0, (3,)))


class Track(BaseGame):
    def __init__(self, options, **given):
        vars(self).update(DEFAULTS | given)
        super().__init__(options)
        self.rewards = {name: vars(self).pop(name) for name in ("step", "move", "crash", "finish")}

    def start(self):
        self.at, self.age = np.zeros((2, self.agents))
        nobody = np.zeros(self.agents, bool)
        return self.report(np.zeros(self.agents), nobody, nobody)

    def step(self, actions):
        choice, pay = actions[0].discrete[:, 0], self.rewards
        hazard = self.parameters.get("hazard", self.hazard)
        is_wrong = (choice != 1 + (self.cue > 0)) | (self.rng.random(self.agents) < hazard)
        crashed = is_wrong & ((choice > 0) | self.must_move)
        moved = (choice > 0) & ~crashed
        self.at += moved
        self.age += 1
        finished = self.at >= self.cells
        cut = (self.age >= self.limit) & ~crashed & ~finished
        done = crashed | finished | cut
        self.statistics += [Statistic("Moves", 1, Aggregation.SUM) for _ in range(moved.sum())]
        for agent in np.flatnonzero(done):
            self.statistics.append(Statistic("Finished", float(finished[agent])))
            if finished[agent]:
                self.statistics.append(Statistic("Lap time", float(self.age[agent])))
        self.at[done] = self.age[done] = 0
        return self.report(
            pay["step"] + pay["move"] * moved + pay["crash"] * crashed + pay["finish"] * finished, done, cut
        )

    def report(self, rewards, done, cut):
        self.cue = self.rng.choice([-1, 1], self.agents)
        ids = np.concatenate([np.flatnonzero(done), np.arange(self.agents)])
        is_ending = np.arange(len(ids)) < done.sum()
        seen = np.float32([self.cue, self.at / self.cells]).T[ids]
        paid = np.float32(np.concatenate([rewards[done], np.where(done, 0, rewards)]))
        return [Steps("Bot", 0, SPEC, ids, [seen], paid, is_ending, is_ending & cut[ids])]


class IcyTrack(Track):
    def __init__(self, options):
        super().__init__(options, hazard=0.3)


def track(**given):
    words = [f"{key}={json.dumps(value)}" for key, value in given.items()]
    return {"env_path": "python:support.track_game:Track", "env_args": words}


class Driver:
    """Stands in for a model. It waits at some steps, and at others takes the choice that crashes."""

    memory_size, name = 0, "driver"

    def __init__(self, errs=0.0, waits=0.0, seed=0):
        self.errs, self.waits, self.rng = errs, waits, np.random.default_rng([seed, 1])

    def fits(self, spec):
        return True

    def check(self, behavior, spec):
        pass

    def act(self, observations, allowed, memory):
        cues = observations[0][:, 0] > 0
        errs, waits = self.rng.random((2, len(cues))) < [[self.errs], [self.waits]]
        choices = np.where(waits, 0, 1 + (cues != errs))
        return Decision(np.zeros((len(cues), 0), np.float32), choices[:, None], memory)
