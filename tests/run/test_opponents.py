"""Fixed opponents in training, and checks against random play and the early self."""

import itertools
import re
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import paceline
from benchmarks import kuhn
from paceline.diagnostics.history import RunHistory
from paceline.diagnostics.rules.strength import only_the_rating_rises
from paceline.monitoring import tags
from paceline.monitoring.curves import Point
from paceline.run.learner import Learner
from paceline.run.self_play import strength
from paceline.settings.reader import read_settings
from paceline_envs.errors import PacelineError
from support.cue_game import block
from support.trainer import free_port

RIVALS = {"pay": "win", "length": 2}, {"pay": "win", "length": 2, "team": 1}
CHECK = r"at step (\d+) is rated \d+\. Against random play it won (\d+)%.*early self \(step (\d+)\)"


@pytest.fixture
def frequent_checks(monkeypatch):
    monkeypatch.setattr(strength, "LEAST_GAP", 1000)


def train(desk, name, path, self_play, steps=6000, **more):
    """The points of each statistic."""
    curves = defaultdict(list)

    def note(progress):
        for tag, value in progress.statistics.items():
            curves[tag].append(value)

    behavior = block(max_steps=steps, self_play={"swap_steps": 500, "strength_checks": False} | self_play, **more)
    paceline.train(desk.config({name: behavior}, env={"env_path": path, "env_args": None}), callback=note)
    return curves


def test_it_learns_to_beat_a_model_from_both_seats_and_is_not_rated_for_it(desk, tmp_path):
    folds = kuhn.write_model(tmp_path / "Folds.onnx", np.zeros((4, 3)))
    self_play = {"fixed_opponents": [folds], "play_against_fixed_ratio": 1, "team_change": 2500}
    curves = train(desk, "Kuhn", "python:benchmarks.kuhn:game", self_play, 9000)
    assert min(curves[f"{tags.FIXED_OPPONENT_PREFIX}{tmp_path.name} Folds"][-8:]) > 0.85  # two seats' turns
    assert len(curves[tags.RATING]) <= 2


def test_the_script_and_random_play_take_their_share_beside_snapshots_with_a_memory(desk):
    self_play = {"fixed_opponents": ["scripted", "random"], "play_against_fixed_ratio": 0.5, "team_change": 3000}
    network = {"memory": {"memory_size": 8, "sequence_length": 4}}
    curves = train(desk, "TicTacToe", "builtin:tictactoe", self_play, network=network)
    scripted, random = (np.mean(curves[tags.FIXED_OPPONENT_PREFIX + name]) for name in ("scripted", "random"))
    assert scripted < 0.3 < 0.4 < random and len(curves[tags.RATING]) > 6
    assert "goes on asking" not in desk.caplog.text


def test_a_game_that_has_no_script_is_told(desk):
    self_play = {"fixed_opponents": "scripted", "play_against_fixed_ratio": 1}
    train(desk, "Duel", "builtin:duel", self_play, 2000)
    assert desk.caplog.text.count("goes on asking for decisions") == 1


def test_opponents_that_cannot_play_are_refused(desk, tmp_path):
    with pytest.raises(PacelineError, match=r"fixed_opponents: There is no model or run's folder at 'randon'"):
        train(desk, "Duel", "builtin:duel", {"fixed_opponents": ["randon"]})
    with pytest.raises(PacelineError, match="needs fixed_opponents"):
        read_settings({"default_settings": {"self_play": {"play_against_fixed_ratio": 0.5}}})
    other = kuhn.write_model(tmp_path / "Kuhn.onnx", kuhn.EQUILIBRIUM)
    with pytest.raises(PacelineError, match=r"no model that fits the other team: Duel has observations \[2\]"):
        train(desk, "Duel", "builtin:duel", {"fixed_opponents": [other]})


def test_checks_leave_training_as_it_is_and_the_early_self_lasts_until_the_game_changes(desk, frequent_checks):
    def checks(steps, *crowds, **flags):
        said = desk.train(
            block(max_steps=steps, self_play={"strength_checks": "run_id" not in flags}), *crowds, **flags
        )
        return [tuple(map(int, found)) for found in re.findall(CHECK, said)]

    first, *_, last = checks(3500, *RIVALS)
    assert first[0] == first[2] == last[2] < 3500 < last[0] and last[1] > 80
    assert not checks(3500, *RIVALS, run_id="unchecked")
    weights = [desk.saved(run_id=run)["algorithm"]["actor"] for run in ("a", "unchecked")]
    assert all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])
    assert {early for *_, early in checks(5000, *RIVALS, resume=True)} == {first[0]}
    wider = [crowd | {"size": 3} for crowd in RIVALS]
    assert min(early for *_, early in checks(7000, *wider, resume=True)) > 5000


def test_without_a_seed_a_check_that_took_long_puts_off_the_next(desk, frequent_checks, monkeypatch):
    minutes = itertools.count()
    monkeypatch.setattr(strength, "time", SimpleNamespace(monotonic=lambda: 60 * next(minutes)))
    begun, begin = [], strength.StrengthChecks._begin

    def slowly(checks, name, record, parameters):
        nonlocal minutes
        begin(checks, name, record, parameters)
        begun.append(record.checked_at)
        record.playing.result()
        minutes = itertools.count(next(minutes) + 1000)

    monkeypatch.setattr(strength.StrengthChecks, "_begin", slowly)
    desk.train(block(max_steps=4500, self_play={}), *RIVALS, env={"seed": -1})
    assert len(begun) == 2 and begun[0] < 2000 and begun[1] > 4500


def test_in_the_editor_checks_are_played_in_the_game_itself(desk, frequent_checks):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "paceline_envs.scenes.player",
        "--scene",
        "tictactoe",
        "--mlagents-port",
        str(port),
    ]
    editors = []

    def press_play(record):
        if str(port) in record.getMessage() and not editors:
            editors.append(subprocess.Popen(command))
        return True

    desk.caplog.handler.addFilter(press_play)
    try:
        self_play = {"fixed_opponents": ["scripted"], "play_against_fixed_ratio": 1}
        env = {"env_path": None, "env_args": None, "attach": 1, "base_port": port}
        said = desk.train({"TicTacToe": block(max_steps=6500, self_play=self_play)}, env=env)
    finally:
        desk.caplog.handler.removeFilter(press_play)
    assert editors[0].wait(60) == 0
    checks = re.findall(CHECK, said)
    assert len(checks) >= 2 and all(int(won) > 20 for _, won, _ in checks)
    assert max(desk.rewards("TicTacToe")[-3:]) < -0.3  # the script plays again after each check


@pytest.mark.parametrize(
    ("ratings", "against_random", "against_early", "is_told"),
    [
        ([1250, 1300, 1350, 1400], [0.78, 0.8, 0.79, 0.79], [0.6, 0.62, 0.6, 0.61], True),
        ([1250, 1300, 1350, 1400], [0.7, 0.75, 0.8, 0.85], [0.5, 0.55, 0.62, 0.7], False),
        ([1250, 1300, 1350, 1400], [0.99, 0.98, 0.99, 0.98], [0.97, 0.98, 0.97, 0.97], False),
        ([1250, 1260, 1270, 1260], [0.78, 0.8, 0.79, 0.79], [0.6, 0.62, 0.6, 0.61], False),
    ],
)
def test_the_warning_needs_a_rising_rating_and_room_to_improve(ratings, against_random, against_early, is_told):
    values = {tags.RATING: ratings, tags.AGAINST_RANDOM: against_random, tags.AGAINST_EARLY_SELF: against_early}
    curves = {tag: [Point(1000 * at, 0, value) for at, value in enumerate(each)] for tag, each in values.items()}
    assert bool(only_the_rating_rises(RunHistory(curves, {}))) == is_told


def test_a_fixed_opponent_leaves_no_gaps_in_the_steps_of_a_side_that_is_learned_from(desk, monkeypatch):
    batches = []
    learn = Learner.learn_from_opponent
    monkeypatch.setattr(Learner, "learn_from_opponent", lambda *given: batches.append(given[1]) or learn(*given))
    self_play = {"fixed_opponents": ["random"], "play_against_fixed_ratio": 0.5, "swap_steps": 100}
    train(desk, "Duel", "builtin:duel", self_play | {"learn_from_both_sides": True}, 2000)
    assert len(batches) > 10
    for batch in batches:
        numbers = np.split(batch.columns["obs_0"][:, 0], np.cumsum(batch.info.lengths + 1)[:-1])
        assert all(len(set(each)) == 1 for each in numbers)  # each episode shows one number
