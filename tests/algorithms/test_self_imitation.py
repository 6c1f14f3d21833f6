"""Which steps are imitated, and how much."""

import pytest
import torch

from paceline.algorithms.imitation.self_imitation import REACH, credits
from support.trajectories import Script, build, experience_of, row, spec_with

SPEC = spec_with(0, (3,))


def played(script, rewards):
    """Observations count the steps."""
    for step, reward in enumerate([0.0, *rewards]):
        script.request(row(0, step, reward, "done" if step == len(rewards) else None))
    return script


def imitation_after(script):
    ppo = build("ppo", SPEC, hyperparameters={"self_imitation": 1, "learning_rate": 0.01})
    ppo.self_imitation.add(experience_of(ppo, script))
    return ppo.self_imitation


def test_credit_is_the_discounted_sum_of_the_gains_to_come():
    assert credits(torch.tensor([-1.0, 1.0, 0.0, 2.0, -3.0])).tolist() == pytest.approx([2.358, 2.62, 1.8, 2, 0])


@pytest.mark.parametrize("time_horizon", [64, 7])
def test_the_steps_before_a_reward_are_kept_across_trajectories(time_horizon):
    script = played(Script(time_horizon, spec=SPEC), [-0.1] * 20)
    kept = imitation_after(played(script, [0] * 49 + [1, 0, 0])).kept
    assert kept.observations[0].ravel().tolist() == list(range(50 - REACH, 50))
    assert kept.credit[-3:].tolist() == pytest.approx([0.81, 0.9, 1])


def test_it_makes_the_kept_actions_likelier():
    script = Script(spec=SPEC)
    for _ in range(7):
        played(script, [0, 0, 1])
    imitation = imitation_after(script)
    first = imitation.update(3)["Losses/Self-Imitation Loss"]
    assert imitation.update(60)["Losses/Self-Imitation Loss"] < 0.7 * first


def test_a_lone_success_is_imitated_only_so_often():
    imitation = imitation_after(played(Script(spec=SPEC), [0, 0, 1]))
    assert [bool(imitation.update(3)) for _ in range(5)] == [True] * 3 + [False] * 2


def test_it_stops_once_success_is_usual():
    script = Script(spec=SPEC)
    for _ in range(100):
        played(script, [1])
    imitation = imitation_after(script)
    assert len(imitation.kept.credit) == 50, "the rest gained no more than the median"
    assert imitation.update(3) == {}
