"""The real commands as a launcher on Windows runs them: output in a code page, and stopped with Ctrl-C."""

import os
import subprocess
import sys

import onnx
import pytest

from paceline.cli.main import main
from paceline.storage.archive import read_checkpoint
from support.small_runs import ENDLESS
from support.trainer import Trainer, train

ONLY_ON_WINDOWS = pytest.mark.skipif(sys.platform != "win32", reason="other tests cover this elsewhere")
NAME = "Löwe-球-한"  # neither code page has all of these
CASES = {
    "ppo": ("Ball", {"num_epoch": 1}),
    "sac": ("Ball", {"steps_per_update": 50, "save_replay_buffer": True}),
    "poca": ("Squad", {"num_epoch": 1}),
}
TALKATIVE = f"""
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions

def make():
    print({NAME!a}, flush=True)
    return open_env(EnvOptions("builtin:ball"))
"""


@ONLY_ON_WINDOWS
@pytest.mark.parametrize("trainer_type", CASES)
def test_train_interrupt_resume_and_export(tmp_path, trainer_type):
    behavior, hyperparameters = CASES[trainer_type]
    block = {
        "trainer_type": trainer_type,
        "hyperparameters": {"batch_size": 128, "buffer_size": 512, **hyperparameters},
        "network_settings": {"hidden_units": 16, "normalize": True},
        "summary_freq": 1000,
    }
    run, flags = tmp_path / "results" / NAME, ("--env", f"builtin:{behavior.lower()}", "--run-id", NAME)
    with Trainer(tmp_path, {"behaviors": {behavior: block | {"max_steps": ENDLESS}}}, *flags) as trainer:
        trainer.wait_for(r"Step: 3000\.")
        assert "--resume" in trainer.stop()
    stopped = read_checkpoint(run / behavior / "checkpoint.pt")
    step = stopped["step"]

    output = train(tmp_path, {"behaviors": {behavior: block | {"max_steps": step + 2000}}}, *flags, "--resume")
    assert f"Resuming training from step {step}." in output
    ended = read_checkpoint(run / behavior / "checkpoint.pt")
    assert ended["step"] > step + 2000 and not ended["model"].equal(stopped["model"])

    exported = tmp_path / "exported.onnx"
    assert main(["export", str(run), "-o", str(exported)]) == main(["inspect", str(exported)]) == 0
    assert exported.read_bytes() == (run / f"{behavior}.onnx").read_bytes()


@pytest.mark.parametrize("code_page", ["cp1252", pytest.param("cp932", marks=ONLY_ON_WINDOWS)])
def test_a_pipe_takes_characters_that_its_code_page_lacks(tmp_path, code_page):
    (tmp_path / "talkative.py").write_text(TALKATIVE, encoding="utf-8")
    config = "default_settings: {max_steps: 100, time_horizon: 8, network_settings: {hidden_units: 8}}"
    (tmp_path / "config.yaml").write_text(config, encoding="utf-8")

    def printed(*words):
        environment = os.environ | {"PYTHONIOENCODING": code_page}
        command = [sys.executable, "-m", "paceline", *words]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding=code_page)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    escaped = NAME.encode(code_page, "backslashreplace").decode(code_page)
    learning = printed("learn", "config.yaml", "--env", "python:talkative:make", "--run-id", NAME)
    assert escaped in learning.stdout and escaped in learning.stderr  # the learner's lines, and the worker's
    model = onnx.load_from_string((tmp_path / "results" / NAME / "Ball.onnx").read_bytes())
    model.producer_name = NAME
    onnx.save(model, tmp_path / "named.onnx")
    assert ascii(NAME)[1:-1] in printed("inspect", "named.onnx").stdout
