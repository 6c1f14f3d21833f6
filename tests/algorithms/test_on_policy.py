import math
from unittest import mock

import pytest
import torch
from pytest import approx

from paceline.algorithms.parts import losses
from paceline.algorithms.parts.lag import lag_weights
from paceline.algorithms.ppo import PPOBatch, PPOSteps
from paceline.data.experience import take
from support.trajectories import Script, build, experience_of, row, spec_with

MEMORY = {"hidden_units": 8, "num_layers": 1, "memory": {"sequence_length": 4, "memory_size": 6}}


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def test_advantages_by_hand_for_an_ending_and_a_time_limit():
    rewards, values = column(1, 2, 0, 3, 0), column(0.5, 1, 9, 2, 4)
    discounts, is_step = column(0.5, 0, 0.5, 0.5, 0.5), torch.tensor([True, True, False, True, False])
    advantages = losses.generalized_advantages(rewards, values, discounts, is_step, lambd=0.8)
    assert advantages.ravel().tolist() == approx([(1 + 0.5 - 0.5) + 0.4 * 1, 2 - 1, 0, 3 + 2 - 2, 0])


def test_a_long_trajectory_sums_its_whole_geometric_series():
    is_step = torch.arange(38) < 37
    advantages = losses.generalized_advantages(
        torch.ones(38, 1), torch.zeros(38, 1), torch.full((38, 1), 0.9), is_step, 1
    )
    assert float(advantages[0]) == approx((1 - 0.9**37) / 0.1)


def test_closing_rows_do_not_enter_standardisation():
    result = losses.standardized(torch.tensor([1.0, 3, 100]), torch.tensor([True, True, False]))
    assert result[:2].tolist() == approx([-1, 1])


def test_each_column_is_clipped_on_its_own_and_padding_is_skipped():
    ratios, advantages = torch.tensor([[1.5, 0.5], [0.5, 1.5], [9, 9]]), column(1, -1, 9)
    loss = losses.clipped_policy_loss(ratios, advantages, torch.tensor(0.2), torch.tensor([1.0, 1, 0]))
    assert float(loss) == approx(-(1.2 + 0.5 - 0.8 - 1.5) / 4)


def test_value_losses_by_hand():
    values, old, returns, mask = column(1, 0.1), column(0, 0), column(1, 1), torch.ones(2)
    assert float(losses.value_loss(values, returns, mask)) == approx(0.81 / 2)
    assert float(losses.clipped_value_loss(values, old, returns, torch.tensor(0.2), mask)) == approx((0.64 + 0.81) / 2)


def test_the_lag_weight_is_one_without_lag_and_is_capped():
    assert lag_weights(column(-1, -2, 5), column(-1, -1, 0)).ravel().tolist() == approx([1, 1 / math.e, 2])


def test_only_an_ending_stops_extrinsic_value_and_nothing_stops_curiosity():
    ppo = build("ppo", reward_signals={"extrinsic": {"gamma": 0.5, "strength": 2}, "curiosity": {"gamma": 0.25}})
    data = experience_of(ppo, Script().episode(1).episode(1, end="cut"))
    assert ppo.discounts(data.rows.done)[data.is_step].tolist() == [[0, 0.25], [0.5, 0.25]]
    assert data.rewards[:, 0].tolist() == [2, 0, 2, 0]


def test_the_whole_loss_by_hand():
    ppo = build("ppo", spec_with(0, (2,)), hyperparameters={"beta": 0.1, "learning_rate_schedule": "constant"})
    for parameter in ppo.optimizer.parameters:
        parameter.data.zero_()
    ppo.follow_schedules(0)
    anchor, returns = column(math.log(0.25)), column(3)
    steps = PPOSteps(
        (column(1),), torch.ones(1, 2), torch.tensor([[1.0, 0]]), anchor, column(2), returns, returns, None
    )
    (loss,), statistics = ppo.loss(PPOBatch(steps, torch.zeros(1, 0), torch.zeros(1, 0), torch.ones(1)))
    assert loss.item() == approx(-1.2 * 2 + 0.5 * 9 - 0.1 * math.log(2), abs=1e-5)
    assert statistics["Policy/Approximate KL"].item() == approx(1 - math.log(2), abs=1e-5)
    assert statistics["Policy/Clip Fraction"] == 1


def test_a_lagged_action_that_had_become_impossible_teaches_nothing_and_spoils_nothing():
    ppo = build("ppo", spec_with(1, ()))
    anchor, acted, zero = column(-500), column(-1), column(0)
    steps = PPOSteps((column(1),), torch.ones(1, 0), zero, anchor, -lag_weights(anchor, acted), zero, zero, None)
    (loss,), statistics = ppo.loss(PPOBatch(steps, torch.zeros(1, 0), torch.zeros(1, 0), torch.ones(1)))
    assert statistics["Losses/Policy Loss"] == 0
    assert all(
        each.isfinite().all() for each in (*statistics.values(), *torch.autograd.grad(loss, ppo.optimizer.parameters))
    )


@pytest.mark.parametrize("trainer_type", ["ppo", "poca"])
def test_an_update_needs_more_than_a_buffer_and_skips_the_remainder(trainer_type):
    ppo = build(trainer_type, hyperparameters={"batch_size": 4, "buffer_size": 10, "num_epoch": 3})
    script = Script(grouped=trainer_type == "poca")
    assert not ppo.learn(experience_of(ppo, script.episode(10)), 10)
    assert ppo.learn(experience_of(ppo, script.episode(1)), 11)
    assert (ppo.optimizer.state_dict()["step"], ppo.buffer.size) == (3 * 2, 0)


def test_padding_counts_towards_buffer_and_batch_sizes():
    ppo = build("ppo", hyperparameters={"batch_size": 9, "buffer_size": 15, "num_epoch": 1}, network_settings=MEMORY)
    script = Script(memory_size=6).episode(5).episode(1).episode(2)
    assert ppo.learn(experience_of(ppo, script), 8)
    assert ppo.optimizer.state_dict()["step"] == 2


@pytest.mark.parametrize("shared", [False, True])
def test_each_agent_has_its_own_critic_memory_across_trajectories_and_updates(shared):
    ppo = build("ppo", network_settings=MEMORY, hyperparameters={"shared_critic": shared})
    script, found = Script(time_horizon=6, memory_size=6), {}
    for step in range(21):
        script.request(*(row(agent, agent + step / 32, end="cut" if step == 20 else None) for agent in (0, 1)))
        if step in (7, 20):
            data = experience_of(ppo, script)
            found |= dict(
                zip(data.rows.observations[0].ravel().tolist(), ppo.value_estimator(data)[0].ravel().tolist())
            )
    for agent in 0, 1:
        episode = agent + torch.arange(21) / 32
        alone, _ = ppo.estimate(
            data.rows._replace(observations=(episode[:, None],)), torch.arange(21), torch.zeros(1, 6)
        )
        assert [found[key] for key in episode.tolist()] == approx(alone.ravel().tolist(), abs=1e-5)
    fresh = experience_of(ppo, script.episode(1))
    assert not ppo.value_estimator(fresh)[1][0].any()


def group_game(mate_observation):
    script = Script(grouped=True).request(row(0, 1, group=1), row(1, mate_observation, group=1))
    return script.request(row(0, 2, 1, "done", 1, 4), row(1, 2, 0.5, "done", 1, 4))


def test_poca_pays_own_group_and_mates_rewards_and_its_baseline_ignores_the_own_action():
    poca = build("poca")
    rows, first, none = experience_of(poca, group_game(3)).rows, torch.tensor([0]), torch.zeros(1, 0)
    assert rows.rewards.tolist() == [5.5, 0, 5.5, 0]
    usual, _ = poca.estimate(rows, first, none)
    assert torch.equal(poca.estimate(rows._replace(actions=rows.actions + 1), first, none)[0], usual)
    changed, _ = poca.estimate(rows._replace(mates=rows.mates._replace(actions=-rows.mates.actions)), first, none)
    assert (changed == usual).tolist() == [[True, False]]


def test_poca_losses_by_hand():
    poca = build("poca", hyperparameters={"learning_rate_schedule": "constant"})
    rows = take(experience_of(poca, group_game(3)).rows, torch.tensor([0]))
    poca.critic.heads.weight.data.zero_()
    poca.critic.heads.bias.data.fill_(1)
    poca.follow_schedules(0)
    steps = PPOSteps(rows.observations, None, None, None, None, column(3), torch.zeros(1, 2), rows.mates)
    loss, _ = poca.critic_loss(PPOBatch(steps, None, torch.zeros(1, 0), torch.ones(1)), None)
    assert loss.item() == approx((3 - 1) ** 2 + 0.5 * (3 - 0.2) ** 2)


def test_the_buffer_widens_when_a_larger_group_turns_up():
    poca = build("poca")
    poca.learn(experience_of(poca, Script(grouped=True).episode(2)), 2)
    poca.learn(experience_of(poca, group_game(3)), 4)
    assert poca.buffer.contents(poca.device).rows.mates.present.tolist() == [[1, 0]] * 3 + [[1, 1]] * 4
    assert poca.critic.largest_group == 2


def test_an_update_weighs_each_step_by_how_likely_its_action_has_become():
    own = {"batch_size": 4, "buffer_size": 4, "num_epoch": 1, "lambd": 1}
    spec = spec_with(0, (2,))
    ppo = build("ppo", spec, hyperparameters=own, reward_signals={"extrinsic": {"gamma": 0}})
    for parameter in ppo.optimizer.parameters:
        parameter.data.zero_()  # each choice now has the chance 0.5, and every value is 0
    data = experience_of(ppo, Script(spec=spec).episode(4))
    data.rewards[:4] = column(1, 1, -1, -1)
    data.rows.log_probs[:4] = column(0.5, 1, 0.4, 0.01).log()
    batches, step = [], ppo.gradient_step
    ppo.gradient_step = mock.Mock(wraps=step, side_effect=batches.append)
    ppo.buffer.add(data)
    ppo.update(ppo.buffer.contents(ppo.device))
    ((steps, *_),) = batches
    order = steps.observations[0].ravel().argsort()
    assert steps.advantages[order].ravel().tolist() == approx([1, 0.5, -1.25, -2], abs=1e-5)
    assert steps.anchor_log_probs.exp().ravel().tolist() == approx([0.5] * 4, abs=1e-5)


@pytest.mark.parametrize(
    ("hidden_units", "repeatable", "lag"), [(8, False, 10240), (8, True, 149), (2048, True, 10240)]
)
def test_a_seeded_run_lags_only_as_long_as_its_update_takes(hidden_units, repeatable, lag):
    # The small network's 30 gradient steps cost 12.4 million multiply-adds each, and a decision is worth 2.5 million.
    pace = build("ppo", network_settings={"hidden_units": hidden_units}).pace(repeatable)
    assert (pace.report_every, pace.lag) == (512, lag)
