"""Limits in whole runs on a small road, and in the studies of those runs."""

import logging
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import paceline
from paceline.export.inspection import inspect_model
from paceline.report.comparison import comparison_text
from paceline.report.levels import levels_text
from paceline.report.page import render_page
from paceline.report.runs import read_runs
from paceline.storage.archive import read_checkpoint
from paceline.studies.scoring.arena import Subject
from paceline.studies.scoring.comparison import Comparison
from paceline.studies.scoring.playing import PlaySettings
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions
from support.road_game import ROAD, road_arguments, road_config

SPEED = {"speed": {"sensor": "Debug", "index": 0, "at_most": 0.4}}
REPLAY = {"batch_size": 64, "buffer_size": 4000, "steps_per_update": 16, "learning_rate": 0.005, "tau": 0.1}
SAC = {"trainer_type": "sac", "hyperparameters": REPLAY | {"init_entcoef": 0.01}, "max_steps": 32_000}
CONTINUOUS = {
    "batch_size": 64,
    "buffer_size": 8000,
    "steps_per_update": 16,
    "learning_rate": 0.002,
    "init_entcoef": 0.05,
}


def train(folder, run_id, game=None, start=None, **behavior):
    paceline.train(road_config(folder, run_id, game, start, **behavior))
    return read_checkpoint(folder / run_id / "Car" / "checkpoint.pt")


def playing(folder, game=None, **more):
    return PlaySettings(EnvOptions(ROAD, args=tuple(road_arguments(**game or {}))), folder, **more)


def played(folder, run_id, game=None):
    """The share of episodes that finish, and each limit's value."""
    with Subject(run_id, playing(folder, game, at_least={"Finished": 0.9})).arenas() as (arena,):
        return {name: check.value.mean for name, check in arena.play(arena.models["Car"]).checks.items()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`free` has no limits, and not even the sensor. `kept` goes on from it with both."""
    folder = tmp_path_factory.mktemp("runs")
    train(folder, "free", {"debug": False}, training_sensors=[], max_steps=10_000)
    train(folder, "fast", start={"initialize_from": "free"}, max_steps=1000)
    train(folder, "kept", start={"initialize_from": "free"}, limits=SPEED)
    return folder


def test_a_model_that_had_no_limits_learns_to_keep_one(runs):
    found = played(runs, "kept")
    assert 0.25 < found["speed"] < 0.44 and found["Finished"] > 0.9
    assert inspect_model(onnx.load(runs / "kept" / "Car.onnx")).faults == []


def test_the_best_model_keeps_the_limit_though_earlier_ones_earned_more(runs):
    judged = read_checkpoint(runs / "kept" / "Car" / "best.pt")["judged"]["training"]["limits"]["speed"]
    assert judged["total"] / judged["count"] <= 0.4


def test_compare_prefers_the_slower_model_that_keeps_its_limit(runs):
    found = Comparison(["kept", "fast"], playing(runs, at_most={"speed": 0.5}), {}).run()
    judged = found["behaviors"]["Car"]["models"][1]["against_first"]
    assert (judged["without_limits"], judged["verdict"]) == ("better", "worse")
    assert "fast breaks 'speed', so it cannot win" in comparison_text(found)


def test_a_requirement_can_name_a_limit(runs):
    wanted = ["speed<=0.5", "speed<=0.2"]
    assert paceline.evaluate("kept", env=ROAD, results_dir=runs, require=wanted)["Car"]["missed"] == ["speed<=0.2"]


def test_a_limit_still_holds_when_a_lesson_doubles_the_reward(runs, tmp_path):
    shutil.copytree(runs / "kept", tmp_path / "kept")
    criteria = {"behavior": "Car", "measure": "progress", "threshold": 0.85}
    lessons = [{"name": "poor", "value": 1, "completion_criteria": criteria}, {"name": "rich", "value": 2}]
    config = road_config(tmp_path, "kept", start={"resume": True}, limits=SPEED, max_steps=30_000, summary_freq=1000)
    paceline.train(config | {"environment_parameters": {"pay": {"curriculum": lessons}}})
    found = paceline.evaluate("kept", env=ROAD, results_dir=tmp_path, require="speed<=0.4", best=True)["Car"]
    assert found["return"]["mean"] > 3 and found["requirements"][0]["mean"] < 0.44  # the first lesson pays under 2
    assert read_checkpoint(tmp_path / "kept" / "Car" / "best.pt")["run"]["lessons"]["pay"]["lesson"] == 1


def test_the_report_shows_each_limit_and_what_it_costs(runs):
    page = render_page(read_runs(["kept"], runs))
    assert "at most 0.4" in page and "Penalty for each unit" in page and "Limit Penalties" in page


def test_levels_are_slower_but_finish(runs, tmp_path):
    play = {"env": ROAD, "results_dir": runs, "episodes": 40, "objective": "Time", "lower_is_better": True}
    results = paceline.make_levels("fast", tmp_path, at_least={"Finished": 0.95}, **play)
    easy, medium, hard = levels = results["Car"]["levels"]
    assert results["Car"]["in_order"] and easy["score"]["mean"] > 1.2 * medium["score"]["mean"]
    assert medium["score"]["mean"] > 1.2 * hard["score"]["mean"]
    assert all(level["limits"]["Finished"]["mean"] >= 0.95 for level in levels)
    assert "restrained to" in levels_text(results) and inspect_model(onnx.load(easy["model"])).faults == []
    with pytest.raises(PacelineError, match=r"breaks 'Time'.* even at its best"):
        paceline.make_levels("fast", tmp_path / "none", at_most={"Time": 1}, **play)


def test_shrink_refuses_a_teacher_that_breaks_a_limit(runs):
    with pytest.raises(PacelineError, match="itself breaks 'speed'"):
        paceline.shrink("kept", "small", env=ROAD, results_dir=runs, episodes=20, at_most={"speed": 0.1})


def test_a_resumed_run_keeps_its_weights_and_takes_changed_limits(runs, tmp_path):
    shutil.copytree(runs / "kept", tmp_path / "kept")

    def resumed(steps, limits):
        return train(tmp_path, "kept", start={"resume": True}, limits=limits, max_steps=steps)["algorithm"]

    before = read_checkpoint(runs / "kept" / "Car" / "checkpoint.pt")["algorithm"]["signal.limits.speed"]["controller"]
    tighter = {"twitch": {"action_change": 0, "at_most": 9}, "speed": SPEED["speed"] | {"at_most": 0.3}}
    state = resumed(24_600, tighter)
    after = state["signal.limits.speed"]["controller"]
    assert after["bound"] == 0.3 and after["integral"] == pytest.approx(before["integral"], rel=0.6)
    assert before["integral"] > 0.05 and len(state["critic"]["heads.bias"]) == 3
    assert len(resumed(25_200, {})["critic"]["heads.bias"]) == 1


@pytest.mark.parametrize(
    ("game", "behavior"),
    [
        ({"pay": 1000}, {"recipe": "efficient"}),
        pytest.param({"discrete": True, "pay": 0.01}, {}, marks=pytest.mark.slow),
        pytest.param({"discrete": True}, SAC, marks=pytest.mark.slow),
        pytest.param({}, SAC | {"recipe": "efficient", "hyperparameters": CONTINUOUS}, marks=pytest.mark.slow),
        pytest.param({"grouped": True}, {"trainer_type": "poca"}, marks=pytest.mark.slow),
        pytest.param({"teams": 2}, {"self_play": {"save_steps": 2000}}, marks=pytest.mark.slow),
    ],
    ids=["large rewards", "small rewards", "discrete sac", "sac", "poca", "self-play"],
)
def test_the_task_is_learned_within_a_limit(tmp_path, game, behavior):
    train(tmp_path, "run", game, limits=SPEED, **behavior)
    found = played(tmp_path, "run", game)
    assert 0.2 < found["speed"] < 0.5 and found["Finished"] > 0.85


@pytest.mark.parametrize("trainer", ["sac", "poca"])
def test_other_algorithms_resume_with_limits_through_recorded_steps(tmp_path, trainer):
    limits = SPEED | {"crashes": {"sensor": "Debug", "index": 1, "per": "episode", "at_most": 0.01}}
    replay = REPLAY | {"save_replay_buffer": True, "q_targets": True, "n_step": 2}
    behavior = {"trainer_type": trainer, "limits": limits} | ({"hyperparameters": replay} if trainer == "sac" else {})
    for steps, start in (700, {}), (1400, {"resume": True}):
        config = road_config(tmp_path, "run", {"grouped": True}, start, max_steps=steps, **behavior)
        paceline.train(config | {"torch_settings": {"capture": True}})
    state = read_checkpoint(tmp_path / "run" / "Car" / "checkpoint.pt")["algorithm"]
    assert state["limits"]["steps_seen"] >= 1400 and state["signal.limits.crashes"]["controller"]["weight"] > 0


def test_tuning_does_not_let_a_trial_win_by_breaking_a_limit():
    pytest.importorskip("optuna")
    from paceline.studies.tuning.record import Trial
    from paceline.studies.tuning.sampler import TrialSampler

    scores = [(9.0, 0.5), (1.0, -0.1), (5.0, 0.1), (2.0, 0.0)]
    trials = [Trial(at, {}, 0, "complete", [score], excesses={"a": over}) for at, (score, over) in enumerate(scores)]
    sampler = TrialSampler(SimpleNamespace(ranges={}), 1, 1, 100, 0)
    assert [trial.number for trial in sampler.ranked(trials)] == [3, 1, 2, 0]


def test_an_agent_that_flickers_between_equal_choices_settles_on_one(tmp_path):
    assert flicker(tmp_path, "calm", 0.15) < 0.19 < 0.4 < flicker(tmp_path, "free", 1)


def test_so_does_one_with_a_memory(tmp_path):
    network = {"hidden_units": 16, "num_layers": 1, "memory": {"sequence_length": 2, "memory_size": 8}}
    assert flicker(tmp_path, "calm", 0.15, 9000, network_settings=network) < 0.19


def flicker(folder, run_id, bound, steps=6000, **behavior):
    game = {"discrete": True, "pay": 0, "prize": 1}
    hyperparameters = {"batch_size": 64, "buffer_size": 128, "learning_rate": 0.005, "beta": 0.03}
    limits = {"flicker": {"branch_change": 0, "at_most": bound}}
    train(folder, run_id, game, limits=limits, hyperparameters=hyperparameters, max_steps=steps, **behavior)
    return played(folder, run_id, game)["flicker"]


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        (SPEED | {"hurry": {"sensor": "Debug", "index": 0, "at_least": 0.8}}, "conflict: what it does to keep one"),
        ({"luck": {"sensor": "Debug", "index": 2, "at_least": 0.9}}, "cannot keep its limit 'luck' (at least 0.9, now"),
    ],
    ids=["conflict", "impossible"],
)
def test_limits_that_cannot_be_kept_are_named(tmp_path, caplog, limits, words):
    with caplog.at_level(logging.INFO, "paceline"):
        state = train(tmp_path, "run", limits=limits, max_steps=8000)
    assert words in caplog.text and "Car's limits: " in caplog.text and "(broken: at least" in caplog.text
    assert all(np.isfinite(each.numpy()).all() for each in state["algorithm"]["actor"].values())


def test_a_wrong_index_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(PacelineError, match=r"Car.*limits.speed.index is 7"):
        train(tmp_path, "run", limits={"speed": SPEED["speed"] | {"index": 7}})
    assert not list(tmp_path.rglob("*.pt"))


def test_evaluations_and_targets_respect_limits(tmp_path, caplog):
    limits = {"time": {"statistic": "Time", "at_most": 1}, "speed": {"sensor": "Debug", "index": 0, "at_least": 2}}
    judging = {"evaluation": {"interval": 10_000, "episodes": 5}, "objective": {"target": -99, "hold": 1}}
    with caplog.at_level(logging.INFO, "paceline"):
        state = train(tmp_path, "run", limits=limits, max_steps=2500, summary_freq=500, **judging)
    assert state["step"] >= 2500
    assert "It breaks 'time' (" in caplog.text and "and 'speed' (" in caplog.text
