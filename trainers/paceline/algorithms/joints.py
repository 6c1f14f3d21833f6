"""Which behaviours get the keys for a body with joints.

They trade precision for a wider search. With one or two actions there is little to search, and they end lower.
"""

import copy
from typing import TypeVar

from paceline.settings.hyperparameters import BODY_KEYS, OnPolicyHyperparameters, SACHyperparameters
from paceline_envs.specs import ActionSpec

Hyperparameters = TypeVar("Hyperparameters", OnPolicyHyperparameters, SACHyperparameters)


def in_effect(written: Hyperparameters, actions: ActionSpec) -> Hyperparameters:
    """For anything but a body, those keys are at their defaults."""
    if actions.continuous >= written.least_joints and not actions.branches:
        return written
    effective, defaults = copy.copy(written), type(written)()
    for key in BODY_KEYS:
        if hasattr(defaults, key):
            setattr(effective, key, getattr(defaults, key))
    return effective
