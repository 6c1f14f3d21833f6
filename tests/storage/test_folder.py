import os
import subprocess
import sys

import pytest
import yaml

from paceline.settings import RunSettings
from paceline.storage.folder import file_name
from paceline_envs.errors import PacelineError
from support.storage import contents, model_at, opened, run_folder, save, state_at


def test_an_existing_run_needs_resume_or_force(tmp_path):
    with opened(tmp_path) as checkpoints:
        save(checkpoints, 1)
    before = contents(tmp_path)
    with pytest.raises(PacelineError, match=r"--resume.*--force"), opened(tmp_path):
        pass
    with opened(tmp_path, resume=True, force=True) as checkpoints:
        assert checkpoints.load("Ball")["step"] == 1
    assert contents(tmp_path).keys() == before.keys()


@pytest.mark.parametrize("flags", [{"resume": True}, {"initialize_from": "absent"}])
def test_a_missing_source_is_refused_and_leaves_no_folder(tmp_path, flags):
    with pytest.raises(PacelineError, match="There is no run"), opened(tmp_path, **flags):
        pass
    assert not any(tmp_path.iterdir())


def test_a_results_folder_that_cannot_be_made_gets_a_message(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(PacelineError, match="--results-dir"), opened(tmp_path / "file"):
        pass


def test_force_deletes_the_files_of_every_behavior_and_nothing_else(tmp_path):
    with opened(tmp_path) as checkpoints:
        save(checkpoints, 1, 2, replay={"rows": 1})
        save(checkpoints, 3, behavior="Old [1]")
        checkpoints.save_best("Ball", 1, state_at(1), model_at(1))
    with opened(tmp_path, run_id="run/nested") as checkpoints:
        save(checkpoints, 1)
    run = tmp_path / "run"
    for name in ("Ball/events.out.tfevents.1.host", "run_logs/Player-0.log", "run_logs/timers.json"):
        (run / name).touch()
    users = {"notes.txt", "shipped.onnx", "Ball/favourite.pt", "Ball/Ball-1 copy.onnx", "run_logs/mine.log"}
    for name in users:
        (run / name).touch()
    nested = {f"nested/{name}" for name in contents(run / "nested")}
    with opened(tmp_path, force=True) as checkpoints:
        assert checkpoints.load("Ball") is None
    assert set(contents(run)) == users | nested | {"run_logs/training_status.json"}
    assert not (run / "Old [1]").exists()


def test_force_never_deletes_what_the_run_starts_from(tmp_path):
    with opened(tmp_path) as checkpoints:
        save(checkpoints, 1)
    before = contents(tmp_path)
    for source in ({"initialize_from": "run"}, {"init_paths": [tmp_path / "run/Ball/Ball-1.pt"]}):
        with pytest.raises(PacelineError, match="would delete"), opened(tmp_path, force=True, **source):
            pass
    assert contents(tmp_path) == before


@pytest.mark.parametrize("flag", ["force", "resume"])
def test_inference_changes_nothing(tmp_path, flag):
    with opened(tmp_path) as checkpoints:
        save(checkpoints, 1)
    (tmp_path / "run/Ball.onnx").write_bytes(b"edited")
    before = contents(tmp_path)
    with run_folder(tmp_path, inference=True, **{flag: True}) as folder:
        folder.write_configuration(RunSettings())
    with opened(tmp_path, inference=True, **{flag: True}) as checkpoints:
        assert checkpoints.load("Ball")["step"] == 1
        save(checkpoints, 2, keep=1, replay={"rows": 1})
        checkpoints.save_best("Ball", 2, state_at(2), model_at(2))
    assert contents(tmp_path) == before


def test_the_configuration_is_written_as_utf8(tmp_path):
    settings = RunSettings()
    settings.for_behavior("Мяч")
    with run_folder(tmp_path) as folder:
        folder.write_configuration(settings)
    assert "Мяч" in yaml.safe_load((folder.path / "configuration.yaml").read_bytes())["behaviors"]


UNSAFE_NAMES = [
    *("", ".", "..", "../up", "..\\up", "a/b", "a:b", "/etc/x", "C:\\x", "C:x", "\\\\host\\share", "a\0b", "\ud800"),
    *("CON", "nul.txt", "Com1", "aux .x", "dot.", "space ", "what?", "run_logs", "configuration.yaml", "長" * 200),
]


def test_no_behavior_name_writes_outside_its_own_folder(tmp_path):
    names = [*UNSAFE_NAMES, "Мяч", "ボール 2", "Ball[0]", "100%"]
    with opened(tmp_path / "results") as checkpoints:
        for step, name in enumerate(names):
            save(checkpoints, step, behavior=name)
    with opened(tmp_path / "results", resume=True) as checkpoints:
        assert [checkpoints.load(name)["step"] for name in names] == list(range(len(names)))
    per_name = {f"results/run/{file_name(name)}/checkpoint.pt" for name in names}
    assert per_name <= contents(tmp_path).keys() and len(per_name) == len(names)
    assert all(path.startswith("results/run/") and path.count("/") <= 3 for path in contents(tmp_path))
    assert [name for name in names if file_name(name) != name] == UNSAFE_NAMES


@pytest.mark.parametrize("run_id", ["", ".", "..", "../x", "a/../../x", "..\\x", "/x", "C:\\x", "C:x", ".. "])
def test_a_run_id_stays_inside_the_results_folder(tmp_path, run_id):
    with pytest.raises(PacelineError, match="inside the results folder"), opened(tmp_path, run_id=run_id, force=True):
        pass


HOLD = """
import os, sys
from paceline.storage.folder import RunFolder
from paceline.settings import CheckpointSettings
with RunFolder(CheckpointSettings(results_dir=sys.argv[1], run_id="run")):
    print(os.getpid(), "torch" in sys.modules, flush=True)
    sys.stdin.read()
"""


def test_a_second_trainer_is_told_who_holds_the_run_until_that_one_dies(tmp_path):
    command = [sys.executable, "-c", HOLD, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as holder:
        pid, has_torch = holder.stdout.readline().split()
        assert has_torch == "False"
        for flags in ({}, {"force": True}, {"resume": True}):
            with pytest.raises(PacelineError, match=f"in use by process {pid} on"), opened(tmp_path, **flags):
                pass
        holder.kill()
    with opened(tmp_path, resume=True), pytest.raises(PacelineError, match=f"process {os.getpid()} on"):
        run_folder(tmp_path, resume=True).__enter__()
