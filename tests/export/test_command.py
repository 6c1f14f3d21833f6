import pytest
import torch

from paceline.cli.main import main
from paceline.export.models import unity_model
from paceline.settings import BehaviorSettings, NetworkSettings
from support.networks import behavior, image, memory, random_actor, vector


@pytest.fixture
def models(tmp_path, monkeypatch):
    """A run of two behaviours under `results`, and the model that each checkpoint should give."""
    monkeypatch.chdir(tmp_path)
    spec = behavior(vector(2, goal=True), image(1, 20, 20, as_bytes=True), continuous=1, branches=(2,))
    settings = NetworkSettings(normalize=True, hidden_units=[6, 4], memory=memory(4))
    models = {}
    for name, squashed in ("Hard", False), ("Soft", True):
        actor, folder = random_actor(spec, settings, squashed), tmp_path / "results" / "first" / name
        folder.mkdir(parents=True)
        state = {"format": 1, "behavior": name, "step": 70, "spec": spec.as_dict()}
        state |= {
            "settings": BehaviorSettings(network_settings=settings).as_dict(),
            "algorithm": {"actor": actor.state_dict()},
        }
        torch.save(state, folder / "checkpoint.pt")
        models[f"{name}-70.onnx"] = unity_model(actor)
    return models


@pytest.mark.parametrize("source", ["first", "results/first"])
def test_a_run_gives_a_model_per_behaviour(models, tmp_path, source):
    assert main(["export", source]) == 0
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.onnx")} == models


@pytest.mark.parametrize("source", ["results/first/Soft", "results/first/Soft/checkpoint.pt"])
def test_one_checkpoint_gives_one_file(models, tmp_path, source):
    assert main(["export", source, "-o", "Assets/Agent.onnx"]) == 0
    assert (tmp_path / "Assets/Agent.onnx").read_bytes() == models["Soft-70.onnx"]


def test_a_different_model_is_replaced_only_by_force(models, tmp_path):
    target = tmp_path / "Hard-70.onnx"
    target.write_bytes(b"precious")
    assert (main(["export", "first"]), target.read_bytes()) == (1, b"precious")
    assert (main(["export", "first", "--force"]), target.read_bytes()) == (0, models[target.name])
    assert main(["export", "first"]) == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["second"], "second does not exist"),
        (["results"], "no checkpoint in results"),
        (["first", "-o", "one.onnx"], "has 2 behaviors"),
        (["other.pt"], "not a checkpoint"),
        (["first", "-o", "other.pt/models"], "Could not write other.pt"),
    ],
)
def test_mistakes_are_explained(models, capsys, words, message):
    torch.save({"weight": torch.zeros(1)}, "other.pt")
    assert main(["export", *words]) == 1
    assert message in "".join(capsys.readouterr())
