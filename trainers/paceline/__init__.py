"""A reinforcement-learning trainer for Unity games."""

from paceline.api import Progress, load_policy, train
from paceline_envs.errors import PacelineError

__version__ = "0.1.0"
__all__ = ["PacelineError", "Progress", "load_policy", "train"]
