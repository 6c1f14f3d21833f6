"""Playing and reporting a run, whatever lies in its folder and whatever its game does."""

import json
import shutil
import sys
from contextlib import closing

import pytest
import torch
import yaml

import paceline
from paceline.cli.main import main
from paceline.settings import EnvSettings
from paceline.settings.assignments import read_assignments
from paceline.settings.reader import read_settings
from paceline.storage.folder import read_configuration
from paceline.storage.origins import newest_checkpoint
from paceline.studies.models import find_models
from paceline.studies.scoring.playing import PlaySettings
from paceline.studies.trained_game import trained_options
from paceline.workers.pools import game_process
from paceline_envs.adapters.common import idle_actions
from paceline_envs.errors import EnvStopped, PacelineError
from paceline_envs.options import EnvOptions
from support.cue_game import block

GAME = """
import ctypes, os, time
import gymnasium

class Game(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prize=1, fault="0"):
        self.prize, self.fault = prize, fault

    def reset(self, seed=None, options=None):
        print("What a game prints is no message.")
        return 0, {}

    def step(self, action):
        eval(self.fault)
        return 0, self.prize, True, False, {}

    def close(self):
        open("closed", "w").close()
"""
LESSONS = [
    {"name": "Low", "value": 1, "completion_criteria": {"behavior": "Game", "threshold": 1e9}},
    {"name": "High", "value": 4},
]
ENV = "python:prize_game:Game"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "prize_game.py").write_text(GAME, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        config = {
            "behaviors": {"Game": block(max_steps=100)},
            "env_settings": {"env_path": ENV, "env_args": ["prize=7"]},
            "environment_parameters": {"wall": {"curriculum": LESSONS}},
            "checkpoint_settings": {"run_id": "a"},
        }
        paceline.train(config)
    return folder


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "copy"))
    return tmp_path / "copy/results/a"


def edit(run, old, new):
    path = run / "configuration.yaml"
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")
    return path


@pytest.mark.parametrize(("flags", "score"), [([], 7), (["--env-args", "prize=2"], 2), (["--env-args"], 1)])
def test_the_runs_own_game_gets_its_arguments_unless_others_are_typed(run, capsys, flags, score):
    (run.parents[1] / "closed").unlink(missing_ok=True)
    assert main(["eval", "a", "--episodes=3", "--json", "--env", ENV, *flags]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["Game"]["return"]["mean"] == score
    assert (run.parents[1] / "closed").exists()


def test_a_compared_run_that_trained_with_other_arguments_is_named(run, caplog):
    same, other = (shutil.copytree(run, run.with_name(name)) for name in ("same", "other"))
    edit(other, "prize=7", "prize=3")
    models = [find_models(each.name, run.parent) for each in (run, same, other)]
    assert PlaySettings(EnvOptions(ENV)).as_trained(models).options.args == ("prize=7",)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["other plays with other --env-args than it trained with, which were: prize=3"]


@pytest.mark.parametrize(
    ("named", "saved", "kept"),
    [
        ("./Builds/Game.exe", "Builds/Game", True),
        ("gym:Task-v0", "gym:task:Task-v0", True),
        ("Builds/Other", "Builds/Game", False),
        ("gym:Task-v1", "gym:Task-v0", False),
    ],
)
def test_another_game_does_not_get_them(named, saved, kept, caplog):
    settings = EnvSettings(env_path=saved, env_args=["size=3"], float_image_order="hwc")
    options = trained_options(EnvOptions(named), settings, False, False)
    assert (options.args == ("size=3",), "left out: size=3" in caplog.text) == (kept, not kept)
    assert options.float_image_order == "hwc"


@pytest.mark.parametrize(
    ("old", "new"), [("behaviors:", "behaviors: !!python/object/apply:a.Table"), ("type: ppo", "type: uninstalled")]
)
def test_a_faulty_config_still_gives_the_game_and_its_last_lesson(run, old, new):
    edit(run, old, new)
    saved = find_models(run, run.parent).saved_settings
    assert saved.env_settings.env_args == ["prize=7"]
    assert saved.environment_parameters["wall"].curriculum[-1].value.to_sampler().values == (4,)


def test_an_unreadable_config_is_left_out(run, caplog):
    edit(run, "behaviors:", "behaviors: [")
    assert find_models(run, run.parent).saved_settings is None
    assert "Leaving out the run's settings" in caplog.text


def test_copies_in_the_folder_are_not_behaviours(run):
    shutil.copy(run / "Game.onnx", run / "Game-100.onnx")
    shutil.copy(run / "Game.onnx", run / "mine-best.onnx")
    shutil.copy(run / "Game.onnx", run / "Game - Copy.onnx")
    shutil.copytree(run / "Game", run / "Game - Copy")
    shutil.copytree(run / "Game", run / "Backup", ignore=shutil.ignore_patterns("Game-*"))
    assert find_models(run, run.parent).models == {"Game": run / "Game.onnx"}


def test_an_empty_checkpoint_is_passed_over(run):
    for name in "checkpoint.pt", "Game-999.pt":
        torch.save({}, run / "Game" / name)
    assert newest_checkpoint(run / "Game")[1]["step"] >= 100


def aliases(first, levels):
    lines = [f"x{n}: &x{n} [{', '.join([f'*x{n - 1}'] * 10)}]\n" for n in range(1, levels + 1)]
    return "".join([f"x0: &x0 {first}\n", *lines])


@pytest.mark.parametrize(
    "text",
    [aliases(1, 9), aliases("a" * 10**5, 3), f"x: {'[' * 40}{']' * 40}\n", "#" * 2**20 + "\n"],
    ids=["many", "long", "deep", "large"],
)
def test_a_saved_config_is_held_to_the_limits(run, text):
    with pytest.raises(PacelineError, match="config may"):
        read_configuration(edit(run, "behaviors:", text + "behaviors:"))
    assert main(["report", "a"]) == 0
    assert (run.parents[1] / "report.html").stat().st_size < 200_000


def test_a_saved_config_keeps_its_types(run):
    path = edit(run, "behaviors:", "odd: {7: '7', small: 1.0e-05, none: null, most: .inf}\nbehaviors:")
    odd = {"7": "7", "small": 1e-5, "none": None, "most": float("inf")}
    assert read_configuration(path) == yaml.safe_load(path.read_bytes()) | {"odd": odd}


@pytest.mark.parametrize(
    "texts",
    [
        ["a." * 5000 + "a=1"],
        ["a." * 20 + "a=" + "[" * 20 + "]" * 20],
        [f"a.k{n}=[{'1,' * 20_000}]" for n in range(3)],
        ["a.b=" + "c" * 2**20],
    ],
    ids=["deep key", "deep together", "many together", "large"],
)
def test_set_is_held_to_the_limits(texts):
    with pytest.raises(PacelineError, match="config may"):
        read_settings(None, read_assignments(texts))


def test_settings_that_hold_themselves_are_refused():
    endless = {}
    endless["behaviors"] = endless
    with pytest.raises(PacelineError, match="config may"):
        read_settings(endless)


FROZEN = pytest.mark.skipif(sys.platform == "win32", reason="it calls the C library's sleep")


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("time.sleep(600)", EnvStopped, "has not answered for 1 seconds"),
        ("os._exit(3)", EnvStopped, "crashed"),
        ("1/0", PacelineError, "ZeroDivisionError"),
        pytest.param("ctypes.PyDLL(None).sleep(600)", EnvStopped, "hung", marks=[FROZEN, pytest.mark.slow]),
    ],
)
def test_a_python_game_cannot_take_the_command_with_it(run, fault, error, words):
    with closing(game_process.open_game(EnvOptions(ENV, (f"fault={fault}",), timeout_wait=1))) as env:
        env.reset()
        env.send([idle_actions(steps) for steps in env.receive(1)])
        with pytest.raises(error, match=words):
            env.receive(1)
