"""Loading a checkpoint into an algorithm: whole on resume, and as far as it fits when initialising."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
from torch import Tensor, nn

from paceline.algorithms.base import Algorithm
from paceline.settings import BehaviorSettings, PPOHyperparameters, SACHyperparameters
from paceline_envs.errors import PacelineError
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

# Settings that decide which weights there are, or what they mean.
SHAPING_KEYS = {
    "trainer_type",
    "shared_critic",
    "normalize",
    "hidden_units",
    "num_layers",
    "vis_encode_type",
    "memory_size",
    "goal_conditioning_type",
    "use_actions",
    "use_vail",
}
# These shape the critics too, but a recipe turns them on unasked, so they must not stop a resume.
CRITIC_KEYS = ("critic_layer_norm", "normalize_critic_inputs")


def with_stored_critics(settings: BehaviorSettings, state: Mapping[str, Any], behavior: str) -> BehaviorSettings:
    """The settings under which a checkpoint's critics mean what they did. A key that it lacks was off."""
    own, stored = settings.hyperparameters, state.get("settings", {}).get("hyperparameters", {})
    if not isinstance(own, PPOHyperparameters | SACHyperparameters):
        return settings
    kept = {key: stored.get(key, False) for key in CRITIC_KEYS if stored.get(key, False) != getattr(own, key)}
    if kept:
        values = " and ".join(f"{key}: {str(value).lower()}" for key, value in kept.items())
        logger.warning("%s keeps %s, as in its checkpoint. Only training from scratch changes that.", behavior, values)
    return attrs.evolve(settings, hyperparameters=attrs.evolve(own, **kept))


def warn_of_dimmed_grids(spec: BehaviorSpec, state: Mapping[str, Any], behavior: str) -> None:
    """ML-Agents, and Paceline before it marked such grids, averaged a one-tag grid's red plane with two empty ones."""
    stored = state.get("spec", {}).get("sensors", [])
    if all("one_tag_grid" not in sensor for sensor in stored):
        for sensor in (sensor for sensor in spec.sensors if sensor.one_tag_grid):
            logger.warning(
                "%s was trained on a third of the values that its grid sensor '%s' gives a model in the game. It now "
                "gets the true values, so its reward may dip while it adapts. Train on, then use the new model.",
                behavior,
                sensor.name,
            )


def restore(algorithm: Algorithm, state: Mapping[str, Any], behavior: str) -> None:
    changes = list(_misfits(algorithm.state_dict(), state["algorithm"]))
    if "settings" in state:
        before, now = (dict(_shaping(each)) for each in (state["settings"], algorithm.settings.as_dict()))
        named = [
            f"{key} was {before.get(key)} and is now {now.get(key)}"
            for key in now | before
            if before.get(key) != now.get(key)
        ]
        meaning = ("trainer_type", "network_settings.normalize", "reward_signals")
        if changes or any(before.get(key) != now.get(key) for key in meaning):
            changes = named or changes
        spec = BehaviorSpec.from_dict(state["spec"])
        if spec.describe() != algorithm.spec.describe():
            changes = [f"the game had {spec.describe()}, and now has {algorithm.spec.describe()}"]
    if changes:
        raise PacelineError(
            f"Cannot resume {behavior}, because its network has changed: {'; '.join(changes[:5])}. Change that back, "
            "or start a new run from this one with --initialize-from, which keeps the weights that still fit."
        )
    algorithm.load_state_dict(state["algorithm"])


def initialize(algorithm: Algorithm, state: Mapping[str, Any], path: Path) -> None:
    skipped: list[str] = []
    optimizers = {}
    for name, part in algorithm.parts().items():
        if not getattr(part, "transfers", True):
            continue
        stored, own = state["algorithm"].get(name), part.state_dict()
        if stored is None:
            skipped += [name] * bool(own and not getattr(part, "optional", False))
        elif isinstance(part, nn.Module):
            fitting = {key: stored[key] for key in own if key in stored and stored[key].shape == own[key].shape}
            skipped += [f"{name}.{key}" for key in own if key not in fitting]
            part.load_state_dict(fitting, strict=False)
        elif any(_misfits(own, stored)):
            skipped.append(name)
        else:
            optimizers[name] = stored
    algorithm.load_state_dict(optimizers)
    if skipped:
        logger.warning("These parts start afresh, since %s has none of their shape: %s.", path, ", ".join(skipped))


def _misfits(own: Any, stored: Any, path: str = "") -> Iterator[str]:
    """Where the two trees differ in shape. Only whole parts may be missing from `stored`."""
    if isinstance(own, Tensor):
        if not isinstance(stored, Tensor) or stored.shape != own.shape:
            yield f"{path} had shape {list(getattr(stored, 'shape', []))} and now has {list(own.shape)}"
    elif isinstance(own, list) and (not isinstance(stored, list) or len(own) != len(stored)):
        yield f"{path} has another number of weights"
    elif isinstance(own, list):
        for index, pair in enumerate(zip(own, stored)):
            yield from _misfits(*pair, f"{path}[{index}]")
    elif isinstance(own, Mapping) and isinstance(stored, Mapping):
        for key in own | dict(stored):  # type: ignore[operator]
            if key in own and key in stored:
                yield from _misfits(own[key], stored[key], f"{path}.{key}" if path else key)
            elif path and isinstance(own.get(key, stored.get(key)), Tensor):
                yield f"{path}.{key} is {'new' if key in own else 'gone'}"


def _shaping(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key == "reward_signals":
            yield key, list(value)
        if isinstance(value, Mapping):
            yield from _shaping(value, f"{prefix}{key}.")
        elif key in SHAPING_KEYS:
            yield prefix + key, value
