"""A lane with the usual mistakes behind its arguments, and models for it that are written by hand.

An agent starts near 0, and each action moves it by up to 1. There is a gate at 2, the finish at 12 and lava at -3.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from paceline_envs.adapters.common import LocalEnv
from paceline_envs.env import Statistic, Steps
from paceline_envs.errors import EnvStopped
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec

AGENTS = 8
LANE = "python:support.lane_game:Lane"


class Lane(LocalEnv):
    """Its sensor has the way along, the way across and noise. A `camera` of that side shows noise too."""

    def __init__(self, options, both_ways=False, step_cost=0.0, lava=-3, longest=60, camera=0, stop_at=0, name="Kart"):
        self.rng = np.random.default_rng(options.seed)
        self.both_ways = both_ways
        self.step_cost = step_cost
        self.lava = lava
        self.longest = longest
        self.stop_at = stop_at
        self.name = name
        cameras = [SensorSpec("Eye", (3, camera, camera), "image", as_bytes=True)] if camera else []
        self.spec = BehaviorSpec((SensorSpec("Debug", (3,)), *cameras), ActionSpec(1))
        self.statistics = []
        self.requests = 0

    def start(self):
        self.at = self.rng.uniform(-0.2, 0.2, AGENTS)
        self.across = self.rng.uniform(-1, 1, AGENTS)
        self.age = np.zeros(AGENTS)
        nobody = np.zeros(AGENTS, bool)
        return self.report(np.zeros(AGENTS), nobody, nobody, self.observe())

    def step(self, actions):
        self.requests += 1
        if self.requests == self.stop_at:
            raise EnvStopped("Play was stopped.", clean=True)
        moved = self.at + actions[0].continuous[:, 0]
        gates = np.sign(moved - 2) / 2 - np.sign(self.at - 2) / 2
        self.at = moved
        self.age += 1
        finished = moved > 12
        died = moved < self.lava
        rewards = 0.1 * (np.abs(gates) if self.both_ways else gates) + finished - died - self.step_cost
        done = finished | died | (self.age >= self.longest)
        self.statistics += [Statistic("Finished", float(each)) for each in finished[done]]
        last = self.observe()
        self.at[done] = self.rng.uniform(-0.2, 0.2, done.sum())
        self.age[done] = 0
        return self.report(rewards, done, done & ~finished & ~died, last)

    def observe(self):
        debug = np.float32([self.at, self.across, self.rng.random(AGENTS)]).T
        return [
            debug,
            *(self.rng.integers(256, size=(AGENTS, *eye.shape), dtype="u1") for eye in self.spec.sensors[1:]),
        ]

    def report(self, rewards, done, interrupted, last):
        ids = np.concatenate([np.flatnonzero(done), np.arange(AGENTS)])
        is_ending = np.arange(len(ids)) < done.sum()
        seen = [np.concatenate([before[done], now]) for before, now in zip(last, self.observe())]
        paid = np.float32(np.concatenate([rewards[done], rewards * ~done]))
        return [Steps(self.name, 0, self.spec, ids, seen, paid, is_ending, is_ending & interrupted[ids])]

    def set_parameters(self, parameters):
        pass

    def take_statistics(self):
        taken = self.statistics
        self.statistics = []
        return taken

    def close(self):
        pass


class NearLava(Lane):
    def __init__(self, options):
        super().__init__(options, lava=-1)


def linear_model(path, weights, bias, shapes=((3,),), reads=0):
    """Its actions are one sensor's values times `weights`, plus `bias`."""
    constants = {"weights": weights, "bias": bias, "size": [len(bias)]}
    outputs = {
        "continuous_actions": "sum",
        "deterministic_continuous_actions": "sum",
        "continuous_action_output_shape": "size",
    }
    nodes = [helper.make_node("Gemm", [f"obs_{reads}", "weights", "bias"], ["sum"])]
    nodes += [helper.make_node("Identity", [source], [name]) for name, source in outputs.items()]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info(f"obs_{i}", TensorProto.FLOAT, ["n", *each]) for i, each in enumerate(shapes)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.float32(values), name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=4)
    path.write_bytes(model.SerializeToString())
    return path


def driver(folder, style, shapes=((3,),)):
    gain, bias = {"drives": (0, 1), "rocks": (-9, 18), "dives": (0, -1), "waits": (0, 0)}[style]
    return linear_model(folder / f"{style}.onnx", [[gain], [0], [0]], [bias], shapes)
