import numpy as np
import pytest

from paceline.cli.main import main
from paceline.settings.reader import read_settings
from paceline.studies.openings import Openings
from paceline.studies.starting_config import starting_config
from paceline.studies.survey import survey
from paceline_envs.env import Actions, Statistic, Steps
from paceline_envs.errors import EnvStopped, PacelineError
from paceline_envs.options import EnvOptions
from paceline_envs.scenes.player import write_build
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec
from support.trajectories import row, spec_with, steps_of


def test_the_config_fits_each_behaviour_and_is_not_overwritten_unasked(tmp_path, capsys):
    path, game = tmp_path / "new folder" / "game.yaml", "builtin:ball,camera,squad,duel"
    assert main(["init", str(path), "--env", game, "--steps", "100"]) == 0
    settings = read_settings(path)
    ball, camera, duel, squad = settings.behaviors.values()
    assert settings.env_settings.env_path == game and ball.recipe == ["efficient", "continuous"]
    assert ball.network_settings.normalize and camera.network_settings.vis_encode_type == "simple"
    assert [each.trainer_type for each in (ball, duel, squad)] == ["ppo", "ppo", "poca"]
    assert duel.self_play and not ball.self_play

    again = ["init", str(path), "--env", "builtin:rays", "--steps", "5"]
    assert main(again) == 1 and "--force" in capsys.readouterr().err
    assert read_settings(path) == settings
    assert main([*again, "--force"]) == 0 and list(read_settings(path).behaviors) == ["Rays"]


def test_a_build_is_watched_over_the_wire(tmp_path):
    path, build = tmp_path / "game.yaml", write_build(tmp_path / "мой build")
    assert main(["init", str(path), "--env", str(build), "--steps", "30", "--env-args", "--scene", "picker"]) == 0
    settings = read_settings(path)
    assert list(settings.behaviors) == ["Picker"]
    assert (settings.env_settings.env_path, settings.env_settings.env_args) == (str(build), ["--scene", "picker"])


class ScriptedGame:
    def __init__(self, requests, statistics=()):
        self.requests = iter(requests)
        self.statistics = iter(statistics)
        self.answers = []

    def reset(self):
        pass

    def receive(self, timeout):
        for request in self.requests:
            return request
        raise EnvStopped("The game was stopped.", clean=True)

    def send(self, actions):
        self.answers += actions

    def take_statistics(self):
        return next(self.statistics, [])


def one_agent(name, team=0, side=8):
    spec = BehaviorSpec((SensorSpec("grid", (1, side, 30), "image"),), ActionSpec(0, (2, 3)))
    no, allowed = np.zeros(1, bool), np.array([[False, True, False, False, True]])
    return Steps(name, team, spec, np.zeros(1, int), [np.zeros((1, 1, side, 30))], np.zeros(1), no, no, allowed)


def test_late_opponents_with_awkward_names_and_small_images(tmp_path):
    early, late = one_agent("No"), one_agent("Goalie #1 é", team=1, side=2)
    game = ScriptedGame([None, *[[early]] * 9, *[[late]] * 5])
    path = tmp_path / "game.yaml"
    path.write_text(starting_config(survey(game, 10, 60, seed=0), EnvOptions()), encoding="utf-8")
    behaviors = read_settings(path).behaviors
    encoders = {name: block.network_settings.vis_encode_type for name, block in behaviors.items()}
    assert encoders == {"No": "grid", "Goalie #1 é": "fully_connected"}
    assert all(block.self_play for block in behaviors.values())
    assert [answer.discrete.tolist() for answer in game.answers] == [[[1, 2]]] * 14


@pytest.mark.parametrize(("paid_steps", "is_rare"), [({5}, True), ({5, 2000}, False)])
def test_a_reward_is_rare_by_the_steps_that_it_takes_even_if_every_long_episode_has_one(paid_steps, is_rare):
    quiet = one_agent("Bot")
    game = ScriptedGame([[quiet._replace(rewards=np.ones(1) * (step in paid_steps))] for step in range(3000)])
    seen = survey(game, 3000, 60, seed=0)["Bot"]
    assert seen.reward_is_rare == is_rare and not seen.few_episodes_gain


def test_statistics_are_listed_and_a_plain_success_becomes_the_objective(tmp_path):
    path = tmp_path / "game.yaml"
    assert main(["init", str(path), "--env", "python:support.track_game:Track", "--steps", "200"]) == 0
    assert read_settings(path).behaviors["Bot"].objective.statistic == "Finished"
    text = path.read_text(encoding="utf-8")
    assert "Finished: 0 to 1, as each episode ended" in text and "Moves: 1, during play" in text


@pytest.mark.parametrize(
    "names, line",
    [
        (["Crashed", "Game/SuccessRate"], "objective: Game/SuccessRate"),
        (["Won", "Finished"], "# objective: Finished"),
        (["Crashed", "Score"], "# objective: Score"),
        (["Died", "Distance to goal", "Reward/Win"], "# objective: {statistic: Died, lower_is_better: true}"),
        (["Not finished", "two\nlines: #"], "# objective: Success"),
    ],
)
def test_an_objective_is_set_only_where_its_meaning_is_plain(tmp_path, names, line):
    playing = [one_agent("Bot"), one_agent("Other")]
    ending = [playing[0]._replace(done=np.ones(1, bool)), playing[1]]
    game = ScriptedGame([playing, ending] * 5, [[], [Statistic(name, 0) for name in names]] * 5)
    path = tmp_path / "game.yaml"
    path.write_text(starting_config(survey(game, 10, 60, seed=0), EnvOptions()), encoding="utf-8")
    own, other = path.read_text(encoding="utf-8").split("Other:")
    assert f"\n    {line}" in own and "the game reported" not in other
    assert bool(read_settings(path).behaviors["Bot"].objective) == (not line.startswith("#"))


def test_a_game_without_decisions_is_explained():
    with pytest.raises(PacelineError, match="Decision Requester"):
        survey(ScriptedGame([[]] * 5), 5, 60, seed=0)


def test_a_behaviour_name_that_cannot_be_a_folder_is_refused_before_a_config_is_written(tmp_path, capsys):
    game = ["--env", "python:support.cue_game:Cues", "--env-args", 'crowds=[{"name": "Red/Blue"}]']
    assert main(["init", str(tmp_path / "config.yaml"), "--steps", "5", *game]) == 1
    assert "Rename it in the game" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("game", "cutoff"), [("builtin:tictactoe", 0.5), ("python:benchmarks.kuhn:game", 0.15), ("builtin:duel", 0)]
)
def test_a_model_is_left_to_bluff_unless_nothing_is_hidden(tmp_path, game, cutoff):
    assert main(["init", str(tmp_path / "game.yaml"), "--env", game, "--steps", "60"]) == 0
    (behavior,) = read_settings(tmp_path / "game.yaml").behaviors.values()
    assert behavior.network_settings.choice_cutoff == cutoff


@pytest.mark.parametrize(
    ("first_view", "second_view", "games", "is_open"),
    [
        (lambda card: 0, lambda card, move: 1 + move, 40, True),
        (lambda card: 0, lambda card, move: 1 + move, 7, False),
        (lambda card: 0, lambda card, move: 1, 40, False),  # a secret move
        (lambda card: 0, lambda card, move: 0, 40, False),  # both move at once
        (lambda card: card, lambda card, move: 2 + move, 40, False),  # the first player has a card
        (lambda card: 0, lambda card, move: 1 + move + 3 * card, 40, False),  # the second has
    ],
)
def test_openings_show_what_is_hidden(first_view, second_view, games, is_open):
    openings, spec = Openings(), spec_with(0, (3,))
    for game in range(games):
        card, move = game % 2, game % 3
        for rows in [row(0, first_view(card))], [row(1, second_view(card, move))], [row(0, 99)]:
            openings.add(steps_of(rows, spec), Actions(np.zeros((1, 0)), np.array([[move]])))
        endings = steps_of([row(0, 98, end="done"), row(1, 98, end="done")], spec)
        openings.add(endings, Actions(np.zeros((0, 0)), np.zeros((0, 1))))
    assert openings.hide_nothing == is_open
