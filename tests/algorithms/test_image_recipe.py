"""The keys of the recipe `camera`."""

import math

import pytest
import torch
from pytest import approx

from paceline.algorithms.parts.entropy_floor import entropy_shortfall
from paceline.algorithms.ppo import PPOBatch, PPOSteps
from paceline.data.minibatches import Sequences
from paceline.networks.distributions import ActionDistribution, Gaussian
from paceline.settings.reader import read_settings
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec
from support.cue_game import block
from support.trajectories import build

IMAGE, VECTOR = SensorSpec("image", (1, 20, 20), "image"), SensorSpec("vector", (1,))
TWO_WAYS = ActionSpec(0, (2,))


def with_recipe(sensor, actions=TWO_WAYS, max_steps=1_000_000, **own):
    own = {"batch_size": 2, "buffer_size": 100} | own
    recipe = ["efficient", "camera"]
    return build("ppo", BehaviorSpec((sensor,), actions), recipe=recipe, max_steps=max_steps, hyperparameters=own)


@pytest.mark.parametrize(
    ("sensor", "own", "minibatches"),
    [
        (IMAGE, {"num_epoch": 3}, 5),
        (IMAGE, {"num_epoch": 1}, 2),
        (IMAGE, {"num_epoch": 4}, 7),
        (IMAGE, {"num_epoch": 3, "sample_reuse": 1}, 15),
        (IMAGE, {"num_epoch": 3, "spread_image_epochs": False}, 15),
        (IMAGE, {"num_epoch": 3, "batch_size": 11}, 0),
        (VECTOR, {"num_epoch": 3}, 5),
    ],
)
def test_epochs_are_shared_among_a_steps_updates(sensor, own, minibatches):
    taken = [
        rows
        for rows, _, _ in with_recipe(sensor, **own).sampler(Sequences(torch.arange(10)[:, None], torch.ones(10, 1)))
    ]
    assert len(taken) == minibatches
    first_epoch = [row for rows in taken[:5] for row in rows.tolist()]
    assert len(set(first_epoch)) == len(first_epoch)


@pytest.mark.parametrize(("share", "shortfall"), [(1, 1.5), (0.75, 0.875), (0.4, 0), (0, 0)])
def test_the_shortfall_by_hand(share, shortfall):
    # In bits, the two real rows could have 2 + 1 and 1 + 1, and have 2 + 0 and 0 + 0. Continuous actions do not count.
    logits = [torch.tensor([[0.0, 0, 0, 0], [0, -99, -99, -99], [0, -99, -99, -99]]), torch.tensor([[0.0, -99]] * 3)]
    allowed = torch.tensor([[1.0, 1, 1, 1, 1, 1], [1, 1, 0, 0, 1, 1], [0, 0, 0, 0, 0, 0]])
    policy = ActionDistribution(Gaussian(torch.zeros(3, 1), torch.zeros(1, 1)), logits, squashed=False)
    found = entropy_shortfall(policy, allowed, torch.tensor(share), torch.tensor([1.0, 1, 0]))
    assert float(found) == approx(shortfall * math.log(2), abs=1e-5)


def loss_when_certain(ppo, step):
    """Of a policy that always takes its first choice."""
    ppo.follow_schedules(step)
    ppo.actor.distribution = lambda *_: ActionDistribution(None, [torch.tensor([[0.0, -99]])], squashed=False)
    observations, zero = (torch.zeros(1, *ppo.spec.sensors[0].shape),), torch.zeros(1, 1)
    steps = PPOSteps(observations, torch.ones(1, 2), torch.tensor([[1.0, 0]]), zero, zero, zero, zero, None)
    (loss,), _ = ppo.loss(PPOBatch(steps, torch.zeros(1, 0), torch.zeros(1, 0), torch.ones(1)))
    return loss.item()


@pytest.mark.parametrize(
    ("sensor", "max_steps", "step", "share"),
    [
        (IMAGE, 1_000_000, 0, 0.5),
        (IMAGE, 1_000_000, 10_000, 0.25),  # half of 200 updates of 100 steps
        (IMAGE, 1_000_000, 30_000, 0),
        (IMAGE, 1000, 800, 0.1),
        (VECTOR, 1_000_000, 0, 0.5),
    ],
)
def test_the_floor_fades(sensor, max_steps, step, share):
    held, free = (
        with_recipe(sensor, max_steps=max_steps, image_entropy_floor=floor, target_kl=None) for floor in (0.5, 0)
    )
    assert loss_when_certain(held, step) - loss_when_certain(free, step) == approx(0.15 * share * math.log(2), abs=1e-5)


@pytest.mark.parametrize(("step", "share"), [(0, 0.5), (500_000, 0.25), (1_000_000, 0)])
def test_target_kl_brings_a_floor_that_lasts_the_run(step, share):
    held, free = (with_recipe(VECTOR, image_entropy_floor=0, target_kl=target) for target in (0.01, None))
    assert loss_when_certain(held, step) - loss_when_certain(free, step) == approx(0.15 * share * math.log(2), abs=1e-5)


@pytest.mark.parametrize(("sensor", "factor"), [(IMAGE, 3), (VECTOR, 20)])
def test_with_images_a_policy_that_hardly_moves_raises_the_rate_less(sensor, factor):
    adaptive_rate = with_recipe(sensor).adaptive_rate
    for _ in range(10):
        adaptive_rate.observe(1e-6)
    assert adaptive_rate.rate(0.001, 0.001, 1.0) == approx(0.001 * factor)
    adaptive_rate.load_state_dict({"factor": 20.0})
    assert adaptive_rate.factor == factor


@pytest.mark.parametrize(
    ("written", "used"),
    [
        ({}, (64, 2048, True)),
        ({"hyperparameters": {"batch_size": 4096}}, (4096, 10240, True)),
        ({"network_settings": {"memory": {"sequence_length": 128}}}, (1024, 2048, True)),
        ({"hyperparameters": {"critic_layer_norm": True}}, (64, 2048, False)),
    ],
)
def test_its_values_give_way_to_a_written_key_that_they_rule_out(written, used):
    config = {"behaviors": {"A": {"recipe": ["efficient", "camera"], **written}}}
    own = read_settings(config).behaviors["A"].hyperparameters
    assert (own.batch_size, own.buffer_size, own.shared_critic) == used


def test_a_run_keeps_a_critic_of_its_own_when_it_resumes_with_the_recipe(desk):
    desk.train(block(max_steps=600, recipe="efficient"))
    before = desk.saved()["algorithm"]["critic"]
    said = desk.train(block(max_steps=1200, recipe=["efficient", "camera"]), resume=True)
    after = desk.saved()
    assert "shared_critic: false" in said and after["settings"]["hyperparameters"]["critic_layer_norm"]
    assert after["step"] > 1200 and after["algorithm"]["critic"].keys() == before.keys()


def test_a_run_keeps_its_values_when_it_resumes_without_the_recipe(desk):
    desk.train(block(max_steps=600, recipe=["efficient", "camera"]))
    said = desk.train(block(max_steps=1200, recipe="efficient"), resume=True)
    assert desk.saved()["step"] > 1200 and "the critic" not in said.partition("afresh")[2]
