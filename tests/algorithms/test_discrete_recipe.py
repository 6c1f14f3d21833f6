"""The recipes `discrete` and `grid`, and what `init` adds when rewards are rare."""

import json

import pytest
import torch

from paceline.algorithms.parts.losses import standardized
from paceline.cli.main import main
from paceline.settings.reader import read_settings
from paceline.settings.suggestions import suggested_recipes
from paceline.storage.archive import read_checkpoint
from support.growing import grown, trained
from support.networks import behavior, image, observations, vector
from support.trajectories import Script, build, experience_of, spec_with

RECIPE = {"recipe": ["efficient", "discrete", "grid"]}


def test_a_floor_leaves_small_advantages_small():
    advantages, is_step = torch.tensor([0.01, 0.03, 9.0]), torch.tensor([True, True, False])
    assert standardized(advantages, is_step)[:2].tolist() == pytest.approx([-1, 1])
    assert standardized(advantages, is_step, 0.05)[:2].tolist() == pytest.approx([-0.2, 0.2])
    assert standardized(10 * advantages, is_step, 0.05)[:2].tolist() == pytest.approx([-1, 1])


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_values_start_at_zero_and_the_memory_unbiased(trainer):
    network = {"memory": {"memory_size": 8}}
    plain = build(trainer, spec_with(0, (2,)), network_settings=network)
    tuned = build(trainer, spec_with(0, (2,)), network_settings=network, **RECIPE)
    assert plain.value_heads.weight.any() and plain.actor.body.memory.bias_ih.sum() == 4
    assert not tuned.value_heads.weight.any() and not tuned.actor.body.memory.bias_ih.any()


@pytest.mark.parametrize(
    ("spec", "recipes"),
    [
        (behavior(vector(4), branches=(2, 3)), ["discrete"]),
        (behavior(image(5, 20, 20), vector(4), branches=(3,)), ["discrete", "grid"]),
        (behavior(image(3, 84, 84), branches=(3,)), ["camera"]),
        (behavior(vector(4), continuous=1, branches=(3,)), []),
    ],
)
def test_suggestions(spec, recipes):
    assert list(suggested_recipes(spec, "ppo")) == ["efficient", *recipes]
    assert "discrete" not in suggested_recipes(spec, "ppo", written={"learning_rate"})


def test_a_grid_gains_a_tag_and_the_network_doubles_with_no_change_in_play():
    before, after = behavior(image(2, 5, 5), branches=(3,)), behavior(image(3, 5, 5), branches=(3,))
    old = trained(before, RECIPE | {"network_settings": {"hidden_units": 8}})
    new, transfer = grown(old, after, RECIPE | {"network_settings": {"hidden_units": 16, "layer_norm": False}})
    assert any("layer_norm: true" in str(change) for change in transfer.changes)
    (grids,), allowed = observations(after, 6), torch.ones(6, 3)
    torch.testing.assert_close(new.actor([grids], allowed).logits, old.actor([grids[:, :2]], allowed).logits)


def init(folder, *arguments):
    game = ["--env", "python:support.lock_game:Lock", "--env-args", *arguments]
    assert main(["init", str(folder / "config.yaml"), "--force", "--steps", "200", *game]) == 0
    return read_settings(folder / "config.yaml").behaviors["Lock"]


def learn(folder, steps, *flags):
    """Returns the last mean reward."""
    flags = [*flags, "--results-dir", str(folder), "--seed", "1", "--set", f"behaviors.Lock.max_steps={steps}"]
    assert main(["learn", str(folder / "config.yaml"), *flags]) == 0
    status = json.loads((folder / "ppo" / "run_logs" / "training_status.json").read_bytes())
    return status["Lock"]["final_checkpoint"]["reward"]


def test_init_adds_nothing_when_random_play_is_rewarded(tmp_path):
    settings = init(tmp_path, "rooms=2")
    assert list(settings.reward_signals) == ["extrinsic"] and not settings.hyperparameters.self_imitation
    assert settings.reward_signals["extrinsic"].gamma == 0.99


def test_what_init_writes_finds_a_rare_reward_and_resumes(tmp_path):
    settings = init(tmp_path, "rooms=14")
    assert settings.recipe == RECIPE["recipe"] and settings.hyperparameters.self_imitation
    assert {name: signal.gamma for name, signal in settings.reward_signals.items()} == {
        "extrinsic": 0.95,
        "novelty": 0.9,
    }
    assert learn(tmp_path, 20_000) > 0.9
    assert learn(tmp_path, 22_000, "--resume") > 0.9
    assert (
        read_checkpoint(tmp_path / "ppo" / "Lock" / "checkpoint.pt")["algorithm"]["signal.novelty"]["gains"].mean()
        > 0.9
    )


def test_a_group_is_given_self_imitation_and_no_novelty(tmp_path):
    settings = init(tmp_path, "rooms=6", "limit=20", "grouped=true")
    assert settings.trainer_type == "poca" and settings.hyperparameters.self_imitation
    assert list(settings.reward_signals) == ["extrinsic"]


@pytest.mark.slow
def test_a_group_with_memory_imitates_its_successes(tmp_path):
    init(tmp_path, "rooms=6", "limit=20", "grouped=true")
    network = "{hidden_units: 32, memory: {sequence_length: 8, memory_size: 16}}"
    assert learn(tmp_path, 10_000, "--set", f"behaviors.Lock.network_settings={network}") > 0.5


@pytest.mark.parametrize(("trim", "counted", "sequences"), [(False, 64, 2), (True, 16, 8)])
def test_short_episodes_fill_a_batch_until_a_long_one_comes(trim, counted, sequences):
    spec, hyperparameters = spec_with(0, (2,)), {"batch_size": 128, "trim_padding": trim}
    ppo = build("ppo", spec, hyperparameters=hyperparameters, network_settings={"memory": {"memory_size": 8}})
    script = Script(spec=spec, memory_size=8)
    ppo.learn(experience_of(ppo, script.episode(5)), 5)
    assert (ppo.buffer.size, ppo.sampler.size) == (counted, sequences)
    ppo.learn(experience_of(ppo, script.episode(40)), 45)
    assert (ppo.buffer.size, ppo.sampler.size) == (counted + 64, 2)
