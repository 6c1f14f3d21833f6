"""The penalties that lead to an equilibrium, and leaving out rare choices."""

import math

import numpy as np
import onnx
import pytest
import torch
from pytest import approx

from paceline.algorithms.parts.magnet import Magnet, Stakes, length_factor
from paceline.export.inspection import inspect_model
from paceline.export.models import unity_model
from paceline.inference.playback import Policy
from paceline.networks.actor import Actor
from paceline.networks.distributions import ActionDistribution
from paceline.settings import NetworkSettings, PPOHyperparameters
from support.trajectories import Script, build, experience_of, spec_with


def episodes(length, time_horizon=64):
    return experience_of(build("ppo"), Script(time_horizon).episode(length))


def magnet(continuous_actions=0):
    return Magnet(PPOHyperparameters(unpredictability=0.3, magnet=0.5), continuous_actions, 100, torch.device("cpu"))


@pytest.mark.parametrize("gain", [1, 0.001, 1000])
def test_advantages_by_hand_at_any_scale_of_rewards(gain):
    plain = gain * torch.tensor([2.0, -2.0, 99.0])  # the last is a closing row
    log_probs = torch.tensor([[-1.0, -1.0], [-3.0, -3.0], [0.0, 0.0]])
    average = torch.tensor([[-2.0, -2.0], [-3.0, -3.0], [0.0, 0.0]])
    rewards = gain * torch.tensor([1.0, 0.0, -3.0, 0.0])
    data = experience_of(build("ppo"), Script(1).episode(2))
    rows = [0, 2, 1, 2]  # each step is a trajectory, with its closing row
    shaped = magnet(continuous_actions=1).advantages(plain[rows], rewards, log_probs[rows], average[rows], data)
    # The stakes and the deviation are both 2. So the continuous column is 2 - 1 and -2, and the branch also gets 0.6
    # and 1.8. Centred, they are 1.5 and 0.9 from 0.
    assert shaped[::2].numpy() == approx(np.array([[1.5, 0.9], [-1.5, -0.9]]) / math.sqrt(1.53), abs=1e-5)


def test_the_barrier_counts_only_allowed_choices_and_many_share_it():
    barring = magnet()
    barring.barrier.fill_(1)
    allowed = torch.tensor([[1.0, 1, 0, *[1] * 16]])
    policy = ActionDistribution(None, [torch.tensor([[0.0, 0, -1e8]]), torch.zeros(1, 16)], squashed=False)
    loss = barring.added_to(torch.tensor(5.0), policy, allowed, torch.ones(1))
    assert loss.item() == approx(5 + 2 * math.log(2) / 8 + math.log(16), abs=1e-4)


def test_the_temperature_falls_by_equal_factors_and_a_long_game_weighs_it_less():
    falling = magnet()
    temperatures = []
    for step in 0, 50, 100, 200:
        falling.follow_schedule(step)
        temperatures.append(falling.temperature)
    assert temperatures == approx([0.3, 0.3 * math.sqrt(0.12), 0.036, 0.036])
    assert [length_factor(episodes(length, 8)) for length in (2, 16, 400)] == approx([1, 0.25, 0.04])


def test_the_stakes_outlast_draws_and_follow_a_change_of_the_rewards():
    stakes = Stakes()
    decided, drawn = torch.tensor([3.0, -3.0]), torch.zeros(98)
    assert stakes.measure(drawn) == 0
    assert [stakes.measure(each) for each in (decided, torch.cat([decided, drawn]), drawn)] == approx([3, 3, 3])
    assert Stakes().measure(torch.cat([decided, drawn]) + 7) == approx(3)
    assert [stakes.measure(decided / 100) for _ in range(120)][-1] == approx(0.03, rel=0.1)


def test_the_exported_model_drops_rare_choices_and_keeps_the_odds_of_the_rest():
    actor = Actor(spec_with(0, (3, 2)), NetworkSettings(choice_cutoff=0.2))
    actor.discrete.logits.weight.data.zero_()
    actor.discrete.logits.bias.data = torch.tensor([0.6, 0.32, 0.08, 0.8, 0.2]).log()
    model = unity_model(actor)
    assert not inspect_model(onnx.load_model_from_string(model)).faults

    def shares(allowed):
        chosen = Policy(model, seed=0).act([np.zeros((8000, 1))], np.tile(allowed, (8000, 1))).discrete
        return [*np.bincount(chosen[:, 0], minlength=3) / 8000, chosen[:, 1].mean()]

    everything = shares([1, 1, 1, 1, 1])  # the least chances are 0.2 * 0.469 and 0.2 * 0.68
    assert everything == approx([0.652, 0.348, 0, 0.2], abs=0.02) and everything[2] == 0
    assert shares([0, 1, 1, 0, 1]) == approx([0, 0.8, 0.2, 1], abs=0.02)  # rare only beside a masked choice
