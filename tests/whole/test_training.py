"""The real command and the Python API, from a config to a model."""

import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import paceline
from paceline.inference.scoring import play
from paceline.storage.archive import read_checkpoint
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions
from paceline_envs.scenes.player import write_build
from support.trainer import train

ROOT = Path(__file__).parents[2]


def shipped(name, **changes):
    config = yaml.safe_load((ROOT / "config" / f"{name}.yaml").read_text(encoding="utf-8"))
    for behavior in config["behaviors"].values():
        behavior["hyperparameters"] |= changes.pop("hyperparameters", {})
        behavior |= changes
    return config


def within(folder, run_id="run", seed=1, **start):
    return {
        "checkpoint_settings": {"results_dir": str(folder), "run_id": run_id, **start},
        "env_settings": {"seed": seed},
    }


def score(model, scene, episodes=64):
    with closing(open_env(EnvOptions(f"builtin:{scene}"))) as env:
        result = play(env, {model.stem: paceline.load_policy(model, seed=0)}, episodes)[model.stem]
    return np.mean(result.group_returns or result.returns)


def curve(folder, tag):
    return {event.step: event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)}


def test_one_player_trains_four_kinds_of_behaviour_over_the_wire(tmp_path):
    behaviors = {}
    for name in "ball", "camera", "hallway", "picker":
        small = {"batch_size": 32, "buffer_size": 256, "num_epoch": 1}
        behaviors |= shipped(name, max_steps=1600, time_horizon=8, summary_freq=400, hyperparameters=small)["behaviors"]
    flags = ["--env", write_build(tmp_path), "--base-port", 0, "--num-envs", 2]
    output = train(
        tmp_path, {"behaviors": behaviors}, *flags, "--env-args", "--scene", "ball,camera,hallway,picker", "--ragged"
    )
    run = tmp_path / "results" / "ppo"
    for name in behaviors:
        assert f"Connected new brain: {name}?team=0" in output
        assert re.search(rf"{name}\. Step: 800\. Time Elapsed: \d+\.\d{{3}} s\. .*Training\.", output)
        assert read_checkpoint(run / name / "checkpoint.pt")["algorithm"]["optimizer"]["step"] >= 8
        assert paceline.load_policy(run / f"{name}.onnx").actions.flat_size
    tags = EventAccumulator(str(run / "Hallway")).Reload().Tags()["scalars"]
    ours = {"Policy/Approximate KL", "Policy/Clip Fraction", "Policy/Explained Variance"}
    assert ours | {"Policy/Entropy", "Policy/Extrinsic Reward", "Losses/Value Loss", "Policy/Beta"} <= set(tags)
    assert "Where the time went" in output


@pytest.mark.parametrize("name", ["hallway", "duel", "ball-sac"])
def test_a_seed_repeats_bit_for_bit(tmp_path, name):
    config = shipped(name, max_steps=3500)
    runs = [("first", 1), ("again", 1), ("other", 2)]
    models = [paceline.train(config, overrides=within(tmp_path, *run)).popitem()[1].read_bytes() for run in runs]
    assert models[0] == models[1] != models[2]


def test_a_callback_sees_summaries_and_stops_a_run_that_has_learned(tmp_path):
    seen = []

    def watch(progress):
        seen.append((progress.behavior, progress.step))
        return progress.statistics["Environment/Cumulative Reward"] > 0.9

    models = paceline.train(shipped("hallway", summary_freq=2000), overrides=within(tmp_path), callback=watch)
    assert seen == [("Hallway", 2000 * (1 + count)) for count in range(len(seen))]
    assert read_checkpoint(tmp_path / "run" / "Hallway" / "checkpoint.pt")["step"] < 40000
    assert score(models["Hallway"], "hallway") > 0.8


def test_a_callback_that_raises_loses_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        paceline.train(shipped("duel", summary_freq=500), overrides=within(tmp_path), callback=lambda _: 1 / 0)
    assert (tmp_path / "run" / "Duel.onnx").exists()


def test_evaluation_keeps_the_best_model_and_touches_no_training_state(tmp_path):
    evaluation = {"interval": 1500, "episodes": 12, "environment_parameters": {"gravity": 0}}
    common = {"max_steps": 5000, "keep_checkpoints": 1, "hyperparameters": {"buffer_size": 1000}}
    plain = paceline.train(shipped("ball", **common), overrides=within(tmp_path, "plain"))
    judged = paceline.train(shipped("ball", evaluation=evaluation, **common), overrides=within(tmp_path))
    assert plain["Ball"].read_bytes() == judged["Ball"].read_bytes()
    points, best = (
        curve(tmp_path / "run" / "Ball", "Evaluation/Cumulative Reward"),
        tmp_path / "run" / "Ball" / "best.pt",
    )
    assert len(points) >= 2 and min(points.values()) > 99  # without gravity the ball never falls
    assert read_checkpoint(best)["step"] in points
    assert paceline.load_policy(tmp_path / "run" / "Ball-best.onnx").actions.continuous == 2
    onward = paceline.train(shipped("ball", max_steps=1, init_path=str(best)), overrides=within(tmp_path, "onward"))
    assert read_checkpoint(onward["Ball"].with_suffix("") / "checkpoint.pt")["algorithm"]["optimizer"]["step"] > 0


def test_a_self_play_run_resumes_with_its_team_rating_and_snapshots(tmp_path):
    self_play = {"save_steps": 500, "team_change": 2000, "swap_steps": 100_000, "play_against_latest_model_ratio": 0}
    states = []
    for resume, steps in (False, 3000), (True, 1):
        paceline.train(shipped("duel", max_steps=steps, self_play=self_play), overrides=within(tmp_path, resume=resume))
        states.append(read_checkpoint(tmp_path / "run" / "Duel" / "checkpoint.pt"))
    before, after = ([state["run"], state["self_play"]] for state in states)
    assert before[0]["learning_team"] == after[0]["learning_team"] == 1
    assert before[1]["rating"] == after[1]["rating"] != 1200
    assert before[1]["opponents"] == after[1]["opponents"]
    assert [each["rating"] for each in before[1]["snapshots"]] == [each["rating"] for each in after[1]["snapshots"]]


def test_an_installed_plug_in_trains_and_resumes(tmp_path):
    source = shutil.copytree(ROOT / "examples" / "reinforce", tmp_path / "source")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--target"]
    subprocess.run([*install, tmp_path / "site", source], check=True)
    block = {
        "trainer_type": "reinforce",
        "hyperparameters": {"learning_rate": 0.01},
        "reward_signals": {"extrinsic": {}},
    }
    for steps, flags in (20000, []), (21000, ["--resume"]):
        config = {"behaviors": {"Duel": block | {"max_steps": steps, "network_settings": {"hidden_units": 16}}}}
        output = train(
            tmp_path, config, "--env", "builtin:duel", "--seed", 1, *flags, env={"PYTHONPATH": str(tmp_path / "site")}
        )
    assert "Resuming training from step 20" in output
    policy = paceline.load_policy(tmp_path / "results" / "ppo" / "Duel.onnx", deterministic=True)
    low, high = policy.act([np.array([[-0.7, 0], [0.7, 0]])]).continuous.ravel()
    assert low < -0.3 < 0.3 < high  # it has learned to guess near the number shown


@pytest.mark.slow
def test_an_agent_that_leaves_early_is_credited_with_its_groups_success(tmp_path):
    models = paceline.train(shipped("sacrifice"), overrides=within(tmp_path))
    assert score(models["Sacrifice"], "sacrifice", 480) >= 0.9


@pytest.mark.slow
def test_a_converged_sac_run_keeps_its_reward_and_entropy_across_a_resume(tmp_path):
    paceline.train(shipped("ball-sac", max_steps=70000), overrides=within(tmp_path))
    before = read_checkpoint(tmp_path / "run" / "Ball" / "checkpoint.pt")
    models = paceline.train(shipped("ball-sac", max_steps=100000), overrides=within(tmp_path, resume=True))
    after = read_checkpoint(tmp_path / "run" / "Ball" / "checkpoint.pt")
    taken = after["algorithm"]["actor_optimizer"]["step"] - before["algorithm"]["actor_optimizer"]["step"]
    assert taken == pytest.approx((100000 - before["step"]) / 10, abs=1)
    assert after["algorithm"]["entropy"]["logs"] < before["algorithm"]["entropy"]["logs"] + 0.1
    assert score(models["Ball"], "ball", 24) > 90
