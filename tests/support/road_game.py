"""A road on which speed pays, with a sensor for limits to read.

The throttle is continuous action 1, or else the only branch: stop, slow or fast. Continuous action 0 must not steer
against the cue. The first sensor holds the last speed, whether that step crashed, and a prize that only it shows.
"""

import numpy as np

from paceline_envs.env import Statistic, Steps
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec
from support.base_game import BaseGame

AGENTS, LENGTH, LONGEST = 16, 5, 40
DEBUG, VIEW = SensorSpec("Debug", (3,)), SensorSpec("VectorSensor_size2", (2,))


class Road(BaseGame):
    def __init__(self, options, discrete=False, debug=True, pay=1.0, grouped=False, teams=1, prize=0.0):
        super().__init__(options)
        self.spec = BehaviorSpec(
            (DEBUG, VIEW) if debug else (VIEW,), ActionSpec(0, (3,)) if discrete else ActionSpec(2)
        )
        self.pay, self.grouped, self.teams, self.prize = pay, grouped, teams, prize

    def start(self):
        self.at, self.age, self.speed, self.crashed = np.zeros((4, AGENTS))
        self.cue, self.prizes = self.rng.choice([-1, 1], (2, AGENTS))
        return self.report(np.zeros(AGENTS), np.zeros(AGENTS, bool), None)

    def step(self, actions):
        continuous, discrete = (np.concatenate(part) for part in zip(*actions))
        self.speed = discrete[:, 0] / 2 if discrete.size else continuous[:, 1].clip(0, 1)
        self.crashed = np.zeros(AGENTS, bool) if discrete.size else continuous[:, 0] * self.cue < -0.6
        self.at += self.speed
        self.age += 1
        finished = (self.at >= LENGTH) & ~self.crashed
        done = finished | self.crashed | (self.age >= LONGEST)
        pay = self.parameters.get("pay", self.pay)
        rewards = pay * (self.speed / LENGTH + finished - 0.02) + self.prize * self.prizes * done
        self.statistics += [Statistic("Finished", float(each)) for each in finished[done]]
        self.statistics += [Statistic("Time", each) for each in self.age[finished].tolist()]
        last = self.observe()
        self.at[done] = self.age[done] = self.speed[done] = self.crashed[done] = 0
        self.cue[done], self.prizes[done] = self.rng.choice([-1, 1], (2, done.sum()))
        return self.report(rewards, done, last)

    def observe(self):
        debug, view = [self.speed, self.crashed, self.prizes], [self.cue, self.at / LENGTH]
        return [np.float32(values).T for values in (debug, view)][-len(self.spec.sensors) :]

    def report(self, rewards, done, last):
        request, now = [], self.observe()
        for team, agents in enumerate(np.split(np.arange(AGENTS), self.teams)):
            ended = agents[done[agents]]
            ids = np.concatenate([ended, agents])
            is_ending = np.arange(len(ids)) < len(ended)
            seen = [np.concatenate([before[ended], after[agents]]) for before, after in zip(last or now, now)]
            paid = np.float32(np.where(done[ids] & ~is_ending, 0, rewards[ids]))
            groups = 1 + ids // 2 if self.grouped else None
            request.append(Steps("Car", team, self.spec, ids, seen, paid, is_ending, is_ending & False, None, groups))
        return request


def road_arguments(**given):
    return [f"{key}={str(value).lower()}" for key, value in given.items()]


def road_config(folder, run_id, game=None, start=None, **behavior):
    block = {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": 128, "buffer_size": 256, "learning_rate": 0.005, "num_epoch": 2},
        "network_settings": {"hidden_units": 16, "num_layers": 1},
        "reward_signals": {"extrinsic": {"gamma": 0.95}},
        "max_steps": 24_000,
        "time_horizon": 16,
        "summary_freq": 2000,
        "training_sensors": ["Debug"],
    }
    return {
        "behaviors": {"Car": block | behavior},
        "env_settings": {"env_path": ROAD, "env_args": road_arguments(**game or {}), "seed": 0, "in_process": True},
        "checkpoint_settings": {"results_dir": str(folder), "run_id": run_id} | (start or {}),
        "torch_settings": {"capture": False},
    }


ROAD = "python:support.road_game:Road"
