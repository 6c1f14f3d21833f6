"""The average of the actor's weights, and what a run exports with it."""

import numpy as np
import pytest
import torch
from pytest import approx

from paceline.algorithms.parts.average import LONG, AverageActor, Span
from paceline.export.models import unity_model
from paceline.inference.playback import Policy
from paceline.networks.actor import Actor
from paceline.settings import NetworkSettings
from paceline.storage.actors import saved_actors
from paceline.storage.saved import SavedBehavior
from support.cue_game import block
from support.networks import behavior, image
from support.trajectories import Script, build, experience_of, spec_with


def averages(span, updates):
    """Of a weight that is 1 after the first update, 2 after the second, and so on."""
    actor = Actor(spec_with(), NetworkSettings(normalize=True))
    average = AverageActor(actor, span)
    for update in range(1, updates + 1):
        actor.continuous.mean.bias.data.fill_(update)
        average.follow()
        yield average.actor.continuous.mean.bias.item()


def test_it_follows_the_first_updates_whole_and_then_lags():
    assert list(averages(LONG, 6)) == approx([1, 2, 3, 4, 4 + 4 / 5, 4.8 + 1.2 * 4 / 6])


def test_its_lag_stops_growing():
    assert list(averages(Span(1 / 2, 4), 100))[-1] == approx(100 - 3)


def test_it_is_the_actor_until_an_update_and_after_a_restart():
    actor = Actor(spec_with(), NetworkSettings())
    average = AverageActor(actor, LONG)
    assert average.actor is actor
    average.follow()
    assert average.actor is not actor
    average.restart()
    assert average.actor is actor


def test_frozen_weights_are_not_copied():
    actor = Actor(
        behavior(image(3, 8, 8), continuous=1), NetworkSettings(encoders={"camera": "support.own_networks:FrozenEye"})
    )
    copy = AverageActor(actor, LONG).averaged
    frozen, learning = "body.encoder.0.module.layers.0.weight", "body.encoder.0.module.out.weight"
    assert [actor.get_parameter(name) is copy.get_parameter(name) for name in (frozen, learning)] == [True, False]
    assert actor.get_parameter(learning).requires_grad


def test_it_leaves_learning_as_it_was():
    weights = []
    for is_on in False, True:
        torch.manual_seed(0)
        keys = {"batch_size": 4, "buffer_size": 8, "unpredictability": 0.2, "export_average": is_on}
        ppo, script = build("ppo", spec_with(0, (2,)), hyperparameters=keys), Script(spec=spec_with(0, (2,)))
        assert all(ppo.learn(experience_of(ppo, script.episode(9)), step) for step in range(15))
        weights.append(unity_model(ppo.actor))
    assert weights[0] == weights[1] != unity_model(ppo.exported_actor())


@pytest.mark.parametrize("trainer_type", ["ppo", "poca"])
def test_the_recipe_exports_it_through_a_resume_a_changed_game_and_its_removal(desk, trainer_type):
    def train(max_steps, *crowds, keys=(), **flags):
        keys = {"buffer_size": 64, "batch_size": 32, **dict(keys)}
        desk.train(block(keys, recipe="efficient", trainer_type=trainer_type, max_steps=max_steps), *crowds, **flags)
        (saved,) = saved_actors(desk.results / "a")
        assert (desk.results / "a" / "Bot.onnx").read_bytes() == unity_model(saved.actor)
        is_average = unity_model(saved.actor) != unity_model(SavedBehavior(saved.state).actor())
        return saved.state["algorithm"].get("average", {}).get("updates"), is_average

    updates, is_average = train(1500)
    assert updates > 10 and is_average
    assert train(1900, resume=True)[0] > updates
    assert train(2300, {"size": 3}, resume=True)[0] < updates
    cues = np.float32([[-1, 1, 1], [1, 1, 1]])
    assert Policy(desk.results / "a" / "Bot.onnx", True).act([cues]).discrete.ravel().tolist() == [0, 1]
    assert train(2600, {"size": 3}, keys={"export_average": False}, resume=True) == (None, False)
