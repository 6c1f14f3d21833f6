"""`recipe: self_play` in whole runs."""

import numpy as np
import pytest
import torch

from benchmarks import kuhn
from paceline.export.models import unity_model
from paceline.inference.playback import Policy
from paceline.storage.actors import saved_actors
from paceline.storage.saved import SavedBehavior
from support.cue_game import block

RECIPE = ["efficient", "self_play", "tactics"]
SELF_PLAY = {"swap_steps": 200, "team_change": 700, "save_steps": 300, "strength_checks": False}
RIVALS = {"pay": "win", "length": 2}, {"pay": "win", "length": 2, "team": 1}


def player(max_steps, latest=0.7, **more):
    self_play = SELF_PLAY | {"play_against_latest_model_ratio": latest} | more.pop("self_play", {})
    return block({"updates_per_buffer": 2}, recipe=RECIPE, max_steps=max_steps, self_play=self_play, **more)


def updates(desk, behavior="Bot", run_id="a"):
    return desk.saved(behavior, run_id)["algorithm"]["average"]["updates"]


def test_it_learns_to_bluff_in_kuhn_poker(desk):
    """No pure strategy is exploitable by less than 0.167, and ML-Agents' self-play ends at 0.33."""
    behavior = {"trainer_type": "ppo", "recipe": RECIPE, "max_steps": 40_000, "hyperparameters": {"buffer_size": 4096}}
    # In so short a run one round against a snapshot upsets the balance, and the cutoff drops a bluff that is too rare.
    behavior["self_play"] = {"strength_checks": False, "play_against_latest_model_ratio": 1}
    behavior["network_settings"] = {"hidden_units": 32, "choice_cutoff": 0}
    desk.train({"Kuhn": behavior}, env={"env_path": "python:benchmarks.kuhn:game", "env_args": None})
    policy = Policy(desk.results / "a" / "Kuhn.onnx", seed=0)
    bets = policy.act([np.eye(12).repeat(2000, 0)]).discrete.reshape(4, 3, -1).mean(2)
    assert kuhn.exploitability(bets) < 0.08


def test_steps_count_one_side_and_only_the_latest_opponent_teaches(desk):
    counts = []
    for run_id, latest in ("frozen", 0), ("latest", 1):
        desk.train(player(2000, latest), *RIVALS, run_id=run_id)
        assert 2000 < desk.saved(run_id=run_id)["step"] < 2100
        counts.append(updates(desk, run_id=run_id))
    assert 13 <= counts[0] <= 17 and 26 <= counts[1] <= 32  # an update takes a little over 128 steps


def test_two_behaviours_learn_in_each_others_turns(desk):
    behaviors = {name: player(1000, 1, self_play={"team_change": 200}) for name in ("Bot", "Rival")}
    desk.train(behaviors, RIVALS[0], RIVALS[1] | {"name": "Rival"})
    assert all(1000 < desk.saved(name)["step"] < 1100 and updates(desk, name) > 11 for name in behaviors)


def test_the_average_is_exported_outlasts_a_resume_and_restarts_in_a_changed_game(desk):
    desk.train(player(1500), *RIVALS)
    exported = (desk.results / "a" / "Bot.onnx").read_bytes()
    (saved,) = saved_actors(desk.results / "a")
    assert exported == unity_model(saved.actor) != unity_model(SavedBehavior(saved.state).actor())
    before = updates(desk)

    desk.train(player(1900), *RIVALS, resume=True)
    assert updates(desk) > before

    said = desk.train(player(2400), *(each | {"size": 3, "branches": [3]} for each in RIVALS), resume=True)
    assert "the average policy" in said and updates(desk) < before
    cues = np.float32([[-1, 1, 1], [1, 1, 1]])
    assert Policy(desk.results / "a" / "Bot.onnx", True).act([cues]).discrete.ravel().tolist() == [0, 1]


def test_the_recipe_can_join_and_leave_a_run(desk):
    plain = block(max_steps=600, self_play=SELF_PLAY)
    desk.train(plain, *RIVALS)
    desk.train(plain | {"recipe": "self_play", "max_steps": 1200}, *RIVALS, resume=True)
    assert updates(desk) > 0
    desk.train(plain | {"max_steps": 1800}, *RIVALS, resume=True)
    assert "average" not in desk.saved()["algorithm"]


def test_the_scale_of_the_rewards_changes_nothing(desk):
    for run_id, gain in ("small", 1 / 64), ("large", 64):
        desk.train(player(400), *(each | {"gain": gain} for each in RIVALS), run_id=run_id)
    small, large = (desk.saved(run_id=each)["algorithm"]["actor"] for each in ("small", "large"))
    torch.testing.assert_close(small, large, atol=1e-4, rtol=0)


@pytest.mark.parametrize("trainer_type", ["ppo", "poca"])
def test_it_learns_with_memory_mixed_actions_and_a_fixed_opponent(desk, trainer_type):
    network = {"memory": {"memory_size": 16, "sequence_length": 2}, "normalize": True}
    behavior = player(2000, trainer_type=trainer_type, network=network, self_play={"fixed_opponents": "random"})
    behavior["hyperparameters"] |= {"learning_rate": 0.01, "num_epoch": 2}
    desk.train(behavior, *(each | {"continuous": 1} for each in RIVALS))
    assert desk.rewards()[-1] > 0.6
