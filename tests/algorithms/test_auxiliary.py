"""Cloning and learned rewards train under every algorithm, a plug-in's too."""

import itertools
from pathlib import Path

import attrs
import pytest

from paceline import plugin
from paceline.acceleration.backend import Backend
from paceline.monitoring.statistics import Statistics
from paceline.run.learner import Learner
from paceline.settings.reader import read_settings
from paceline_envs.unity.demos import load_demonstrations
from support.trajectories import Script, build

DEMO = Path(__file__).parents[1] / "formats" / "duel.demo"


@attrs.define
class NoKeys:
    pass


class Idle(plugin.Algorithm):
    def learn(self, experience, step):
        return step > 200


@pytest.mark.parametrize("trainer_type", ["ppo", "sac", "plug-in"])
def test_they_take_gradient_steps(trainer_type):
    spec = load_demonstrations(DEMO, "auto").spec
    block = {
        "reward_signals": {"extrinsic": {}, "curiosity": {}, "gail": {"demo_path": str(DEMO)}},
        "behavioral_cloning": {"demo_path": str(DEMO), "num_epoch": 1, "samples_per_update": 8},
    }
    if trainer_type == "plug-in":
        settings = read_settings({"behaviors": {"Agent": block}}).for_behavior("Agent")
        algorithm = Idle(spec, attrs.evolve(settings, hyperparameters=NoKeys()), Backend(capture=False))
    else:
        own = {"steps_per_update": 100} if trainer_type == "sac" else {"num_epoch": 1}
        algorithm = build(trainer_type, spec, hyperparameters={"batch_size": 128, "buffer_size": 256} | own, **block)
    batch = Script(spec=spec).episode(300).take()
    batch.columns["obs_0"] = batch.columns["obs_0"].repeat(2, 1)
    Learner("Agent", algorithm, Statistics([]), itertools.count(), inference=False).learn(batch, 0)
    _, curiosity, gail = algorithm.signals
    steps = [part.optimizer.state_dict()["step"] for part in (curiosity, gail, algorithm.cloning)]
    assert steps == {"ppo": [2, 2, 1], "sac": [2, 2, 2], "plug-in": [3, 3, 1]}[trainer_type]
