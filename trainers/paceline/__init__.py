"""A reinforcement-learning trainer for Unity games."""

from paceline.api import (
    clone,
    compare,
    evaluate,
    export_models,
    inspect_models,
    load_policy,
    make_levels,
    playtest,
    shrink,
    train,
    train_seeds,
    tune,
)
from paceline.run.callbacks.base import Progress
from paceline_envs.errors import PacelineError

__version__ = "0.1.0"
__all__ = [
    "PacelineError",
    "Progress",
    "clone",
    "compare",
    "evaluate",
    "export_models",
    "inspect_models",
    "load_policy",
    "make_levels",
    "playtest",
    "shrink",
    "train",
    "train_seeds",
    "tune",
]
