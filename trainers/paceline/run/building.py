"""A behaviour's algorithm, built for the game that has connected and loaded from its checkpoint. Writes nothing."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from paceline.acceleration.backend import Backend
from paceline.algorithms.base import Algorithm
from paceline.algorithms.poca import POCA
from paceline.algorithms.ppo import PPO
from paceline.algorithms.sac import SAC
from paceline.settings import RunSettings
from paceline.settings.plugins import load_plugin
from paceline.storage.folder import RunFolder
from paceline.storage.origins import Origin, find_origin
from paceline.storage.restoring import initialize, restore, warn_of_dimmed_grids, with_stored_critics
from paceline.storage.start import Start
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

ALGORITHMS: dict[str, type[Algorithm]] = {"ppo": PPO, "poca": POCA, "sac": SAC}


class Built(NamedTuple):
    algorithm: Algorithm
    origin: Origin | None = None
    step: int = 0
    self_play: dict[str, Any] | None = None


def algorithm_class(trainer_type: str) -> type[Algorithm]:
    return ALGORITHMS.get(trainer_type) or load_plugin(trainer_type).Algorithm


def build(name: str, spec: BehaviorSpec, run: RunSettings, start: Start, folder: RunFolder, workers: int) -> Built:
    settings = run.for_behavior(name)
    spec = replace(spec, package=run.env_settings.unity_package or spec.package)
    origin = find_origin(start, folder, name, settings.init_path)
    if origin:
        settings = with_stored_critics(settings, origin.state, name)
        warn_of_dimmed_grids(spec, origin.state, name)
    backend = Backend.choose(run.torch_settings, spec, settings, 0 if run.env_settings.ray else workers)
    backend.activate()
    algorithm = algorithm_class(settings.trainer_type)(spec, settings, backend)
    if origin is None:
        if start.resume:
            logger.warning("This run has no checkpoint of %s, so it starts at step 0.", name)
        elif start.inference:
            logger.warning("%s plays with random weights. Add --resume or --initialize-from to load some.", name)
        return Built(algorithm)
    state = origin.state
    if "format" not in state:
        from paceline.storage.mlagents.checkpoints import convert_upstream

        state = convert_upstream(state, origin.path, spec, settings)
    if not origin.resumed:
        logger.info("Initializing %s from %s.", name, origin.path)
        initialize(algorithm, state, origin.path)
        return Built(algorithm, origin)
    restore(algorithm, state, name)
    torch.manual_seed(run.env_settings.seed + state["step"])
    return Built(algorithm, origin, state["step"], state.get("self_play"))
