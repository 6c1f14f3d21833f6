"""A game that a test can change from one run to the next, trained in the test's own process.

Each agent sees a cue of -1 or 1 as its first observation, and earns 1 for acting on its sign. Episodes last 10 steps.
"""

import itertools
import json
import logging
import os
import re
import time

import numpy as np

import paceline
from paceline_envs.env import Statistic, Steps
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec
from support.base_game import BaseGame

DEFAULTS = {
    "name": "Bot",
    "team": 0,
    "agents": 8,
    "size": 2,
    "branches": [2],
    "continuous": 0,
    "length": 10,
    "shift": 0,  # added to every observation
    "start": 0,  # the requests between which it plays
    "stop": 10**9,
    "vanish": False,  # agents are replaced without ending their episodes
    "second_cue": False,  # the last observation; when it is 1, only choice 2 is right
    "scale": 1,  # multiplies every observation
    "dead": None,  # the last observation is always this
    "blind": False,  # the cue that is shown is not the one that pays
    "blind_after": 10**9,  # steps
    "cut": False,  # episodes end by the time limit
    "gain": 1,  # multiplies the reward
    "legal": None,  # only so many choices are allowed
    "fatal": None,  # so many right answers in a row end a lone agent's episode, with a penalty of 1
    "pay": "cue",  # "farm" pays for the wrong action, "win" 1 or -1 at the end, and "luck" mostly 1; or a number
}


class Crowd:
    def __init__(self, given, rng, ids):
        vars(self).update(DEFAULTS | given)
        self.rng, self.new_ids = rng, ids
        sensor = SensorSpec(f"VectorSensor_size{self.size}", (self.size,))
        self.spec = BehaviorSpec((sensor,), ActionSpec(self.continuous, tuple(self.branches)))
        self.reset()

    def reset(self):
        self.streak = 0
        self.age, self.right, self.ids = 0, np.zeros(self.agents), [next(self.new_ids) for _ in range(self.agents)]

    def act(self, actions):
        choice = actions.discrete[:, 0] if self.branches else actions.continuous[:, 0] > 0
        self.right = choice == np.where(self.second_cue & (self.seen[:, -1] > 0), 2, self.seen[:, 0] > 0)
        self.blind_after -= self.agents
        if self.blind or self.blind_after < 0:
            self.right = self.rng.random(self.agents) < 0.5
        self.age += 1
        self.streak = self.streak + 1 if self.right[0] else 0

    def report(self):
        self.seen = self.rng.choice(np.float32([-1, 1]), (self.agents, self.size))
        if self.dead is not None:
            self.seen[:, -1] = self.dead
        last = self.age >= self.length
        pays = {"cue": self.right, "farm": 1 - self.right, "win": (2.0 * self.right - 1) * last}
        if self.pay == "luck":
            pays["luck"] = np.where(self.rng.random(self.agents) < 0.7, 1, -1) * last
        paid = pays.get(self.pay, self.pay) * np.ones(self.agents) * float(self.gain)
        if self.streak == self.fatal:
            paid -= 1
            self.age = self.length
        rows = [(self.ids, paid, self.age >= self.length)]
        if self.age >= self.length:
            self.reset()
            rows = [*rows[: not self.vanish], (self.ids, paid * 0, False)]
        ids, rewards = (np.concatenate([row[column] for row in rows]) for column in (0, 1))
        done, seen = (
            np.repeat([row[2] for row in rows], self.agents),
            np.tile(self.seen * self.scale + self.shift, (len(rows), 1)),
        )
        allowed = self.legal and np.tile(np.arange(self.branches[0]) < self.legal, (len(ids), 1))
        rewards = rewards.astype(np.float32)
        return Steps(
            self.name, self.team, self.spec, ids, [seen.astype(np.float32)], rewards, done, done & self.cut, allowed
        )


class Cues(BaseGame):
    def __init__(self, options, crowds):
        super().__init__(options)
        ids = itertools.count()
        self.crowds = [Crowd(each, self.rng, ids) for each in crowds]
        self.requests = 0

    def start(self):
        for crowd in self.crowds:
            crowd.reset()
        return self.report()

    def step(self, actions):
        for crowd, answer in zip(self.playing, actions, strict=True):
            crowd.act(answer)
        self.statistics.append(Statistic("Game/Right", float(np.mean(self.playing[0].right))))
        self.statistics.append(Statistic("Reward/Right", float(np.mean(self.playing[0].right))))
        self.statistics.append(Statistic("Reward/Time", -0.25))
        self.requests += 1
        return self.report()

    def report(self):
        self.playing = [crowd for crowd in self.crowds if crowd.start <= self.requests < crowd.stop]
        return [crowd.report() for crowd in self.playing]


class FaultyCopy(Cues):
    """Sound in training. The copy that evaluation starts, which has port 0, is not."""

    def __init__(self, options, fault):
        super().__init__(options, [{}])
        self.fault = None if options.port else fault

    def step(self, actions):
        if self.fault:
            {"raise": lambda: 1 / 0, "exit": lambda: os._exit(3), "hang": lambda: time.sleep(600)}[self.fault]()
        return super().step(actions)


def block(hyperparameters=(), network=(), **more):
    return {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 0.003, **dict(hyperparameters)},
        "network_settings": {"hidden_units": 16, **dict(network)},
        "max_steps": 600,
        "summary_freq": 400,
        "time_horizon": 16,
        **more,
    }


def game(*crowds):
    return {"env_path": "python:support.cue_game:Cues", "env_args": [f"crowds={json.dumps(crowds or [{}])}"]}


class Desk:
    """A results folder, and what the last training there said."""

    def __init__(self, folder, caplog):
        self.results, self.caplog = folder / "results", caplog
        caplog.set_level(logging.INFO)

    def config(self, behaviors, *crowds, rest=(), env=(), run_id="a", **flags):
        behaviors = {"Bot": behaviors} if "trainer_type" in behaviors else behaviors
        # Recording the gradient step, as by default, costs a short run more than it saves.
        is_long = any(each.get("max_steps", 0) >= 3000 for each in behaviors.values())
        return {
            "behaviors": behaviors,
            "env_settings": game(*crowds) | {"seed": 1, "in_process": True, **dict(env)},
            "checkpoint_settings": {"results_dir": str(self.results), "run_id": run_id, **flags},
            "torch_settings": {"capture": is_long},
            **dict(rest),
        }

    def train(self, *arguments, **keywords):
        self.caplog.clear()
        paceline.train(self.config(*arguments, **keywords))
        return self.caplog.text

    def rewards(self, behavior="Bot"):
        return [float(x) for x in re.findall(rf"{behavior}\. Step: .*?Mean Reward: (-?\d+\.\d+)", self.caplog.text)]

    def saved(self, behavior="Bot", run_id="a"):
        from paceline.storage.archive import read_checkpoint  # torch, which the game's own process can do without

        return read_checkpoint(self.results / run_id / behavior / "checkpoint.pt")

    def steps(self, folder="Bot"):
        return sorted(int(path.stem.split("-")[1]) for path in (self.results / "a" / folder).glob("*-*.pt"))
