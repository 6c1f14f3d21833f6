"""Each numbered folder here holds tiny runs stored in that format. They must resume whole in every later release."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

import paceline
from paceline.storage.archive import read_checkpoint
from paceline.storage.migrations import FORMAT

HERE = Path(__file__).parent
RUNS = sorted(path.parent for path in HERE.glob("*/*/configuration.yaml"))


def flat(tree, path=()):
    if not isinstance(tree, dict | list | tuple):
        return {path: tree.tolist() if torch.is_tensor(tree) else tree}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {place: leaf for key, branch in items for place, leaf in flat(branch, (*path, key)).items()}


def test_every_format_has_a_fixture():
    assert {int(run.parent.name) for run in RUNS} == set(range(1, FORMAT + 1))


@pytest.mark.parametrize("stored", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_stored_run_resumes_whole_and_trains_on(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(HERE / "duel.demo", tmp_path)
    run = shutil.copytree(stored, tmp_path / "results" / stored.name)
    config = yaml.safe_load((run / "configuration.yaml").read_text(encoding="utf-8"))
    ((name, settings),) = config["behaviors"].items()
    checkpoint = run / name / "checkpoint.pt"
    before = read_checkpoint(checkpoint)

    def resume(max_steps):
        overrides = {"checkpoint_settings": {"resume": True}, "behaviors": {name: {"max_steps": max_steps}}}
        paceline.train(config, overrides=overrides)
        return read_checkpoint(checkpoint)

    after = resume(settings["max_steps"])
    kept = [{key: state[key] for key in ("step", "algorithm", "self_play", "run")} for state in (before, after)]
    assert flat(kept[0]).items() <= flat(kept[1]).items()
    later = resume(before["step"] + 500)
    assert flat(later["algorithm"]["actor"]) != flat(before["algorithm"]["actor"])


def test_the_scale_of_an_older_self_play_run_becomes_its_stakes():
    path = HERE / "3" / "self-play" / "Duel" / "checkpoint.pt"
    variance = torch.load(path, weights_only=True)["algorithm"]["magnet"]["usual_variance"]
    stakes = read_checkpoint(path)["algorithm"]["stakes"]
    assert stakes["squares"] / stakes["distances"] == pytest.approx(variance**0.5)
