"""`--set`, and the `tuning` block."""

import argparse

import pytest

from paceline import PacelineError
from paceline.cli import learn
from paceline.cli.flags import typed_flags
from paceline.settings.document import as_text
from paceline.settings.reader import read_config, read_settings

CONFIG = """
behaviors:
  Striker: &player
    trainer_type: ppo
    hyperparameters: {batch_size: 128, buffer_size: 1024}
    network_settings: {memory: {memory_size: 16}}
  Keeper: *player
  Team.Red: {max_steps: 5e3}
environment_parameters:
  wall:
    curriculum:
      - {name: "null", value: 1, completion_criteria: {behavior: Striker}}
      - {name: "007: High", value: 4}
"""


def parse(*words):
    parser = argparse.ArgumentParser()
    learn.add_arguments(parser)
    return parser.parse_args(words)


@pytest.fixture
def read(tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG, encoding="utf-8")
    return lambda *sets, flags=(): read_settings(
        tmp_path / "c.yaml", typed_flags(parse(*(word for each in sets for word in ("--set", each)), *flags))
    )


def test_one_key_changes_and_an_alias_of_its_block_does_not(read):
    behaviors = read("behaviors.Striker.hyperparameters.batch_size=64").behaviors
    assert [behaviors[name].hyperparameters.batch_size for name in ("Striker", "Keeper")] == [64, 128]
    assert behaviors["Striker"].hyperparameters.buffer_size == 1024


def test_values_and_keys_as_people_type_them(read):
    settings = read(
        "behaviors.Team.Red.hyperparameters.learning_rate = 1e-3",
        "behaviors.Keeper.network_settings.hidden_units=[64, 32]",
        "behaviors.Keeper.network_settings.memory=null",
        "behaviors.Keeper.self_play={}",
        "behaviors.Keeper.objective='Laps: #1'",
        "environment_parameters.wall.curriculum.1.value=9",
        "environment_parameters.gravity=-9.8",
        r"env_settings.env_path=gym:A=b #c",
        "debug=yes",
    )
    keeper = settings.behaviors["Keeper"]
    assert settings.behaviors["Team.Red"].hyperparameters.learning_rate == 0.001
    assert (keeper.network_settings.widths, keeper.network_settings.memory) == ((64, 32), None)
    assert keeper.self_play and keeper.objective.statistic == "Laps: #1" and settings.debug
    values = [each.curriculum[-1].value.to_sampler().values for each in settings.environment_parameters.values()]
    assert values == [(9,), (-9.8,)] and settings.env_settings.env_path == "gym:A=b #c"


def test_a_new_reward_signal_does_not_replace_the_games_own(read):
    signals = read("behaviors.Striker.reward_signals.curiosity.strength=0.02").behaviors["Striker"].reward_signals
    assert {name: each.strength for name, each in signals.items()} == {"extrinsic": 1, "curiosity": 0.02}


def test_a_flag_beats_it_and_the_last_one_wins(read):
    settings = read("env_settings.seed=1", "env_settings.num_areas=2", "env_settings.num_areas=3", flags=["--seed=5"])
    assert (settings.env_settings.seed, settings.env_settings.num_areas) == (5, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batch_size", "Write KEY=VALUE"),
        ("batch_size=64", "belongs under the hyperparameters"),
        ("behaviors.Strikr.max_steps=1", "no behaviour 'Strikr'. The nearest is 'Striker'"),
        ("behaviors.Striker.hyperparameters.batch_size=4096", r"--set: .*batch_size \(4096\) must be at most"),
        ("behaviors.Striker.hyperparameters.beta=0,5", "cannot have a comma"),
        ("behaviors.Striker.network_settings.hiden_units=8", "nearest valid key is 'hidden_units'"),
        ("behaviors.Striker.network_settings.hidden_units=[8, 4", "Write a list as"),
        ("behaviors.Striker.trainer_type.name=sac", "single value 'ppo'"),
        ("environment_parameters.wall.curriculum.2.value=1", "items are 0 to 1"),
        ("tuning.search={a: {low: 2, high: 1}}", "low must be below high"),
        ("tuning.search={a: {low: 0, high: 1, log: true}}", "must be above 0"),
        ("tuning.search={a: {low: 0}}", "needs both"),
        ("tuning.search={a: []}", "at least one choice"),
        ("tuning.search={a: 5}", "Expected choices"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(PacelineError, match=message):
        read(text)


def test_a_default_that_reaches_nobody_is_pointed_out(caplog):
    read_settings({"behaviors": {"A": {"max_steps": 5}}}, {"default_settings.max_steps": 7})
    assert "sets this itself" in caplog.text


@pytest.mark.parametrize("flag", ["--s", "--se", "--see", "--seed"])
def test_the_abbreviations_of_seed_still_mean_it(flag):
    assert parse(flag, "7").seed == parse(f"{flag}=7").seed == 7


def test_a_config_is_written_back_as_it_reads(read, tmp_path):
    search = "tuning.search={recipe: [null, efficient], a.b: [[8, 4], 16]}"
    document = read_config(tmp_path / "c.yaml", typed_flags(parse("--set", search)))
    (tmp_path / "again.yaml").write_text(text := as_text(document), encoding="utf-8")
    settings = read_settings(tmp_path / "again.yaml")
    assert settings == read(search) == read_settings(settings.as_dict()) and "batch_size: 128\n" in text
    assert [each.choices for each in settings.tuning.search.values()] == [[None, "efficient"], [[8, 4], 16]]
