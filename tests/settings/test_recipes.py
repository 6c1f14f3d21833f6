"""A config says what happens: recipes are plain lists, and a written key acts or is refused."""

import pytest
import torch
import yaml

import paceline
from paceline import PacelineError
from paceline.settings.reader import read_settings
from paceline.settings.retired import UPGRADE_STEPS
from paceline.settings.suggestions import suggested_recipes, suggested_target_kl
from paceline.storage.archive import read_checkpoint
from paceline.storage.migrations import migrate
from support.cue_game import block
from support.networks import behavior, image, vector

MEMORY = {"memory": {"sequence_length": 4, "memory_size": 4}}


def read(*arguments, **keywords):
    return read_settings({"behaviors": {"A": block(*arguments, **keywords)}}).behaviors["A"]


def test_recipes_combine_and_a_later_one_wins():
    both = read(recipe=["efficient", "Camera"])
    assert both.recipe == ["efficient", "camera"] and read(recipe=["camera"]).recipe == "camera"
    assert (both.hyperparameters.sample_reuse, both.hyperparameters.target_kl) == (3, 0.05)
    assert read(recipe=["camera", "efficient"]).hyperparameters.target_kl == 0.01
    assert read({"target_kl": 0.02}, recipe=["efficient", "camera"]).hyperparameters.target_kl == 0.02


@pytest.mark.parametrize("home", ["default_settings", "behavior"])
def test_a_block_with_all_its_lines_commented_out_keeps_the_recipe(home):
    def settings(**emptied):
        written = {"trainer_type": "ppo", "recipe": ["efficient", "discrete"], **emptied}
        config = {"behaviors": {"A": written}} if home == "behavior" else {home: written, "behaviors": {"A": {}}}
        return read_settings(config).behaviors["A"]

    emptied = settings(hyperparameters=None, network_settings=None, reward_signals=None)
    assert emptied == settings()
    assert emptied.hyperparameters.sample_reuse == 3 and emptied.network_settings.layer_norm


def test_a_wrong_or_idle_recipe_is_named(caplog):
    with pytest.raises(PacelineError, match=r"recipe: .*\[efficient, camera\]"):
        read(recipe="efficient, camera")
    read(recipe="camera", trainer_type="sac")
    assert "The recipe camera sets nothing for sac" in caplog.text


@pytest.mark.parametrize("key", UPGRADE_STEPS)
def test_a_removed_key_gets_its_upgrade_step(key):
    with pytest.raises(PacelineError, match=rf"{key}: This key has been removed. Delete it"):
        read({key: 1})


@pytest.mark.parametrize(
    ("kind", "written", "network", "words"),
    [
        ("sac", {"n_step": 3}, MEMORY, "n_step: This needs a network without memory"),
        ("sac", {"policy_delay": 2}, {}, "policy_delay: This needs `q_targets: true`"),
        ("ppo", {"shared_critic": True, "critic_layer_norm": True}, {}, "critic_layer_norm: This needs"),
    ],
)
def test_a_written_key_that_the_config_stops_from_acting_is_refused(kind, written, network, words):
    with pytest.raises(PacelineError, match=words):
        read(written, network, trainer_type=kind)


def test_a_key_that_the_game_stops_from_acting_is_refused_or_left_out_openly(desk):
    sac = {"steps_per_update": 50}
    with pytest.raises(
        PacelineError, match=r"Bot\.hyperparameters\.q_targets: This needs a behaviour without discrete"
    ):
        desk.train(block(sac | {"q_targets": True}, trainer_type="sac"))
    said = desk.train(block(sac, trainer_type="sac", recipe="locomotion", max_steps=100))
    assert "The recipe's q_targets is left out" in said
    saved = read_settings(desk.results / "a/configuration.yaml").behaviors["Bot"].hyperparameters
    assert (saved.q_targets, saved.policy_delay, saved.favor_recent_steps) == (False, 1, True)


@pytest.mark.parametrize(
    ("spec", "kind", "recipes", "target_kl"),
    [
        (behavior(vector(1), continuous=2), "ppo", ["efficient", "continuous"], None),
        (behavior(image(3, 84, 84), continuous=2), "ppo", ["efficient", "camera"], None),
        (behavior(vector(1), continuous=2), "sac", ["efficient", "continuous"], None),
        (behavior(vector(1), continuous=3, branches=(2,)), "ppo", ["efficient"], None),
        (behavior(vector(1), continuous=24), "ppo", ["efficient", "locomotion"], 0.0025),
        (behavior(image(3, 84, 84), continuous=12), "poca", ["efficient", "camera"], 0.025),
    ],
)
def test_what_init_picks(spec, kind, recipes, target_kl):
    assert list(suggested_recipes(spec, kind)) == recipes
    assert suggested_target_kl(spec, recipes) == target_kl


def test_an_older_checkpoint_keeps_the_hyperparameters_that_acted():
    stored = {"target_kl": 0.01, "target_kl_actions": 6, "image_kl_factor": 5, "least_joints": 3}
    stored |= {"critic_learning_rate": 0.001, "spread_image_epochs": True, "image_entropy_floor": 0.5}
    settings = {"trainer_type": "ppo", "recipe": "efficient", "hyperparameters": stored}
    state = {"format": 2, "settings": settings, "spec": behavior(image(1, 20, 20), continuous=12).as_dict()}
    migrate(state)
    acted = {"target_kl": 0.025, "critic_learning_rate": 0.001, "spread_image_epochs": True, "image_entropy_floor": 0}
    assert settings["hyperparameters"] == pytest.approx(acted) and state["pinned"] == list(acted)


@pytest.mark.parametrize("from_saved_config", [False, True])
def test_an_older_run_resumes_as_it_was_trained_until_its_config_says_otherwise(desk, from_saved_config):
    """It is made to look as the recipe's runs with three continuous actions did."""
    settings, joints = block(recipe="efficient", max_steps=300), {"continuous": 3, "branches": []}
    guessed = {"least_joints": 3, "critic_learning_rate": 0.001, "target_kl_actions": 2, "hold_final_values": True}
    desk.train(settings, joints)
    run = desk.results / "a"
    for path in run.glob("Bot/*.pt"):
        state = read_checkpoint(path)
        state["settings"]["hyperparameters"] |= guessed
        torch.save(state | {"format": 2}, path)
    saved = yaml.safe_load((run / "configuration.yaml").read_text(encoding="utf-8"))
    saved["behaviors"]["Bot"]["hyperparameters"] |= guessed

    def resumed(config, **written):
        overrides = {"checkpoint_settings.resume": True, "behaviors.Bot.max_steps": desk.saved()["step"] + 10}
        paceline.train(config, overrides=overrides | {f"behaviors.Bot.{key}": each for key, each in written.items()})
        used = desk.saved()["settings"]["hyperparameters"]
        return used["critic_learning_rate"], round(used["target_kl"], 4)

    assert resumed(saved if from_saved_config else desk.config(settings, joints)) == (0.001, 0.0067)
    assert resumed(desk.config(settings, joints), **{"hyperparameters.target_kl": 0.02}) == (0.001, 0.02)
    assert resumed(desk.config(settings, joints), recipe=["efficient", "camera"]) == (None, 0.05)


@pytest.mark.parametrize(
    ("spec", "recipes"),
    [
        (behavior(vector(1), continuous=2), ["efficient", "self_play"]),
        (behavior(image(3, 6, 7), continuous=0, branches=(7,)), ["efficient", "self_play", "tactics", "board"]),
        (behavior(image(3, 20, 20), continuous=0, branches=(7,)), ["efficient", "grid", "self_play", "tactics"]),
    ],
)
def test_what_init_picks_against_an_opponent(spec, recipes):
    assert list(suggested_recipes(spec, "ppo", has_opponent=True)) == recipes
    assert read(recipe=recipes).self_play.learn_from_both_sides
    assert not read(recipe="efficient", self_play={}).self_play.learn_from_both_sides


@pytest.mark.parametrize("own", [{"hidden_units": [64, 32]}, {"backbone": "mine:Network"}])
def test_a_recipes_depth_yields_to_layers_that_the_config_describes(own, caplog):
    settings = read_settings({"behaviors": {"A": {"recipe": "tactics", "network_settings": own}}}).behaviors["A"]
    assert settings.network_settings.num_layers == 2 and "num_layers" not in caplog.text
