"""Unity's example configs train and export with only their step counts, buffer size and demo path changed."""

import os
from pathlib import Path

import pytest
import yaml

from paceline.inference.playback import Policy
from paceline.run.launch import train
from paceline.settings.reader import read_settings
from paceline.storage.archive import read_checkpoint
from support.stand_in import StandIn
from support.teaching import optimizer_steps, random_demo

CONFIGS = sorted(Path(os.environ.get("PACELINE_CORPUS", "absent")).glob("configs/official/*/*.yaml"))


def shorten(behavior, demo):
    hyperparameters = behavior["hyperparameters"]
    batch_size = hyperparameters["batch_size"]
    hyperparameters["buffer_size"] = batch_size
    behavior["max_steps"] = 4 * max(batch_size, 128)
    if behavior["trainer_type"] == "sac":
        hyperparameters["buffer_size"] = behavior["max_steps"]
        hyperparameters["buffer_init_steps"] = behavior["max_steps"] - 100
    if "self_play" in behavior:
        behavior["self_play"].update(dict.fromkeys(("save_steps", "swap_steps", "team_change"), batch_size))
    for block in (behavior.get("behavioral_cloning"), behavior.get("reward_signals", {}).get("gail")):
        if block:
            block["demo_path"] = demo


@pytest.mark.slow
@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_official_config_trains_and_exports(tmp_path, path):
    config = yaml.safe_load(path.read_bytes())
    behaviors = config["behaviors"]
    camera = any(word in path.stem for word in ("Visual", "Grid", "Collab", "Match3"))
    spec = StandIn((), camera).spec
    for behavior in behaviors.values():
        shorten(behavior, random_demo(tmp_path / "expert.demo", spec))
    teams = list(behaviors) * (2 if len(behaviors) == 1 and "self_play" in behavior else 1)
    arguments = [f"teams={'+'.join(teams)}", f"camera={camera}", f"grouped={path.parent.name == 'poca'}"]
    overrides = {
        "env_settings": {
            "env_path": "python:support.stand_in:open_game",
            "env_args": arguments,
            "seed": 1,
            "in_process": True,
        },
        "checkpoint_settings": {"results_dir": str(tmp_path), "run_id": "run"},
    }
    models = train(read_settings(config, overrides), owns_process=False)
    assert models.keys() == behaviors.keys()
    for name, model in models.items():
        Policy(model).check(name, spec)
        steps = dict(optimizer_steps(read_checkpoint(tmp_path / "run" / name / "checkpoint.pt")["algorithm"]))
        assert min(steps.values()) >= 2, steps
