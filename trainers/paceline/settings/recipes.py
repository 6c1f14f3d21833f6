"""Named sets of defaults. Each is a behaviour block per `trainer_type`, and any key that a config writes beats it."""

from collections.abc import Collection
from typing import Any

from paceline.settings.hyperparameters import OnPolicyHyperparameters

LEAST_STEPS_PER_UPDATE = 256  # on fewer, an update follows noise

# Only keys that ML-Agents lacks, so that the recipe also acts on a config that spells out all of its own.
_POCA = {
    "updates_per_buffer": 8,
    "sample_reuse": 3,
    "target_kl": 0.01,
    "target_kl_actions": 6,
    "max_gradient_norm": 0.5,
    "normalize_values": True,
    "hold_final_values": True,
    "spread_image_epochs": True,
    "image_kl_factor": 5,
    "image_entropy_floor": 0.5,
}
_PPO = _POCA | {
    "least_joints": 3,
    "critic_learning_rate": 0.001,
    "critic_layer_norm": True,
    "normalize_critic_inputs": True,
}
_SAC = {
    "gradient_steps": 2,
    "n_step": 2,
    "least_joints": 3,
    "q_targets": True,
    "policy_delay": 2,
    "favor_recent_steps": True,
    "entropy_target_factor": 0.5,
    "critic_layer_norm": True,
    "normalize_critic_inputs": True,
    "normalize_values": True,
    "learning_rate_factor": 3,
    "tau_factor": 10,
    "entropy_learning_rate": 0.003,
}

RECIPES: dict[str, dict[str, dict[str, Any]]] = {
    "efficient": {
        "ppo": {"hyperparameters": _PPO},
        "poca": {"hyperparameters": _POCA},
        "sac": {"hyperparameters": _SAC},
    },
}


def fit_to_buffer(hyperparameters: Any, written: Collection[str]) -> None:
    """A recipe divides a small buffer into fewer updates."""
    if isinstance(hyperparameters, OnPolicyHyperparameters) and "updates_per_buffer" not in written:
        most = max(1, hyperparameters.buffer_size // LEAST_STEPS_PER_UPDATE)
        hyperparameters.updates_per_buffer = min(hyperparameters.updates_per_buffer, most)
