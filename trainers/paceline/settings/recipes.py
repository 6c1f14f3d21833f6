"""Named sets of defaults. Each is a behaviour block per `trainer_type`, and any key that a config writes beats it."""

from typing import Any

# Only keys that ML-Agents lacks, so that the recipe also acts on a config that spells out all of its own.
_ON_POLICY = {"updates_per_buffer": 8, "sample_reuse": 3, "target_kl": 0.01, "max_gradient_norm": 0.5}
_SAC = {
    "gradient_steps": 2,
    "n_step": 2,
    "critic_layer_norm": True,
    "normalize_critic_inputs": True,
    "normalize_values": True,
    "learning_rate_factor": 3,
    "tau_factor": 10,
    "entropy_learning_rate": 0.003,
}

RECIPES: dict[str, dict[str, dict[str, Any]]] = {
    "efficient": {
        "ppo": {"hyperparameters": _ON_POLICY},
        "poca": {"hyperparameters": _ON_POLICY},
        "sac": {"hyperparameters": _SAC},
    },
}
