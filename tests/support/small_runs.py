"""Configs for runs that start fast and go on until stopped, and readers of what they leave."""

import json
import sys

import pytest

from paceline.storage.archive import read_checkpoint

BALL = ("--env", "builtin:ball")
ENDLESS = 10**7

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, terminals or shell scripts")


def config(**behavior):
    """Ball with PPO. Mappings are merged one level deep."""
    settings = {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": 128, "buffer_size": 512, "num_epoch": 1},
        "network_settings": {"hidden_units": 16, "normalize": True},
        "max_steps": ENDLESS,
        "summary_freq": 1000,
        "checkpoint_interval": ENDLESS,
    }
    for key, value in behavior.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    return {"torch_settings": {"capture": False}, "behaviors": {"Ball": settings}}


def lessons(*steps):
    """Gravity 5, 6, 7..., moving on as each of these steps is passed. The lessons are named L0, L1..."""
    curriculum = [{"name": f"L{index}", "value": 5.0 + index} for index in range(len(steps) + 1)]
    for lesson, step in zip(curriculum, steps):
        lesson["completion_criteria"] = {"behavior": "Ball", "measure": "progress", "threshold": step / ENDLESS}
    return {"environment_parameters": {"gravity": {"curriculum": curriculum}}}


def saved(folder, run_id="ppo"):
    return read_checkpoint(folder / "results" / run_id / "Ball" / "checkpoint.pt")


def exported_last(folder, run_id="ppo"):
    """The last checkpoint, once its model and the status file are seen to match it."""
    run, state = folder / "results" / run_id, saved(folder, run_id)
    status = json.loads((run / "run_logs" / "training_status.json").read_bytes())
    assert (run / "Ball.onnx").read_bytes() == state["model"].numpy().tobytes()
    assert status["Ball"]["final_checkpoint"]["steps"] == state["step"]
    return state


def model_files(folder):
    """Everything that a resumed run or a user relies on."""
    paths = [path for pattern in ("*.pt", "*.onnx", "*status.json", "*.yaml") for path in folder.rglob(pattern)]
    return {path: path.read_bytes() for path in paths if "results" in path.relative_to(folder).parts}
