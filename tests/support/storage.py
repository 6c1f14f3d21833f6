"""Small checkpoints whose every part tells the step that it belongs to."""

import json
from contextlib import contextmanager

import torch

from paceline.settings import CheckpointSettings
from paceline.storage.checkpoints import Checkpoints
from paceline.storage.folder import RunFolder


def run_folder(results, init_paths=(), run_id="run", **flags):
    return RunFolder(CheckpointSettings(results_dir=str(results), run_id=run_id, **flags), init_paths)


@contextmanager
def opened(results, **flags):
    with run_folder(results, **flags) as folder:
        checkpoints = Checkpoints(folder)
        try:
            yield checkpoints
        finally:
            checkpoints.close()


def state_at(step, size=64):
    return {
        "step": step,
        "algorithm": {"actor": {"weight": torch.full((size,), float(step))}},
        "self_play": {"rating": 1200.0 + step},
        "run": {"lessons": {"height": {"lesson": step}}},
    }


def model_at(step):
    return f"model {step}".encode()


def save(checkpoints, *steps, behavior="Ball", keep=3, size=64, **options):
    for step in steps:
        checkpoints.save(behavior, step, state_at(step, size), model_at(step), keep, reward=step / 2, **options)
    checkpoints.wait()


def status(results):
    return json.loads((results / "run/run_logs/training_status.json").read_bytes())


def listed_steps(results, behavior="Ball"):
    return [entry["steps"] for entry in status(results)[behavior]["checkpoints"]]


def contents(folder):
    """Every file but the lock, by relative path."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
