"""From a checkpoint, ours or ML-Agents', to its actor, without the game."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch

from paceline.export.inspection import input_shapes, read_model
from paceline.inference.entity_order import unscrambled_inputs
from paceline.networks.actor import Actor
from paceline.settings import MemorySettings, NetworkSettings
from paceline.storage.archive import read_checkpoint
from paceline.storage.checkpoints import newest_checkpoint
from paceline.storage.folder import ORIGINALS, numbered_files
from paceline.storage.mlagents.weights import Weights, translate, upstream_step
from paceline_envs.errors import PacelineError
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec


class SavedActor(NamedTuple):
    behavior: str
    step: int
    actor: Actor


def saved_actors(source: Path) -> list[SavedActor]:
    """`source` is a checkpoint, a behaviour's folder, or a run's folder. Folders give their newest checkpoints."""
    if not source.is_dir():
        return [saved_actor(source, read_checkpoint(source))]
    folders = [source, *sorted(path for path in source.iterdir() if path.is_dir() and path.name != ORIGINALS)]
    found = [saved_actor(*newest) for folder in folders if (newest := newest_checkpoint(folder))]
    if not found:
        raise PacelineError(f"There is no checkpoint in {source}. Give a .pt file, a run's folder or a run id.")
    return found


def saved_actor(path: Path, state: dict[str, Any]) -> SavedActor:
    try:
        if "format" in state:
            behavior, step, weights = state["behavior"], state["step"], state["algorithm"]["actor"]
            spec, settings = BehaviorSpec.from_dict(state["spec"]), _network_settings(state["settings"])
        else:
            folder = path.absolute().parent
            behavior, step, weights = folder.name, upstream_step(state), translate(state["Policy"])
            spec, settings = _upstream_spec(folder, state["Policy"]), _settings_from_weights(weights)
        with torch.random.fork_rng([]):
            actor = Actor(spec, settings, squashed="continuous.log_sigma.weight" in weights)
        actor.load_state_dict(weights)
    except (KeyError, TypeError) as error:
        raise PacelineError(f"{path} is not a checkpoint of Paceline or of ML-Agents 0.27 to 1.1.") from error
    except RuntimeError as error:
        raise PacelineError(f"The weights in {path} do not fit the sensors of the model beside it. {error}") from error
    return SavedActor(behavior, step, actor)


def _network_settings(behavior: dict[str, Any]) -> NetworkSettings:
    plain = dict(behavior["network_settings"])
    memory = plain.pop("memory", None)
    return NetworkSettings(**plain, memory=MemorySettings(**memory) if memory else None)


def _settings_from_weights(weights: Weights) -> NetworkSettings:
    """ML-Agents writes a run's configuration only on a clean exit, and the weights say as much."""

    def sizes(pattern: str) -> list[int]:
        return [len(value) for name, value in weights.items() if re.fullmatch(pattern, name)]

    first_filters = sizes(r"body\.encoder\.\d+\.0\.bias")
    encoder: Any = (
        {16: "simple", 32: "nature_cnn", 35: "match3"}[first_filters[0]] if first_filters else "fully_connected"
    )
    gates = sizes(r"body\.memory\.bias_hh")
    return NetworkSettings(
        normalize=bool(sizes(r"body\.normalizers\.\d+\.mean")),
        hidden_units=sizes(r"body\.(trunk\.layers\.\d+|goal)\.bias"),
        vis_encode_type="resnet" if sizes(r".*\.second\.bias") else encoder,
        memory=MemorySettings(memory_size=gates[0] // 2) if gates else None,
    )


def _upstream_spec(folder: Path, policy: Weights) -> BehaviorSpec:
    """ML-Agents saves the sizes of the actions in a checkpoint, but the shapes of the sensors only in a model."""
    beside = folder.with_name(f"{folder.name}.onnx")
    models = [*reversed(numbered_files(folder, "onnx")), *filter(Path.exists, [beside])]  # the oldest is ML-Agents'
    if not models:
        raise PacelineError(
            f"An ML-Agents checkpoint does not describe its sensors, so exporting it needs any earlier model of the "
            f"same behavior, such as {beside}. Put one there, or resume the run with the game."
        )
    graph = read_model(models[0]).graph
    shapes, goals = input_shapes(graph), _goal_inputs(graph)
    sensors: list[SensorSpec] = []
    while (name := f"obs_{len(sensors)}") in shapes:
        shape = shapes[name]
        kind: Any = {1: "vector", 2: "entities", 3: "image"}[len(shape)]
        sensors.append(SensorSpec(name, shape, kind, goal=name in goals))
    branches = tuple(int(size) for size in policy["discrete_act_size_vector"].flatten())
    package = "2.0" if unscrambled_inputs(graph) else None  # ML-Agents 1.x writes the plain form whatever the game
    return BehaviorSpec(tuple(sensors), ActionSpec(int(policy["continuous_act_size_vector"]), branches), package)


def _goal_inputs(graph: onnx.GraphProto) -> set[str]:
    """Everything that the first layer of the weight generator is computed from."""
    sources: set[str] = set()
    for node in reversed(graph.node):
        if sources.intersection(node.output) or any(name.endswith("hypernet.0.weight") for name in node.input):
            sources.update(node.input)
    return sources
