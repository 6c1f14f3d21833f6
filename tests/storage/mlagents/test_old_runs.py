import json
import shutil

import onnx
import pytest
import torch
from torch.testing import assert_close

from paceline.acceleration.backend import Backend
from paceline.algorithms.ppo import PPO
from paceline.cli.main import main
from paceline.settings import BehaviorSettings
from paceline.settings.reader import read_settings
from paceline.storage.actors import saved_actors
from paceline.storage.archive import read_checkpoint
from paceline.storage.mlagents.checkpoints import convert_upstream
from paceline.storage.mlagents.status import upstream_lessons
from paceline.storage.mlagents.weights import translate
from paceline_envs.errors import PacelineError
from support.networks import behavior, masks, observations, run_model, unity_feed, vector

RUNS = {
    "3dball_ppo_0.30.0": ("3DBall", behavior(vector(8), continuous=2), 511255, None),
    "rpg_self_play_0.27.0": ("enemyAI", behavior(vector(28), branches=(3, 3)), 2242993, {"rating": 1227.5639252576568}),
    "traffic_ppo_1.1.0": ("TrafficLightBrain", behavior(vector(16), branches=(2,)), 1002497, None),
}


def opened(corpus, run):
    name, spec, *_ = RUNS[run]
    path = corpus / "runs" / run / name / "checkpoint.pt"
    return read_checkpoint(path), path, spec, read_settings(path.parents[1] / "configuration.yaml").for_behavior(name)


def with_probabilities(data):
    """The model of 0.27 has no deterministic output, so what it samples from is compared too."""
    model = onnx.load_model_from_string(data)
    for index, source in enumerate([node.output[0] for node in model.graph.node if node.op_type == "Softmax"]):
        model.graph.node.append(onnx.helper.make_node("Identity", [source], [f"branch_{index}"]))
        model.graph.output.add(name=f"branch_{index}")
    return model.SerializeToString()


@pytest.mark.parametrize("run", RUNS)
def test_a_real_run_is_taken_up_whole(corpus, run):
    checkpoint, path, spec, settings = opened(corpus, run)
    random_state = torch.get_rng_state()
    state = convert_upstream(checkpoint, path, spec, settings)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (state["step"], state["self_play"]) == RUNS[run][2:]
    algorithm = PPO(spec, settings, Backend(capture=False))
    algorithm.load_state_dict(state["algorithm"])
    assert_close(algorithm.actor.state_dict(), saved_actors(path)[0].actor.state_dict())
    ours, theirs = algorithm.optimizer.state_dict(), list(checkpoint["Optimizer:value_optimizer"]["state"].values())
    assert ours["step"] == theirs[0]["step"] > 0
    assert_close([ours["exp_avg"][0], ours["exp_avg_sq"][-1]], [theirs[0]["exp_avg"], theirs[-1]["exp_avg_sq"]])


@pytest.mark.parametrize("run", RUNS)
def test_our_export_acts_as_their_model(corpus, run, tmp_path):
    folder, spec = corpus / "runs" / run, RUNS[run][1]
    assert main(["export", str(folder), "-o", str(tmp_path / "ours.onnx")]) == 0
    torch.manual_seed(0)
    feed = unity_feed(observations(spec, 200), masks(spec, 200), torch.zeros(200, 0))
    theirs = run_model(with_probabilities(next(folder.rglob("*.onnx")).read_bytes()), feed)
    ours = run_model(with_probabilities((tmp_path / "ours.onnx").read_bytes()), feed)
    compared = theirs.keys() - {"continuous_actions", "discrete_actions"}
    assert any(name.startswith(("deterministic", "branch")) for name in compared)
    assert_close({name: ours[name] for name in compared}, {name: theirs[name] for name in compared}, atol=1e-5, rtol=0)


@pytest.mark.parametrize("run", RUNS)
def test_a_critic_keeps_its_values_under_the_actors_normaliser(corpus, run):
    checkpoint, path, spec, settings = opened(corpus, run)
    ours, theirs = (PPO(spec, settings, Backend(capture=False)) for _ in range(2))
    ours.load_state_dict(convert_upstream(checkpoint, path, spec, settings)["algorithm"])
    theirs.critic.load_state_dict(translate(checkpoint["Optimizer:critic"], ["extrinsic"]))
    normalizer = ours.actor.body.normalizers.by_sensor[0]
    rows = normalizer.center + torch.linspace(-1, 1, 9)[:, None] / normalizer.scale
    assert_close(ours.critic([rows])[0], theirs.critic([rows])[0], atol=1e-4, rtol=1e-4)


def test_another_network_gets_the_weights_but_no_optimiser(corpus):
    checkpoint, path, spec, settings = opened(corpus, "3dball_ppo_0.30.0")
    settings.network_settings.hidden_units = 64
    assert convert_upstream(checkpoint, path, spec, settings)["algorithm"].keys() == {"actor", "critic"}


def test_a_checkpoint_without_its_model_says_what_to_add(corpus, tmp_path):
    shutil.copyfile(corpus / "runs/3dball_ppo_0.30.0/3DBall/checkpoint.pt", tmp_path / "checkpoint.pt")
    with pytest.raises(PacelineError, match="Put any model of the same behavior"):
        saved_actors(tmp_path)


@pytest.mark.parametrize("checkpoint", [{}, {"Policy": 1, "global_step": {"_GlobalSteps__global_step": 1}}])
def test_other_files_are_refused(checkpoint, tmp_path):
    with pytest.raises(PacelineError, match="not a checkpoint"):
        convert_upstream(checkpoint, tmp_path / "a.pt", behavior(vector(1), continuous=1), BehaviorSettings())


def test_lessons_come_from_the_status_file(tmp_path):
    assert upstream_lessons(tmp_path) == {}
    status = tmp_path / "run_logs" / "training_status.json"
    status.parent.mkdir()
    entries = {"height": {"lesson_num": 2}, "Ball": {"elo": 1.0}, "odd": {"lesson_num": "x"}, "other": 3}
    status.write_text(json.dumps(entries), encoding="utf-8")
    assert upstream_lessons(tmp_path) == {"height": 2}
    status.write_text('{"height": {"less', encoding="utf-8")
    assert upstream_lessons(tmp_path) == {}
