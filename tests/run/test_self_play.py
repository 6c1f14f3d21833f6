import itertools

import numpy as np
import torch
from pytest import approx

from paceline.inference.acting import Decider, open_session
from paceline.monitoring.statistics import Statistics
from paceline.rollout.messages import Seat
from paceline.run.learner import Learner
from paceline.run.self_play import Bench, League
from paceline.storage.archive import snapshot
from support.trajectories import build

BLUE, RED = Seat("A", 0), Seat("A", 1)


def league_of(*seats, state=None, **settings):
    settings = {"save_steps": 10, "swap_steps": 5, "team_change": 100, "play_against_latest_model_ratio": 0} | settings
    league, versions = League(), itertools.count()
    if state:
        league.load_state_dict(state["run"])
    for seat in seats:
        if seat.behavior not in league.benches:
            learner = Learner(seat.behavior, build("ppo", self_play=settings), Statistics([]), versions, False)
            league.benches[seat.behavior] = Bench(mark(learner, 0))
            if state:
                learner.step = state["step"]
                league.benches[seat.behavior].load_state_dict(state[seat.behavior])
        league.join(seat)
    return league


def mark(learner, step):
    """Learn up to `step`, and make the policy's action tell that step."""
    learner.step, learner._policy, mean = step, None, learner.algorithm.actor.continuous.mean
    mean.weight.data.zero_()
    mean.bias.data.fill_(3 * step / 1000)
    return learner


def acts_as(league, seat):
    """The step of the weights in the model that a worker would get."""
    decider = Decider(league.benches[seat.behavior].learner.algorithm.spec, True, None)
    decider.use(open_session(league.role(seat).policy.model, 1))
    return round(1000 * decider.decide(np.zeros(1), [np.zeros((1, 1), np.float32)], None).sent.continuous.item())


def test_opponents_are_frozen_until_a_swap_and_come_from_the_window():
    league = league_of(BLUE, RED, window=2)
    for step in 11, 20, 22, 33, 40:
        mark(league.benches["A"].learner, step)
        league.advance({RED: 1})
        assert (acts_as(league, BLUE), acts_as(league, RED)) == (step, 0)
    assert (league.role(BLUE).recorded, league.role(RED).recorded) == (True, False)
    drawn = set()
    for _ in range(30):
        league.advance({RED: 6})
        drawn.add(acts_as(league, RED))
    assert drawn == {22, 33}


def test_a_late_result_rates_the_snapshot_that_played():
    league = league_of(BLUE, RED, window=1)
    bench = league.benches["A"]
    league.advance({RED: 6})
    played, match = bench.opponents[1], league.match
    mark(bench.learner, 11)
    league.advance({RED: 6})
    assert league.rate("A", match, 1.0) == 1200.5
    assert (played.rating.value, bench.opponents[1].rating.value) == (1199.5, 1200)
    assert league.rate("A", league.match, 0.0) == approx(1200.5 - 1 / (1 + 10 ** (-0.5 / 400)))


def test_playing_the_latest_weights_moves_no_rating():
    league = league_of(BLUE, RED, play_against_latest_model_ratio=1)
    mark(league.benches["A"].learner, 7)
    league.advance({RED: 6})
    assert acts_as(league, RED) == 7
    assert league.rate("A", league.match, 1.0) == 1200


def test_two_behaviours_take_turns_and_trade_rating():
    keeper = Seat("B", 1)
    league = league_of(BLUE, keeper, play_against_latest_model_ratio=1)
    league.rate("A", league.match, 1.0)
    assert [bench.rating.value for bench in league.benches.values()] == [1200.5, 1199.5]
    mark(league.benches["A"].learner, 100)
    assert not league.advance({})
    mark(league.benches["A"].learner, 101)
    assert league.advance({})
    assert (league.role(BLUE).recorded, league.role(keeper).recorded, acts_as(league, BLUE)) == (False, True, 101)
    mark(league.benches["B"].learner, 101)
    assert league.advance({}) and league.learning_team == 0


def test_a_resume_after_a_team_change_has_the_same_team_rating_and_opponents():
    league = league_of(BLUE, RED, window=2)
    bench = league.benches["A"]
    for step in 20, 50, 101, 112, 123:
        mark(bench.learner, step)
        league.advance({})
        league.rate("A", league.match, 1.0)
    state = snapshot({"run": league.state_dict(), "A": bench.state_dict(), "step": 123})
    resumed = league_of(BLUE, RED, state=state, window=2)
    assert resumed.learning_team == league.learning_team == 1
    assert acts_as(resumed, BLUE) == acts_as(league, BLUE) > 0
    assert resumed.rate("A", resumed.match, 0.0) == league.rate("A", league.match, 0.0) != 1200
    for each in league, resumed:
        torch.manual_seed(0)
        each.advance({BLUE: 6})
    assert acts_as(resumed, BLUE) == acts_as(league, BLUE) >= 112


def test_the_turn_passes_on_if_the_saved_team_has_left_the_game():
    league = league_of(BLUE, RED)
    league.load_state_dict({"learning_team": 7})
    assert league.advance({BLUE: 6}) and league.learning_team == 0
