"""Models for each of Unity's ML-Agents packages."""

import numpy as np
import onnx
import pytest
import torch

import paceline
from paceline.cli.main import main
from paceline.export.inspection import inspect_model
from paceline.export.models import acting_model, unity_model
from paceline.inference.entity_order import scrambled
from paceline.inference.playback import Policy
from paceline.settings import BehaviorSettings, NetworkSettings
from paceline.settings.reader import read_settings
from paceline.storage.archive import read_checkpoint
from paceline_envs.scenes.player import write_build
from support.networks import behavior, entities, observations, random_actor, run_model, vector

SPEC = behavior(entities(5, 3), vector(2), entities(2, 4), continuous=2)
NETWORK = NetworkSettings(hidden_units=8, normalize=True)


def packages(path):
    return inspect_model(onnx.load(path)).packages


def test_package_2_lays_entities_out_column_by_column():
    assert scrambled(np.array([[[1, 2], [3, 4], [5, 6]]])).tolist() == [[[1, 4], [2, 5], [3, 6]]]


@pytest.mark.parametrize("package", ["2.0.1", "2.3.0-exp.3", "3.0.0", "4.0.0"])
def test_a_model_acts_as_trained_in_its_package_and_in_python(package):
    actor, seen = random_actor(SPEC, NETWORK), observations(SPEC, 6)
    trained = actor.continuous(actor.body(seen)[0]).mean.detach().clamp(-3, 3) / 3
    model = unity_model(actor, package)
    as_unity_gives = [torch.tensor(scrambled(x.numpy())) if x.ndim == 3 and package < "3" else x for x in seen]
    in_unity = run_model(model, {f"obs_{index}": rows for index, rows in enumerate(as_unity_gives)})
    np.testing.assert_allclose(in_unity["deterministic_continuous_actions"], trained, atol=1e-5)
    in_python = Policy(model, deterministic=True).act([rows.numpy() for rows in seen])
    np.testing.assert_allclose(in_python.continuous, trained, atol=1e-5)
    found = inspect_model(onnx.load_from_string(model))
    assert (found.faults, found.packages) == ([], "2.x" if package < "3" else "3.0 and later")


def test_without_entities_one_file_serves_all():
    actor = random_actor(behavior(vector(2), continuous=1), NETWORK)
    assert unity_model(actor, "2.0.1") == unity_model(actor, "3.0.0")
    assert inspect_model(onnx.load_from_string(unity_model(actor))).packages == "2.0 and later"


def test_a_run_keeps_the_games_package_until_told_another(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config = {"behaviors": {"Picker": {"max_steps": 100, "network_settings": {"hidden_units": 8}}}}
    scene = ["--scene", "picker", "--package", "2.3.0-exp.3"]
    config["env_settings"] = {"env_path": str(write_build(tmp_path)), "base_port": 0, "env_args": scene}
    config["torch_settings"] = {"capture": False}
    paceline.train(config)
    assert read_checkpoint(tmp_path / "results/ppo/Picker/checkpoint.pt")["spec"]["package"] == "2.3.0"
    assert main(["export", "ppo", "-o", "same.onnx"]) == 0
    assert main(["export", "ppo", "-o", "other.onnx", "--unity-package", "4.0"]) == 0
    assert "WARNING" not in "".join(capsys.readouterr())
    assert [packages(path) for path in ("results/ppo/Picker.onnx", "same.onnx")] == ["2.x", "2.x"]
    assert packages("other.onnx") == "3.0 and later"
    paceline.train(config, overrides={"env_settings.unity_package": 3.0, "checkpoint_settings.resume": True})
    assert packages("results/ppo/Picker.onnx") == "3.0 and later"


def test_an_old_run_is_asked_for_its_package(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    spec = {key: value for key, value in SPEC.as_dict().items() if key != "package"}
    state = {"format": 1, "behavior": "Old", "step": 7, "spec": spec}
    state["settings"] = BehaviorSettings(network_settings=NETWORK).as_dict()
    torch.save(state | {"algorithm": {"actor": random_actor(SPEC, NETWORK).state_dict()}}, "old.pt")
    assert main(["export", "old.pt"]) == 0
    assert "add --unity-package" in "".join(capsys.readouterr())
    assert main(["inspect", "Old-7.onnx"]) == 0
    assert "Unity packages: 3.0 and later" in capsys.readouterr().out


@pytest.mark.parametrize("version", ["1.9.1", "release_20", "0.30.0"])
def test_a_version_that_is_no_supported_package_is_refused(version):
    with pytest.raises(paceline.PacelineError, match=r"from 2\.0 on"):
        read_settings({"env_settings": {"unity_package": version}})


@pytest.mark.parametrize("others", [[vector(3)], [vector(3, goal=True)], [entities(2, 2)]])
def test_an_empty_sensor_is_declared_and_feeds_no_node(others):
    spec = behavior(vector(0), vector(0, goal=True), *others, continuous=1)
    actor, seen = random_actor(spec, NETWORK), observations(spec, 4)
    for model in unity_model(actor), acting_model(actor):
        graph = onnx.load_from_string(model).graph
        assert {"obs_0", "obs_1"} <= {each.name for each in graph.input}
        assert not {"obs_0", "obs_1"} & {name for node in graph.node for name in node.input}
    assert not inspect_model(onnx.load_from_string(unity_model(actor))).faults
    played = Policy(unity_model(actor), deterministic=True).act([rows.numpy() for rows in seen])
    trained = actor.continuous(actor.body(seen)[0]).mean.detach().clamp(-3, 3) / 3
    np.testing.assert_allclose(played.continuous, trained, atol=1e-5)
