import json
import os
import shutil
import threading
import time

import pytest
import torch

from paceline.settings import BehaviorSettings, CheckpointSettings, RunSettings
from paceline.storage.archive import read_checkpoint
from paceline.storage.checkpoints import BACKLOG
from paceline.storage.folder import RunFolder
from paceline.storage.origins import find_origin
from paceline.storage.start import decide_start
from paceline_envs.errors import PacelineError
from support.storage import contents, listed_steps, model_at, opened, save, state_at, status


def test_the_folder_and_status_are_laid_out_as_ml_agents_does(tmp_path, caplog):
    caplog.set_level("INFO", "paceline")
    with opened(tmp_path) as checkpoints:
        save(checkpoints, 9, 10, keep=2)
        save(checkpoints, 11, keep=2, final=True)
    run = tmp_path / "run"
    files = contents(run)
    pairs = {f"Ball/Ball-{step}.{extension}" for step in (10, 11) for extension in ("pt", "onnx")}
    assert set(files) == pairs | {"Ball.onnx", "Ball/checkpoint.pt", "run_logs/training_status.json"}
    assert files["Ball.onnx"] == files["Ball/Ball-11.onnx"] == model_at(11)
    assert files["Ball/checkpoint.pt"] == files["Ball/Ball-11.pt"]
    assert torch.load(run / "Ball/checkpoint.pt", weights_only=True)["format"] == 4
    written = status(tmp_path)
    last = written["Ball"]["checkpoints"][-1]
    assert last == {
        "steps": 11,
        "file_path": str(run / "Ball/Ball-11.onnx"),
        "reward": 5.5,
        "creation_time": pytest.approx(time.time(), abs=600),
        "auxillary_file_paths": [str(run / "Ball/Ball-11.pt")],
    }
    assert written["Ball"]["final_checkpoint"] == {**last, "file_path": str(run / "Ball.onnx")}
    assert (written["Ball"]["elo"], written["height"]) == (1211, {"lesson_num": 11})
    assert {"stats_format_version", "mlagents_version", "torch_version"} < written["metadata"].keys()
    assert caplog.messages[-2:] == [
        f"Exported {last['file_path']}",
        f"Copied {last['file_path']} to {run / 'Ball.onnx'}.",
    ]


def test_two_saves_at_one_step_are_one_entry(tmp_path):
    with opened(tmp_path) as checkpoints:
        save(checkpoints, 1, 2, 2, 2, keep=2)
    assert listed_steps(tmp_path) == [1, 2]
    assert (tmp_path / "run/Ball/Ball-2.pt").exists()


@pytest.mark.parametrize("keep", [0, -1])
def test_keeping_all(tmp_path, keep):
    with opened(tmp_path) as checkpoints:
        save(checkpoints, *range(7), keep=keep)
    assert listed_steps(tmp_path) == list(range(7))


def test_a_moved_run_resumes_with_its_list_and_prunes_it(tmp_path):
    with opened(tmp_path / "a") as checkpoints:
        save(checkpoints, 1, 2, 3)
    (tmp_path / "a/run/run_logs/training_status.json").write_bytes(b"{ damaged")
    (tmp_path / "a").rename(tmp_path / "b")
    with opened(tmp_path / "b", resume=True) as checkpoints:
        checkpoints.load("Ball")
        assert listed_steps(tmp_path / "b") == [1, 2, 3]
        save(checkpoints, 4)
    assert listed_steps(tmp_path / "b") == [2, 3, 4]
    assert not (tmp_path / "b/run/Ball/Ball-1.onnx").exists()


def test_run_state_is_that_of_the_last_save_whatever_the_clocks_say(tmp_path, monkeypatch):
    with opened(tmp_path) as checkpoints:
        save(checkpoints, 1, 2, 50, behavior="Striker")
    monkeypatch.setattr(time, "time", lambda: 0.0)
    with opened(tmp_path, resume=True) as checkpoints:
        save(checkpoints, 7, behavior="Goalie")
    for path in (tmp_path / "run/Goalie").iterdir():
        os.utime(path, (1e6, 1e6))
    with opened(tmp_path, resume=True) as checkpoints:
        assert checkpoints.run_state == state_at(7)["run"]
        checkpoints.load("Goalie")
        checkpoints.load("Striker")
    assert status(tmp_path)["height"] == {"lesson_num": 7}


def test_the_backlog_is_bounded_and_holds_copies(tmp_path, monkeypatch):
    disk, started, state = threading.Event(), [], state_at(0)
    with opened(tmp_path) as checkpoints:
        monkeypatch.setattr(os, "fsync", lambda _: disk.wait())

        def train():
            for step in range(10):
                started.append(step)
                state["algorithm"]["actor"]["weight"].fill_(step)
                checkpoints.save("Ball", step, state, b"model", 0, None)

        trainer = threading.Thread(target=train)
        trainer.start()
        trainer.join(0.3)
        waiting_at = len(started)
        disk.set()
        trainer.join()
    assert waiting_at <= BACKLOG + 1
    for step in range(10):
        assert read_checkpoint(tmp_path / f"run/Ball/Ball-{step}.pt")["algorithm"]["actor"]["weight"][0] == step


def test_the_replay_buffer_is_its_own_file(tmp_path, caplog):
    with opened(tmp_path) as checkpoints:
        assert checkpoints.load_replay("Ball") is None
        save(checkpoints, 1, replay={"rewards": torch.arange(5.0).numpy()})
        assert checkpoints.load_replay("Ball")["rewards"].tolist() == [0, 1, 2, 3, 4]
        (tmp_path / "run/Ball/replay_buffer.pt").write_bytes(b"damaged")
        assert checkpoints.load_replay("Ball") is None
        assert checkpoints.load("Ball")["step"] == 1
    assert "empty replay buffer" in caplog.text


def starting_from(results, initialize_from=None, init_path=None):
    return RunSettings(
        default_settings=BehaviorSettings(init_path=init_path),
        checkpoint_settings=CheckpointSettings(results_dir=str(results), initialize_from=initialize_from),
    )


def initial_checkpoint(settings, behavior):
    folder = RunFolder(settings.checkpoint_settings)
    origin = find_origin(decide_start(settings, folder), folder, behavior, settings.default_settings.init_path)
    return origin and origin.path


def test_the_best_checkpoint_outlives_pruning_and_can_start_a_run(tmp_path):
    with opened(tmp_path) as checkpoints:
        checkpoints.save_best("Ball", 1, state_at(1), model_at(1))
        save(checkpoints, 1, 2, 3, keep=1)
    assert (tmp_path / "run/Ball-best.onnx").read_bytes() == model_at(1)
    for settings, step in [
        (starting_from(tmp_path, "run", "best.pt"), 1),
        (starting_from(tmp_path, None, str(tmp_path / "run/Ball/best.pt")), 1),
        (starting_from(tmp_path, "run"), 3),
    ]:
        assert read_checkpoint(initial_checkpoint(settings, "Ball"))["step"] == step
    assert initial_checkpoint(starting_from(tmp_path), "Ball") is None
    assert initial_checkpoint(starting_from(tmp_path, "run"), "Bal") is None
    for init_path in ("Ball-3.onnx", "Ball-1.pt"):
        with pytest.raises(PacelineError, match="init_path of Ball"):
            initial_checkpoint(starting_from(tmp_path, "run", init_path), "Ball")


def assert_resuming_destroys_nothing(results, behavior, step):
    run = results / "run"
    before = contents(run)
    for start in (step, step + 10):
        with opened(results, resume=True) as checkpoints:
            assert ("format" in checkpoints.load(behavior)) == (start != step)
            save(checkpoints, *range(start, start + 4), behavior=behavior, keep=1)
    after = contents(run)
    assert listed_steps(results, behavior) == [step + 13]
    for name, data in before.items():
        set_aside = (kept for path, kept in after.items() if "/set_aside/" in path)
        assert data in (after.get(name), after.get(f"mlagents_originals/{name}"), *set_aside), name


def test_resuming_an_ml_agents_run_destroys_none_of_its_files(tmp_path):
    run = tmp_path / "run"
    (run / "Ball").mkdir(parents=True)
    (run / "run_logs").mkdir()
    for name in ("Ball-50", "Ball-100", "Ball-102", "checkpoint"):
        torch.save(
            {"Policy": {"name": name}, "global_step": {"_GlobalSteps__global_step": 100}}, run / f"Ball/{name}.pt"
        )
    for name in ("Ball.onnx", "Ball/Ball-50.onnx", "Ball/Ball-100.onnx", "configuration.yaml"):
        (run / name).write_bytes(name.encode())
    theirs = {"Ball": {"checkpoints": [{"steps": 50}, {"steps": 100}], "elo": 1300.0}, "wind": {"lesson_num": 2}}
    (run / "run_logs/training_status.json").write_text(json.dumps(theirs), encoding="utf-8")
    assert_resuming_destroys_nothing(tmp_path, "Ball", 100)
    assert (run / "Ball/Ball-50.pt").exists() and (run / "mlagents_originals/configuration.yaml").exists()


def test_resuming_a_real_ml_agents_run_destroys_none_of_its_files(tmp_path, corpus):
    shutil.copytree(corpus / "runs/3dball_ppo_0.30.0", tmp_path / "run", copy_function=shutil.copyfile)
    assert_resuming_destroys_nothing(tmp_path, "3DBall", 511255)
