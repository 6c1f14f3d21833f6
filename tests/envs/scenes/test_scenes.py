from pathlib import Path

import numpy as np
import pytest

from paceline.settings.reader import read_settings
from paceline_envs.adapters.common import idle_actions
from paceline_envs.env import Actions, Sampler
from paceline_envs.errors import PacelineError
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions
from paceline_envs.scenes.catalog import SCENES
from paceline_envs.scenes.solo import Ball, Vault

CONFIGS = sorted((Path(__file__).parents[3] / "config").glob("*.yaml"))


def random_actions(steps, rng):
    spec, count = steps.spec.actions, (~steps.done).sum()
    liking = rng.random((count, spec.choices)) * (1 if steps.allowed is None else steps.allowed[~steps.done])
    discrete = [part.argmax(1) for part in np.split(liking, np.cumsum(spec.branches), 1)[:-1]]
    continuous = rng.uniform(-1, 1, (count, spec.continuous)).astype(np.float32)
    return Actions(continuous, np.array(discrete, int).reshape(len(discrete), count).T)


def requests(env, count, choose):
    env.reset()
    for _ in range(count):
        request = env.receive(1)
        yield from request
        env.send([choose(steps) for steps in request])


@pytest.mark.parametrize("name", SCENES)
def test_every_row_fits_its_spec_and_its_episode(name):
    rng, playing, endings = np.random.default_rng(0), set(), 0
    for steps in requests(open_env(EnvOptions(f"builtin:{name}")), 210, lambda steps: random_actions(steps, rng)):
        rows = len(steps.ids)
        for values, sensor in zip(steps.observations, steps.spec.sensors, strict=True):
            assert (values.shape, values.dtype) == ((rows, *sensor.shape), sensor.dtype)
        assert steps.rewards.dtype == np.float32
        assert not (steps.interrupted & ~steps.done).any()
        for agent, done, reward in zip(steps.ids, steps.done, steps.rewards):
            assert agent in playing or (not done and reward == 0)
            (playing.remove if done else playing.add)(agent)
        endings += steps.done.sum()
    assert endings


def test_scenes_share_an_environment_and_areas_multiply_agents():
    env = open_env(EnvOptions("builtin:ball,duel,squad", num_areas=2))
    last = list(requests(env, 2, idle_actions))[-4:]
    sizes = [(steps.behavior, steps.team, len(steps.ids)) for steps in last]
    assert sizes == [("Ball", 0, 24), ("Duel", 0, 16), ("Duel", 1, 16), ("Squad", 0, 48)]
    assert len({agent for steps in last for agent in steps.ids}) == 104
    assert len(set(last[-1].group_ids)) == 16


def test_a_time_limit_interrupts_with_the_last_observation():
    *_, steps = requests(open_env(EnvOptions("builtin:rays")), 101, idle_actions)
    assert steps.done.tolist() == steps.interrupted.tolist() == [True] * 32 + [False] * 32
    assert (steps.observations[0][:32] != steps.observations[0][32:]).any()


def test_a_seed_repeats_a_scene():
    def first(seed):
        return next(requests(open_env(EnvOptions("builtin:ball", seed=seed)), 1, idle_actions)).observations[0]

    assert (first(1) == first(1)).all()
    assert (first(1) != first(2)).any()


def test_an_unknown_scene_lists_the_known_ones():
    with pytest.raises(PacelineError, match=r"'bal'.*ball, walker"):
        open_env(EnvOptions("builtin:bal"))


@pytest.mark.parametrize(
    ("sampler", "mean", "deviation"),
    [
        (Sampler("constant", (3,)), 3, 0),
        (Sampler("uniform", (2, 2)), 2, 0),
        (Sampler("uniform", (0, 12)), 6, 12**0.5),
        (Sampler("gaussian", (5, 2)), 5, 2),
        (Sampler("multirangeuniform", (0, 1, 1, 4)), 2, 4 / 12**0.5),
    ],
)
def test_samplers_draw_from_their_distribution(sampler, mean, deviation):
    scene = Ball(0)
    scene.set_parameter("gravity", sampler)
    draws = scene.parameter("gravity", 7, 20_000)
    assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), abs=0.1)


@pytest.mark.parametrize("rooms", [None, 3])
def test_the_vault_pays_after_its_rooms(rooms):
    def expert(steps):
        rooms = steps.observations[0][~steps.done].argmax(1)
        return idle_actions(steps)._replace(discrete=Vault.doors[rooms, None])

    env = open_env(EnvOptions("builtin:vault"))
    env.set_parameters({"rooms": Sampler("constant", (rooms,))} if rooms else {})
    paid = [steps.rewards.max() for steps in requests(env, (rooms or 10) + 1, expert)]
    assert paid == [0] * (rooms or 10) + [1]
    assert [(statistic.name, statistic.value) for statistic in env.take_statistics()] == [("Scene/Return", 1)]


@pytest.mark.parametrize(("spot", "striker_gets"), [(0.7, 1), (0.3, -1), (-0.9, -1)])
def test_only_a_corner_beats_a_good_keeper(spot, striker_gets):
    def choose(steps):
        wind, shot, _ = steps.observations[0][~steps.done].T
        wish = np.clip(spot - wind if steps.behavior == "Striker" else shot / 0.4, -1, 1)
        return idle_actions(steps)._replace(continuous=wish[:, None])

    *_, striker, keeper = requests(open_env(EnvOptions("builtin:penalty")), 3, choose)
    assert np.median(striker.rewards[striker.done]) == striker_gets
    assert (keeper.rewards == -striker.rewards).all()


def test_a_paddle_that_follows_the_bright_pixels_catches_every_ball():
    def choose(steps):
        frames = steps.observations[0][~steps.done, 0]
        ball, paddle = ((frames == shade).any(1).argmax(1) + half for shade, half in [(255, 2), (180, 4)])
        return idle_actions(steps)._replace(continuous=np.clip((ball - paddle)[:, None] / 6, -1, 1).astype(np.float32))

    seen = requests(open_env(EnvOptions("builtin:catch")), 31, choose)
    assert np.concatenate([steps.rewards[steps.done] for steps in seen]).tolist() == [1] * 24


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_each_shipped_config_covers_its_environment(config):
    settings = read_settings(config)
    if settings.env_settings.env_path.startswith("gym:"):
        pytest.importorskip("mujoco" if config.stem.startswith("bodies") else "gymnasium")
    env = open_env(EnvOptions(settings.env_settings.env_path))
    found = {steps.behavior for steps in requests(env, 1, idle_actions)}
    assert found == set(settings.behaviors) or (found and settings.default_settings and not settings.behaviors)
