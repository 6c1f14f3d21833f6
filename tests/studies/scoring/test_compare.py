"""Scoring and comparing trained models, through the commands."""

import json
import re
import shutil

import pytest

import paceline
from paceline.cli.main import main
from paceline.storage.archive import read_checkpoint
from paceline.storage.folder import numbered_files
from support.cue_game import Desk, block, game


class Unheard:
    def set_level(self, level):
        pass


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("runs"), Unheard())
    paceline.train(desk.config(block(max_steps=4000, checkpoint_interval=1500), run_id="good"))
    paceline.train(desk.config(block(max_steps=4000, objective="Game/Right"), {"pay": "farm"}, run_id="farmer"))
    paceline.train(
        desk.config({"Bot-best": block(), "Mage": block()}, {"name": "Bot-best"}, {"name": "Mage"}, run_id="odd")
    )
    return desk.results.parent


@pytest.fixture
def run(trained, monkeypatch, capsys):
    monkeypatch.chdir(trained)

    def command(*words, crowds=(), status=0):
        env = game(*crowds)
        assert main([*map(str, words), "--env", env["env_path"], "--env-args", *env["env_args"]]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return command


def test_the_verdict_is_in_words_and_only_worse_fails_a_build(run):
    assert "farmer is worse than good" in run("compare", "good", "farmer", "--fail-if-worse", status=1)
    assert "good is better than farmer" in run("compare", "farmer", "good", "--fail-if-worse")
    assert "too close to tell" in run("compare", "good", "results/good/Bot.onnx", "--fail-if-worse")
    assert "does not exist" in run("compare", "good", "typo", "--fail-if-worse", status=2)
    assert "It reported: Game/Right" in run("compare", "good", "good", "--objective", "Typo", status=2)


def test_the_objective_judges_even_when_the_reward_disagrees(run):
    def verdict(*flags):
        found = run("compare", "good", "farmer", "--json", *flags, crowds=[{"pay": "farm"}])["behaviors"]["Bot"]
        return found["measure"], found["models"][1]["against_first"]["verdict"]

    assert verdict() == ("Game/Right", "worse")
    assert verdict("--objective", "return") == ("return", "better")
    assert verdict("--objective", "Game/Right", "--lower-is-better") == ("Game/Right", "better")


def test_one_model_scores_the_same_twice(run):
    first, second = run("compare", "good", "results/good", "--json")["behaviors"]["Bot"]["models"]
    assert first["return"] == second["return"] and first["statistics"] == second["statistics"]


def test_a_model_from_before_the_game_grew_is_compared_with_todays(run, trained, tmp_path):
    game_today = {"size": 3, "branches": [3], "second_cue": True}
    today = block(max_steps=6000, moved={"observations": {"VectorSensor": [0, 1]}})
    paceline.train(Desk(trained, Unheard()).config(today, game_today, run_id="today", initialize_from="good"))
    shipped = shutil.copy(trained / "results/good/Bot.onnx", tmp_path / "shipped.onnx")
    for old in "good", shipped:
        found = run("compare", old, "today", "--json", crowds=[game_today])
        before, now = found["behaviors"]["Bot"]["models"]
        assert 4 < before["return"]["mean"] < 5.5 and now["against_first"]["verdict"] == "better"  # half is new
        assert found["older_models"][0]["changes"][0] == "sensor 'VectorSensor': 2 to 3 values, placed as `moved` says"
    assert "does not fit that game in Unity" in run("compare", "good", "today", "--episodes=8", crowds=[game_today])
    assert "lost or changed: sensor 'VectorSensor': 3 to 2" in run("compare", "good", "today", status=2)
    assert "does not fit" in run("eval", "good", "--require=return>=0", crowds=[game_today], status=2)


def test_teams_play_a_round_robin_from_both_sides(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for run_id, steps in ("a&amp;weak", 0), ("strong", 8000):
        config = {
            "behaviors": {"Duel": block(max_steps=steps)},
            "env_settings": {"env_path": "builtin:duel", "in_process": True},
        }
        paceline.train(config, overrides={"checkpoint_settings": {"run_id": run_id}})
    words = ["compare", "a&amp;weak", "strong", "results/strong/Duel.onnx", "--episodes", "60"]
    assert main([*words, "--json", "-o", "page.html"]) == 0
    found = json.loads(capsys.readouterr().out)["tournament"]
    assert [sum(match[key] for key in ("wins", "draws", "losses")) for match in found["matches"]] == [60] * 3
    assert [match["verdict"] for match in found["matches"][:2]] == ["better", "better"]
    assert found["models"][0]["rating"] == 1200 and found["models"][1]["rating"] > 1300
    assert "a&amp;amp;weak" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert main(["compare", "strong", "a&amp;weak", "--fail-if-worse"]) == 1
    assert main(["eval", "strong", "--opponent", "a&amp;weak", "--json"]) == 0
    wins, draws, losses = json.loads("{" + capsys.readouterr().out.partition("\n{")[2])["Duel"]["wins_draws_losses"]
    assert wins + draws + losses == 100 and wins > 60


def test_a_grid_shows_where_a_model_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config = {
        "behaviors": {"Vault": block(max_steps=0)},
        "env_settings": {"env_path": "builtin:vault", "in_process": True},
    }
    paceline.train(config)
    assert main(["compare", "ppo", "ppo", "--parameter", "rooms=1,10", "--episodes", "20", "-o", "page.html"]) == 0
    printed = capsys.readouterr().out
    assert "ppo is weakest at rooms=10." in printed and re.search(r"rooms=1 +1 \(0.8 to 1\) ", printed)
    assert "by rooms" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_every_command_takes_a_run_in_every_way(run, trained, tmp_path):
    kept = numbered_files(trained / "results/good/Bot", "pt")[-1]
    ways = ["good", "results/good", "results/good/Bot", "results/good/Bot.onnx", kept, kept.with_suffix(".onnx")]
    for number, way in enumerate(map(str, ways)):
        assert "Bot: 8 episodes" in run("eval", way, "--episodes", 8)
        assert "steps of Bot" in run("demo", tmp_path / f"{number}.demo", "--record", way, "--episodes", 2)
        assert main(["inspect", way]) == main(["report", way, "-o", str(tmp_path / "page.html")]) == 0
        assert main(["export", way, "-o", str(tmp_path / f"{number}.onnx")]) == 0
        expected = trained / "results/good/Bot.onnx" if number < 4 else kept.with_suffix(".onnx")
        assert (tmp_path / f"{number}.onnx").read_bytes() == expected.read_bytes()
        still = block({"learning_rate": 0}, max_steps=0)
        paceline.train(Desk(trained, Unheard()).config(still, run_id="next", force=True, initialize_from=way))
        assert (trained / "results/next/Bot.onnx").read_bytes() == expected.read_bytes()


def test_behaviours_are_not_guessed_from_file_names(run, trained, tmp_path):
    crowds = [{"name": "Bot-best"}, {"name": "Mage"}]
    assert list(run("eval", "odd", "--json", crowds=crowds)) == ["Bot-best", "Mage"]
    misnamed = shutil.copy(trained / "results/good/Bot.onnx", tmp_path / "Mage.onnx")
    assert list(run("eval", misnamed, "--json", crowds=[{}, {"name": "Mage", "size": 5}])) == ["Bot"]


def test_endless_episodes_and_a_pointless_opponent(run):
    endless = run("eval", "good", "--episodes", 20, "--step-limit", 30, "--json", crowds=[{"length": 10**9}])["Bot"]
    assert (endless["episodes"], endless["cut_at_step_limit"], endless["mean_length"]) == (20, 20, 30)
    assert endless["statistics"]["Game/Right"]["mean"] > 0.8
    assert "nobody for --opponent" in run("eval", "good", "--opponent", "farmer", status=1)


def test_nan_never_reaches_a_score(run):
    assert "NaN or infinity" in run("eval", "good", crowds=[{"gain": 10**39}], status=1)


def evaluated(objective=None, **more):
    return block(max_steps=3000, objective=objective, evaluation={"interval": 500, "episodes": 16}, **more)


def test_the_objective_picks_the_best_model(desk):
    desk.train(evaluated("Game/Right"), {"pay": "farm"})
    assert read_checkpoint(desk.results / "a/Bot/best.pt")["step"] < 2000


def test_the_best_model_moves_on_with_the_lesson(desk):
    criteria = {"behavior": "Vault", "measure": "progress", "threshold": 0.5}
    lessons = [{"name": "near", "value": 1, "completion_criteria": criteria}, {"name": "far", "value": 10}]
    rest = {"environment_parameters": {"rooms": {"curriculum": lessons}}}
    desk.train({"Vault": evaluated()}, rest=rest, env={"env_path": "builtin:vault", "env_args": None})
    best = read_checkpoint(desk.results / "a/Vault/best.pt")
    assert best["score"] == 0 and best["run"]["lessons"]["rooms"]["lesson"] == 1


def test_self_play_is_judged_against_an_opponent_that_outlasts_a_resume(desk):
    rivals, duel = evaluated(self_play={"team_change": 1000}), {"env_path": "builtin:duel", "env_args": None}
    assert "against a fixed opponent" in desk.train({"Duel": rivals | {"max_steps": 600}}, env=duel)
    first = read_checkpoint(desk.results / "a/Duel/best.pt")["judged"]
    desk.train({"Duel": rivals | {"max_steps": 8000}}, env=duel, resume=True)
    later = read_checkpoint(desk.results / "a/Duel/best.pt")["judged"]
    is_same = first["opponents"]["Duel"].equal(later["opponents"]["Duel"])
    assert later["standing"] > first["standing"] and is_same == (later["standing"][1] == 0)


@pytest.mark.parametrize("fault", ["raise", "exit", "hang"])
def test_a_fault_in_the_evaluations_game_costs_one_evaluation(desk, fault):
    env = {"env_path": "python:support.cue_game:FaultyCopy", "env_args": [f"fault={fault}"], "timeout_wait": 2}
    said = desk.train(block(evaluation={"interval": 10**6}), env=env | {"in_process": False})
    assert "The evaluation of Bot at step" in said and "failed" in said and desk.saved()["step"] > 600


def test_each_point_of_a_grid_has_its_own_luck(run):
    cells = run("compare", "good", "good", "--parameter", "unused=1,2,3", "--json")["behaviors"]["Bot"]["models"][1][
        "grid"
    ]
    assert len({cell["mean"] for cell in cells}) > 1
    assert [cell["against_first"]["difference"] for cell in cells] == [0, 0, 0]


def test_sides_that_are_different_behaviours_and_can_both_win(run):
    sides = [{"name": "Bot-best", "pay": "win"}, {"name": "Mage", "team": 1, "pay": "win"}]
    assert list(run("eval", "odd", "--opponent", "odd", "--team", 1, "--json", crowds=sides)) == ["Mage"]
    assert "Bot-best: 100 episodes" in run("eval", "odd", "--opponent", "odd", crowds=sides)
    assert "No model plays Mage" in run("compare", *["results/odd/Bot-best.onnx"] * 2, crowds=sides)
    both = [{"pay": "win"}, {"pay": "win", "team": 1}]
    assert "too close to tell" in run("compare", "good", "good", crowds=both)
