import json
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from paceline_envs.adapters.common import idle_actions
from paceline_envs.env import Sampler
from paceline_envs.errors import EnvStopped
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions
from paceline_envs.scenes.player import write_build
from paceline_envs.scenes.player.stage import Stage


def launch(folder, *flags, **options):
    build = write_build(folder / "a build")
    return closing(open_env(EnvOptions(str(build), ("--report", str(folder), *flags), port=0, **options)))


def receive(env):
    while (request := env.receive(1)) is None:
        pass
    return request


def rows(env, count):
    env.set_parameters({"gravity": Sampler("uniform", (2, 6), seed=4)})
    env.reset()
    found = []
    while len(found) < count:
        request = receive(env)
        for steps in request:
            paid = steps.rewards + (0 if steps.group_rewards is None else steps.group_rewards)
            found += zip(steps.ids, steps.done, steps.interrupted, paid, *steps.observations)
        env.send([idle_actions(steps) for steps in request])
    return found[:count]


@pytest.mark.parametrize("scene", ["ball", "camera", "picker", "squad"])
def test_a_scene_is_the_same_across_the_wire(tmp_path, scene):
    with launch(tmp_path, "--scene", scene, seed=3, num_areas=2) as env:
        served = rows(env, 1000)
    np.testing.assert_equal(served, rows(open_env(EnvOptions(f"builtin:{scene}", seed=3, num_areas=2)), 1000))
    report = json.loads(next(tmp_path.glob("player-*.json")).read_text(encoding="utf-8"))
    assert (report["seed"], report["parameters"]) == (3, [[0, "gravity", 4]])
    assert "violation" not in report


def test_turns_are_the_same_across_the_wire(tmp_path):
    with launch(tmp_path, "--scene", "tictactoe", seed=3) as env:
        served = rows(env, 1000)
    embedded = rows(open_env(EnvOptions("builtin:tictactoe", seed=3)), 1000)
    for agent in range(32):  # endings may travel apart, so only each agent's own rows keep their order
        np.testing.assert_equal(*([row for row in each if row[0] == agent][:20] for each in (served, embedded)))


@pytest.mark.parametrize(
    ("scene", "field", "value", "violation"),
    [
        ("ball", "continuous", 1.5, "not within [-1, 1]"),
        ("rays", "discrete", 7, "outside its branch"),
        ("camera", "discrete", 1, "masked action"),
    ],
)
def test_the_player_reports_a_bad_action(tmp_path, scene, field, value, violation):
    with launch(tmp_path, "--scene", scene) as env, pytest.raises(EnvStopped):
        env.reset()
        for _ in range(10):
            actions = idle_actions(*receive(env))
            getattr(actions, field)[:] = value
            env.send([actions])
    assert violation in json.loads(next(tmp_path.glob("player-*.json")).read_text(encoding="utf-8"))["violation"]


@pytest.mark.parametrize(("package", "order"), [("3.0.0", [0, 3, 1, 4, 2, 5]), ("4.1.0", [0, 1, 2, 3, 4, 5])])
def test_a_grid_of_floats_travels_in_the_packages_order(package, order):
    stage = SimpleNamespace(options=SimpleNamespace(package=package, images="png"))
    sent = Stage.data(stage, np.arange(6, dtype=np.float32).reshape(2, 1, 3))
    assert np.frombuffer(sent[-24:], "<f4").tolist() == order
