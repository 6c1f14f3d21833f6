"""Each algorithm learns each kind of action and sensor, within the step budgets that ML-Agents allows itself."""

import json
from statistics import fmean

import pytest

from paceline.run.launch import train
from paceline.settings.reader import read_settings
from paceline_envs.env import Actions
from paceline_envs.options import EnvOptions
from paceline_envs.unity.recordings import Recorder
from support.small_envs import Simple

slow = pytest.mark.slow
ON_POLICY = {"batch_size": 16, "buffer_size": 64}
OFF_POLICY = {"batch_size": 8, "buffer_size": 5000, "buffer_init_steps": 100, "tau": 0.01, "init_entcoef": 0.01}
CONTINUOUS, DISCRETE = {"continuous": 1}, {"branches": 1}


def each(name, *values):
    return pytest.mark.parametrize(name, values, ids=str)


either_action = each("actions", CONTINUOUS, DISCRETE)


def behavior(trainer, steps=None, network=None, extra=None, **hyperparameters):
    is_sac = trainer == "sac"
    constant_rate = {"learning_rate": 5e-3, "learning_rate_schedule": "constant"}
    return {
        "trainer_type": trainer,
        "hyperparameters": constant_rate | (OFF_POLICY if is_sac else ON_POLICY) | hyperparameters,
        "network_settings": {"num_layers": 1, "hidden_units": 16 if is_sac else 32} | (network or {}),
        "max_steps": steps or (1000 if is_sac else 3000),
        **(extra or {}),
    }


@pytest.fixture
def final_scores(tmp_path):
    """Train, and return the mean of the last five episodes of each behaviour and team."""

    def run(task, settings, seed=1, **keywords):
        keywords["scores"] = str(tmp_path / "scores.json")
        args = [f"{name}={json.dumps(value)}" for name, value in keywords.items()]
        config = {
            "default_settings": settings,
            "env_settings": {"env_path": f"python:support.small_envs:{task}", "env_args": args, "seed": seed},
            "checkpoint_settings": {"results_dir": str(tmp_path)},
        }
        train(read_settings(config))
        return [fmean(side[-5:]) for side in json.loads((tmp_path / "scores.json").read_text(encoding="utf-8"))]

    return run


@pytest.fixture
def learns(final_scores):
    def check(settings, task="Simple", mark=0.9, **keywords):
        assert min(final_scores(task, settings, **keywords)) > mark

    return check


@either_action
@each("trainer", "ppo", "sac", "poca")
def test_one_action(learns, trainer, actions):
    learns(behavior(trainer), "Group" if trainer == "poca" else "Simple", **actions)


@each("trainer", "ppo", "sac")
def test_without_a_seed(learns, trainer):
    """The users' default, in which a new policy takes effect whenever it arrives. Random play scores 0."""
    learns(behavior(trainer, 4000), mark=0.8, seed=-1, **DISCRETE)


@slow
@each("actions", {"continuous": 2}, {"branches": 2})
@each("trainer", "ppo", "sac")
def test_two_actions(learns, trainer, actions):
    if trainer == "ppo":
        learns(behavior("ppo", 10_000, batch_size=64, buffer_size=640), stride=0.8, **actions)
    else:
        learns(behavior("sac", 3000, buffer_init_steps=2000), mark=0.8, stride=0.8, **actions)


@slow
@each("continuous", 1, 2)
@each("branches", 1, 2)
@each("trainer", "ppo", "sac")
def test_hybrid_actions(learns, trainer, continuous, branches):
    if trainer == "ppo":
        settings = behavior("ppo", 10_000, batch_size=64, buffer_size=1024, learning_rate=1e-3)
    else:
        settings = behavior("sac", 4000, batch_size=256, buffer_size=50_000, buffer_init_steps=0)
    learns(settings, continuous=continuous, branches=branches, stride=0.8)


@slow
@either_action
@each("sensors", ["image"], ["image", "image"], ["entities"], ["entities", "entities"])
@each("trainer", "ppo", "sac")
def test_images_and_entities(learns, trainer, sensors, actions):
    learns(behavior(trainer, batch_size=16, learning_rate=3e-4), sensors=sensors, **actions)


@slow
@either_action
@each("sensor", "image", "entities")
def test_a_shared_critic(learns, sensor, actions):
    learns(behavior("ppo", learning_rate=3e-4, shared_critic=True), sensors=[sensor], **actions)


@slow
@either_action
@each("sensor", "image", "entities")
def test_a_goal_sensor(learns, sensor, actions):
    learns(behavior("ppo", learning_rate=3e-4), sensors=[sensor, "goal"], **actions)


@slow
@each("encoder", "resnet", "nature_cnn", "match3")
@each("trainer", "ppo", "sac")
def test_visual_encoders(learns, trainer, encoder):
    network = {"hidden_units": 16, "vis_encode_type": encoder}
    if trainer == "ppo":
        settings = behavior("ppo", 900, network, learning_rate=3e-4)
    else:
        settings = behavior("sac", 100, network, batch_size=16, learning_rate=3e-4, buffer_init_steps=0)
    image = [5, 5, 5] if encoder == "match3" else [3, 36, 36]
    learns(settings, mark=0.5, sensors=["image"], image=image, stride=0.5, **DISCRETE)


@slow
@either_action
@each("trainer", "ppo", "sac", "poca")
def test_memory(learns, trainer, actions):
    network = {"memory": {"memory_size": 16, "sequence_length": 16 if trainer == "sac" else 64}}
    if trainer == "sac":
        rates = {"learning_rate": 3e-4, "buffer_init_steps": 1000, "steps_per_update": 2}
        settings = behavior("sac", 4000, network, batch_size=256, **rates)
    else:
        settings = behavior(trainer, 6000, network, batch_size=64, buffer_size=128, learning_rate=1e-3)
    learns(settings, "Memory", stride=0.5 if (trainer, actions) == ("sac", CONTINUOUS) else 0.2, **actions)


def record_perfect_play(path, actions):
    env, recorder = Simple(EnvOptions(), **actions), Recorder(20, 100)
    env.reset()
    for _ in range(101):
        (steps,) = env.receive(1)
        goal, spec = steps.observations[0][~steps.done], steps.spec.actions
        answer = Actions(goal[:, : spec.continuous], (goal[:, : len(spec.branches)] > 0).astype(int))
        recorder.add(steps, answer)
        env.send([answer])
    recorder.save(path)


@slow
@either_action
@each("trainer", "ppo", "sac")
def test_imitation_without_rewards(learns, tmp_path, trainer, actions):
    demo = tmp_path / "perfect.demo"
    record_perfect_play(demo, actions)
    imitation = {
        "reward_signals": {"gail": {"demo_path": str(demo)}},
        "behavioral_cloning": {"demo_path": str(demo), "steps": 1000},
    }
    learns(behavior(trainer, 500, extra=imitation), **actions)


def self_play(steps, **settings):
    return behavior("ppo", steps, extra={"self_play": {"play_against_latest_model_ratio": 1.0, **settings}})


@each("actions", pytest.param(CONTINUOUS, marks=slow), DISCRETE)
def test_two_teams(learns, actions):
    learns(self_play(2500, save_steps=2000, swap_steps=2000), teams=2, **actions)


@slow
@either_action
def test_a_team_that_never_gets_new_weights_does_not_improve(final_scores, actions):
    opponent, learner = sorted(
        final_scores("Simple", self_play(2500, save_steps=2000, swap_steps=4000), teams=2, **actions)
    )
    assert opponent < 0.9 < learner


@slow
@either_action
def test_two_behaviors(learns, actions):
    settings = self_play(4000, save_steps=10_000, swap_steps=10_000, team_change=400)
    learns(settings, behaviors=["First", "Second"], teams=2, **actions)
