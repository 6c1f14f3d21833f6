"""The configs in config/ reach the scores that they promise, on most of three seeds."""

from contextlib import closing
from pathlib import Path
from statistics import fmean, median

import pytest

import paceline
from paceline.inference.playback import Policy
from paceline.inference.scoring import play
from paceline.settings.reader import read_settings
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions

pytestmark = pytest.mark.slow


@pytest.fixture
def median_return(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])

    def train_and_play(name, seed):
        overrides = {"env_settings": {"seed": seed}, "checkpoint_settings": {"results_dir": str(tmp_path / str(seed))}}
        settings = read_settings(Path(f"config/{name}.yaml"), overrides)
        paceline.train(settings.as_dict())
        (behavior,), path = settings.behaviors, settings.env_settings.env_path
        policy = Policy(settings.checkpoint_settings.write_path / f"{behavior}.onnx", path.startswith("gym:"), seed=0)
        with closing(open_env(EnvOptions(path, seed=999, num_areas=10))) as env:
            return fmean(play(env, {behavior: policy}, 50)[behavior].returns)

    return lambda name: median(train_and_play(name, seed) for seed in (1, 2, 3))


def test_plain_ppo_misses_a_rare_reward(median_return):
    assert median_return("vault") < 0.1


@pytest.mark.parametrize("remedy", ["curiosity", "rnd", "imitation", "curriculum"])
def test_each_remedy_finds_a_rare_reward(median_return, remedy):
    assert median_return(f"vault-{remedy}") > 0.8


def test_cartpole(median_return):
    assert median_return("cartpole") == 500
