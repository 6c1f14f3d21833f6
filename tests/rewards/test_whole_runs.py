"""Teaching through the real trainer."""

import json
from itertools import groupby

import pytest

from paceline.run.launch import train
from paceline.settings.reader import read_settings
from paceline.storage.archive import read_checkpoint
from paceline_envs.scenes.player import write_build
from support.stand_in import StandIn
from support.teaching import optimizer_steps, random_demo
from support.trainer import Trainer

SMALL = {"hidden_units": 8, "num_layers": 1, "normalize": True}


@pytest.mark.parametrize("trainer_type", ["ppo", "sac", "poca"])
def test_every_aid_trains_at_once_and_resumes(tmp_path, trainer_type):
    demo = random_demo(tmp_path / "expert.demo", StandIn((), camera=False).spec)
    signals = {name: {"network_settings": SMALL} for name in ("curiosity", "rnd", "gail")}
    signals["gail"].update(demo_path=demo, use_actions=True, use_vail=True)
    sac_keys = {"steps_per_update": 100} if trainer_type == "sac" else {}
    behavior = {
        "trainer_type": trainer_type,
        "hyperparameters": {"batch_size": 64, "buffer_size": 128, **sac_keys},
        "network_settings": {**SMALL, "memory": {"sequence_length": 4, "memory_size": 4}},
        "reward_signals": {"extrinsic": {}, **signals},
        "behavioral_cloning": {"demo_path": demo},
    }
    game = {
        "env_path": "python:support.stand_in:open_game",
        "env_args": ["teams=Pupil", "camera=false", "grouped=true"],
    }

    def steps_after(max_steps, resume):
        config = {
            "behaviors": {"Pupil": {**behavior, "max_steps": max_steps}},
            "env_settings": {**game, "in_process": True, "seed": 1},
            "torch_settings": {"capture": False},
            "checkpoint_settings": {"results_dir": str(tmp_path), "run_id": "run", "resume": resume},
        }
        train(read_settings(config), owns_process=False)
        return dict(optimizer_steps(read_checkpoint(tmp_path / "run/Pupil/checkpoint.pt")["algorithm"]))

    first, second = steps_after(800, resume=False), steps_after(1300, resume=True)
    aids = [f"/{part}/optimizer" for part in ("cloning", "signal.curiosity", "signal.rnd", "signal.gail")]
    assert all(0 < first[aid] < second[aid] for aid in aids), (first, second)


def test_games_get_lessons_in_order_skip_none_and_resume_in_the_one_reached(tmp_path):
    # Chance opens one or two rooms, and never ten. So only an episode of an earlier lesson could pass the third.
    passed = {"behavior": "Vault", "threshold": 0.5, "min_lesson_length": 1, "signal_smoothing": False}
    lessons = [{"name": f"Rooms{rooms}", "value": rooms, "completion_criteria": passed} for rooms in (1, 2, 10)]
    hyperparameters = {"batch_size": 64, "buffer_size": 512, "learning_rate": 0}
    config = {
        "default_settings": {
            "trainer_type": "ppo",
            "hyperparameters": hyperparameters,
            "summary_freq": 2000,
            "max_steps": 10**9,
        },
        "environment_parameters": {"rooms": {"curriculum": [*lessons, {"name": "Skipped", "value": 9}]}},
    }

    def rooms_sent(folder):
        reports = [json.loads(path.read_bytes())["parameters"] for path in (tmp_path / folder).glob("*.json")]
        assert len(reports) == 2 and all(report[0][0] == 0 for report in reports)  # before the first decision
        return [[rooms for rooms, _ in groupby(value for *_, value in report)] for report in reports]

    def trainer(folder, *flags):
        (tmp_path / folder).mkdir()
        player = ["--env-args", "--scene", "vault", "--report", tmp_path / folder]
        return Trainer(tmp_path, config, "--env", build, "--num-envs", 2, "--base-port", 0, *flags, *player)

    build = write_build(tmp_path / "build")
    with trainer("first") as first:
        first.wait_for("in lesson 'Rooms10'")
        for _ in range(3):
            first.wait_for("Step: ")
        first.kill()
        first.wait_for_family()
    with trainer("second", "--resume") as second:
        for _ in range(3):
            second.wait_for("Step: ")
        second.stop()
    assert "Skipped" not in first.output + second.output
    assert rooms_sent("second") == [[10], [10]]
    sent = rooms_sent("first")  # the slower game to start can join in a later lesson
    assert [1, 2, 10] in sent and all(rooms == sorted(rooms) and rooms[-1] == 10 for rooms in sent)
