import numpy as np
import pytest

from paceline.cli.main import main
from paceline.export.models import unity_model
from paceline.inference.playback import Policy
from paceline.networks.actor import Actor
from paceline.settings import NetworkSettings
from paceline_envs.scenes.player import write_build
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec
from paceline_envs.unity.demos import load_demonstrations
from support.unity_game import KEY, agent, brain, demo_file, demo_record, vector

BALL = BehaviorSpec((SensorSpec("vector", (8,)),), ActionSpec(2))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "Ball.onnx").write_bytes(unity_model(Actor(BALL, NetworkSettings(hidden_units=8))))
    return folder


def test_a_summary(tmp_path, capsys):
    steps = [(0, False, 0, 0), (1, False, 0.5, 2), (2, True, -0.5, 2), (0, False, 0, 0), (7, False, 3, 0)]
    records = [demo_record(agent(1, vector(0), reward=r, done=done), [c], [d]) for r, done, c, d in steps]
    (tmp_path / "a.demo").write_bytes(demo_file(brain(KEY, 1, (3,)), records))
    assert main(["demo", str(tmp_path / "a.demo")]) == 0
    assert capsys.readouterr().out.splitlines()[:6] == [
        f"{tmp_path / 'a.demo'}: 3 steps of Test",
        "  observations [1]; 1 continuous actions; discrete branches [3]",
        "  Episodes: 2 (1 finished), 1.5 steps on average",
        "  Return: mean 5.000, from 3.000 to 7.000",
        "  Continuous 0: mean 1.000, from -0.500 to 3.000",
        "  Branch 0: 0: 33%, 2: 67%",
    ]


@pytest.mark.parametrize("in_a_build", [False, True])
def test_a_recording_holds_what_the_model_answered(run, tmp_path, in_a_build):
    path = tmp_path / "new folder" / "teacher.demo"
    model, env = (run / "Ball.onnx", str(write_build(tmp_path))) if in_a_build else (run, "builtin:ball")
    options = ["--episodes", "15", "--step-limit", "40", "--deterministic", "--env", env]
    assert main(["demo", str(path), "--record", str(model), *options]) == 0
    demos = load_demonstrations(path).fitted_to(BALL)
    assert demos.first.sum() == demos.done.sum() == 15
    assert len(demos) <= 15 * 40
    answered = Policy(run / "Ball.onnx", deterministic=True).act(demos.observations).continuous
    np.testing.assert_allclose(demos.continuous, answered, atol=1e-6)


def test_a_file_is_replaced_only_when_asked(run, tmp_path, capsys):
    path = tmp_path / "mine.demo"
    path.write_bytes(b"an hour of play")
    command = ["demo", str(path), "--record", str(run), "--episodes", "1", "--env", "builtin:ball"]
    assert main(command) == 1
    assert "--force" in capsys.readouterr().err
    assert path.read_bytes() == b"an hour of play"
    assert main([*command, "--force"]) == 0
    assert load_demonstrations(path).behavior == "Ball"
