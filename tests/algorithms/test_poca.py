"""The return of an agent that leaves its group early, by hand."""

import pytest
import torch

from support.trajectories import Script, build, experience_of, row


def returns_of(script):
    """With gamma 0.5, lambda 0.5, and a critic that values every row at 4."""
    poca = build("poca", hyperparameters={"lambd": 0.5}, reward_signals={"extrinsic": {"gamma": 0.5}})
    data = experience_of(poca, script)
    returns = poca.lambda_returns(
        data, torch.full((len(data.rewards), 1), 4.0), data.is_step, poca.hyperparameters.lambd
    )
    return returns[data.is_step].ravel().tolist()


def with_a_leaver(time_horizon=64):
    script = Script(time_horizon, grouped=True).request(row(0, 1, group=5), row(1, 2, group=5))
    return script.request(row(0, 11, end="done", group=5), row(1, 12, group=5))


def test_a_leaver_shares_in_what_its_survivor_went_on_to_earn():
    script = with_a_leaver().request(row(1, 22, group=5)).request(row(1, 32, end="done", group=5, group_reward=16))
    # The survivor's, backwards: 16, then 0.5 (0.5 * 4 + 0.5 * 16) = 5, then 0.5 (0.5 * 4 + 0.5 * 5) = 2.25.
    assert returns_of(script) == pytest.approx([2.25, 2.25, 5, 16])


def test_the_critic_stands_in_for_a_survivor_who_is_still_playing():
    assert returns_of(with_a_leaver()) == pytest.approx([0.5 * 4])


def test_a_time_horizon_still_ends_a_return():
    script = with_a_leaver(time_horizon=2).request(row(1, 22, group=5))
    script.request(row(1, 32, end="done", group=5, group_reward=16))
    assert returns_of(script) == pytest.approx([1.5, 1.5, 2, 16])


def test_another_groups_steps_are_not_followed():
    script = Script(grouped=True).request(row(0, 1, group=5), row(1, 2, group=5), row(2, 3, group=6))
    script.request(row(0, 11, end="done", group=5), row(2, 13, group=6), row(1, 12, group=5))
    assert returns_of(script.request(row(2, 23, end="done", group=6, group_reward=16))) == pytest.approx([2, 5, 16])
