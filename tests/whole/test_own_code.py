"""A user's algorithm, reward signal, writer, callback and environment, from a file or from Python."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import paceline
from paceline import plugin
from paceline.cli.main import main
from paceline.settings.reader import read_settings
from paceline.studies.scoring.playing import PlaySettings
from paceline_envs.options import EnvOptions
from support.cue_game import Cues, block

TESTS = Path(__file__).parents[1]
OWN = {"writers": "mine:Lines", "callbacks": ["mine:Count"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(TESTS / "support" / "own_code.py", tmp_path / "mine.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("mine", None)


def own_block(**more):
    signals = {"extrinsic": {"strength": 0}, "prefer": {"type": "mine:Prefer", "options": {"choice": 1}}}
    return block(reward_signals=signals) | {"trainer_type": "mine:Nudge", "hyperparameters": {}} | more


def choices(model):
    return (
        paceline.load_policy(model, deterministic=True).act([np.float32([[-1, 0], [1, 0]])]).discrete.ravel().tolist()
    )


@pytest.fixture
def sent(monkeypatch):
    """The environment parameters that reach the game, message by message."""
    messages = []

    def record(_, parameters):
        messages.append({name: sampler.values[0] for name, sampler in parameters.items()})

    monkeypatch.setattr(Cues, "set_parameters", record)
    return messages


def test_all_four_train_and_resume_from_the_saved_configuration(desk, sent):
    models = paceline.train(desk.config(own_block(max_steps=1300), rest=OWN))
    before = desk.saved()["algorithm"]["signal.prefer"]
    assert choices(models["Bot"]) == [1, 1]
    assert float(before["module"]["mean"]) > 0

    sent.clear()
    flags = ["--resume", "--set", "behaviors.Bot.max_steps=1700"]
    assert main(["learn", str(desk.results / "a" / "configuration.yaml"), *flags]) == 0
    assert sent == [{"wind": 3}, {"wind": 4}]
    assert desk.saved()["algorithm"]["signal.prefer"]["moments"][0]["step"] > before["moments"][0]["step"] > 10
    lines = (desk.results / "a" / "lines.txt").read_text(encoding="utf-8").splitlines()
    assert [json.loads(line) for line in lines] == [["Bot", step] for step in (400, 800, 1200, 1600)]


@pytest.mark.parametrize("trainer_type", ["ppo", "sac"])
def test_a_built_in_algorithm_learns_from_an_own_reward(desk, trainer_type):
    settings = block(reward_signals=own_block()["reward_signals"], trainer_type=trainer_type, max_steps=1500)
    if trainer_type == "sac":
        settings["hyperparameters"] |= {"steps_per_update": 10, "init_entcoef": 0.05}
    assert choices(paceline.train(desk.config(settings))["Bot"]) == [1, 1]


def test_each_seed_gets_fresh_objects(desk):
    paceline.train_seeds(desk.config(own_block(max_steps=900), rest=OWN), 2)
    for seed in 1, 2:
        assert desk.saved(run_id=f"a/seed-{seed}")["run"]["callbacks"]["Count"] == {"summaries": 2}


def test_a_strangers_run_is_used_without_its_code(desk, tmp_path, capsys):
    config = desk.config(own_block(), rest=OWN) | {"env_settings": {"env_path": "builtin:ball", "in_process": True}}
    config["default_settings"] = config.pop("behaviors")["Bot"]
    paceline.train(config)
    (tmp_path / "imported").unlink()
    del sys.modules["mine"]
    run = str(desk.results / "a")
    for command in ["inspect"], ["report"], ["eval", "--episodes", "2"], ["export", "--output", "out"]:
        assert main([command[0], run, *command[1:]]) == 0, capsys.readouterr()
    assert "Using only" not in capsys.readouterr().out
    started = {"default_settings": block(max_steps=100), "checkpoint_settings": {"initialize_from": run}}
    paceline.train(started | {"env_settings": config["env_settings"], "torch_settings": {"capture": False}})
    assert not (tmp_path / "imported").exists() and "mine" not in sys.modules


SCRIPT = """
import attrs, paceline, torch
from paceline import plugin
from support.cue_game import Cues

class Idle(plugin.Algorithm):
    @attrs.define
    class Hyperparameters:
        rate: float = 0.5

    def pace(self, repeatable):
        return plugin.Pace(16, 0)

    def learn(self, experience, step):
        return False

class Flat(plugin.Reward):
    def forward(self, batch):
        return torch.ones(len(batch.mask))

class Note(plugin.Callback):
    def on_end(self, run):
        (run.settings.checkpoint_settings.write_path / "ended").touch()

block = {"trainer_type": Idle, "reward_signals": {"flat": {"type": Flat}}, "max_steps": 200, "time_horizon": 8}
config = {
    "behaviors": {"Bot": block},
    "callbacks": [Note],
    "tuning": {"search": {"hyperparameters.rate": {"low": 0.1, "high": 0.9}}},
}
found = paceline.tune(config, "study", trials=2, checks=2, jobs=1, env=lambda options: Cues(options, [{}]))
print([each["state"] for each in found["trials"]])
"""


def test_a_study_trains_classes_and_a_lambda_from_the_users_script(tmp_path):
    pytest.importorskip("optuna")
    (tmp_path / "script.py").write_text(f"import sys; sys.path.append({str(TESTS)!r})\n{SCRIPT}", encoding="utf-8")
    output = subprocess.check_output([sys.executable, "script.py"], encoding="utf-8")
    assert output.splitlines()[-1] == "['complete', 'complete']"
    assert (tmp_path / "results" / "study" / "trial-1" / "ended").exists()
    best = yaml.safe_load((tmp_path / "results" / "study" / "best.yaml").read_bytes())
    assert best["callbacks"] == ["__main__:Note"] and best["behaviors"]["Bot"]["trainer_type"] == "__main__:Idle"


def test_a_factory_makes_the_environment_in_a_worker(tmp_path):
    gymnasium = pytest.importorskip("gymnasium")
    config = {"default_settings": block(max_steps=100), "torch_settings": {"capture": False}}
    assert list(paceline.train(config, env=lambda: gymnasium.make("CartPole-v1"))) == ["CartPole-v1"]
    with pytest.raises(paceline.PacelineError, match="give a function or a class"):
        paceline.train(config, env=gymnasium.make("CartPole-v1"))


class Windy(plugin.Callback):
    def on_start(self, run):
        run.set_parameters({"wind": np.float32(2)})

    def on_summary(self, run, progress):
        run.set_parameters({"wind": 5})


def parameters_in_eval(desk):
    settings = PlaySettings(EnvOptions("python:support.cue_game:Cues"), desk.results, 1, 100, False, False)
    return {name: each.values[0] for name, each in settings.as_trained([settings.models("a")]).parameters.items()}


def test_set_parameters_are_sent_alone_and_end_with_their_callback(desk, sent):
    rest = {"environment_parameters": {"wind": 1, "rain": 7}}
    paceline.train(desk.config(block(max_steps=900), rest=rest), callback=Windy)
    assert sent == [{"wind": 2, "rain": 7}, {"wind": 5}]
    assert parameters_in_eval(desk) == {"wind": 5, "rain": 7}
    paceline.train(desk.config(block(max_steps=1000), rest=rest, resume=True))
    assert sent[2:] == [{"wind": 1, "rain": 7}]
    assert parameters_in_eval(desk) == {"wind": 1, "rain": 7}


def test_a_parameter_that_keeps_changing_does_not_hold_up_a_target(desk, sent):
    desk.train(block(max_steps=10**5, objective={"target": -1, "hold": 2}), rest={"callbacks": "mine:Count"})
    assert desk.saved()["step"] < 2000


class Unsavable(plugin.Callback):
    def state_dict(self):
        return {"seen": {1, 2}}


class NotANumber(plugin.Callback):
    def on_summary(self, run, progress):
        run.set_parameters({"wind": float("nan")})


@pytest.mark.parametrize(("callback", "message"), [(Unsavable(), "holds a set"), (NotANumber, "finite numbers")])
def test_a_callbacks_mistake_ends_the_run_and_loses_nothing(desk, callback, message):
    with pytest.raises(paceline.PacelineError, match=message):
        paceline.train(desk.config(block()), callback=callback)
    assert 0 < desk.saved()["step"] < 600


class WrongShape(plugin.Reward):
    def forward(self, batch):
        return batch.observations[0]


class Infinite(plugin.Reward):
    def forward(self, batch):
        return torch.full_like(batch.rewards, torch.inf)


def signal(**keys):
    return {"reward_signals": {"extra": keys}}


LESSONS = [
    {"name": "calm", "value": 0, "completion_criteria": {"behavior": "Bot", "measure": "progress", "threshold": 0.5}},
    {"name": "storm", "value": 9},
]


@pytest.mark.parametrize(
    ("behavior", "rest", "message"),
    [
        ({"trainer_type": "mine:Count"}, {}, "subclass of paceline.plugin.Algorithm"),
        ({"trainer_type": "mine.Nudge"}, {}, "my_file:MyClass"),
        ({"trainer_type": "mine:Nudge"}, {}, "batch_size: Unknown key"),
        (signal(strength=1), {}, "type: module:Class"),
        (signal(type="mine:Count"), {}, "subclass of paceline.plugin.Reward"),
        (signal(type="mine:Prefer", options={"choise": 1}), {}, "these options.*choise"),
        (signal(type="mine:Prefer", options={"choice": np.zeros(2)}), {}, "only numbers"),
        (signal(type="mine:Prefer", options={"choice": 9}), {}, r"IndexError.*mine\.py, line"),
        (signal(type="mine:Prefer", network_settings={}), {}, "network_settings: Unknown key"),
        (signal(type=WrongShape), {}, "a number for each of"),
        (signal(type=Infinite), {}, "NaN or infinity"),
        ({}, {"writers": ["wand"]}, "Did you mean 'wandb'"),
        ({}, {"writers": ["mine:Count"]}, "write_stats"),
        ({}, {"callbacks": ["mine:Lines"]}, "subclass of paceline.plugin.Callback"),
        ({}, {"callbacks": ["absent:Count"]}, "no absent.py"),
        ({}, {"callbacks": Windy, "environment_parameters": {"wind": {"curriculum": LESSONS}}}, "has a curriculum"),
    ],
)
def test_mistakes_are_named(desk, behavior, rest, message):
    with pytest.raises(paceline.PacelineError, match=message):
        desk.train(block(**behavior), rest=rest)


def test_options_are_read_as_they_are_typed():
    settings = read_settings({"default_settings": signal(type="a:B", options={"x": "1e-3", "y": "4", "z": "left"})})
    assert settings.default_settings.reward_signals["extra"].options == {"x": 0.001, "y": 4, "z": "left"}


def test_the_manuals_examples_train(tmp_path):
    page = (TESTS.parent / "docs" / "own-code.md").read_text(encoding="utf-8")
    page = page[page.index("## Reward signals") :]
    (tmp_path / "my_code.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), encoding="utf-8"
    )
    signals, *rest = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    config = {key: value for each in rest for key, value in each.items()}
    config |= {"default_settings": block(**signals), "env_settings": {"env_path": "builtin:ball", "in_process": True}}
    seen = []
    paceline.train(config, overrides={"torch_settings.capture": False}, callback=seen.append)
    assert seen[0].statistics["Policy/Calm Reward"] < 0
    assert seen[0].statistics["Environment/Lesson Number/gravity"] == 1
    assert (tmp_path / "results" / "ppo" / "statistics.csv").read_text(encoding="utf-8").startswith("Ball,400,")
