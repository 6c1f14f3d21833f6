"""Named sets of defaults. Each is a behaviour block per `trainer_type`, and the same in every game.

A later recipe beats an earlier one, and any key that a config writes beats them all.
"""

from collections.abc import Collection
from typing import Any, Literal

from paceline.settings.hyperparameters import OnPolicyHyperparameters

RecipeName = Literal[
    "efficient", "continuous", "locomotion", "camera", "discrete", "grid", "self_play", "tactics", "board"
]

LEAST_STEPS_PER_UPDATE = 256  # on fewer, an update follows noise

# Only keys that ML-Agents lacks, so that a recipe also acts on a config that spells out all of its own.
_ON_POLICY = {
    "updates_per_buffer": 8,
    "sample_reuse": 3,
    "target_kl": 0.01,
    "max_gradient_norm": 0.5,
    "export_average": True,
    "normalize_values": True,
}
_STEADY_CRITIC = {"critic_layer_norm": True, "normalize_critic_inputs": True}
_SAC = {"gradient_steps": 2, "n_step": 2, "normalize_values": True, "tau_factor": 10}
# With these, a discrete branch can settle on one choice and never try another.
_SAC_CONTINUOUS = {"learning_rate_factor": 3, "entropy_learning_rate": 0.003}
# These trade precision for a wider search. With one or two actions there is little to search, and they end lower.
_SAC_LOCOMOTION = {"q_targets": True, "policy_delay": 2, "favor_recent_steps": True, "entropy_target_factor": 0.5}
_CAMERA = {"target_kl": 0.05, "spread_image_epochs": True, "image_entropy_floor": 0.5}
# An encoder needs many gradient steps to learn to see, and learns it from the values before the policy has a signal.
_CAMERA_PPO = {"batch_size": 64, "buffer_size": 2048}
# Small, frequent updates at a high rate. This one also sets ML-Agents' keys, whose defaults suit continuous actions.
_DISCRETE = {
    "batch_size": 128,
    "buffer_size": 4096,
    "num_epoch": 2,
    "learning_rate": 0.002,
    "beta": 0.03,
    "lambd": 0.7,
    "target_kl": None,
    "advantage_floor": 0.05,
    "trim_padding": True,
}
# Where rewards come long after their causes, as in a balancing task, the values above unlearn a solved task.
_DISCRETE_PPO = {"learning_rate": 0.001, "target_kl": 0.03, "lambd": 0.9, "advantage_lambd": 0.7}
# The same serves one or two controls, which are learned sooner by looking only a short way ahead at first.
_CONTINUOUS_PPO = {"batch_size": 128, "buffer_size": 4096, "num_epoch": 2, "gamma_warmup_steps": 100_000}
_SHARED_CRITIC = {"shared_critic": True, "critic_layer_norm": False, "normalize_critic_inputs": False}
_DISCRETE_NETWORK = {"layer_norm": True, "forget_bias": 0.0}
# A pass over grids takes several times as long as one over vectors.
_GRID = {"num_epoch": 1, "learning_rate": 0.001, "target_kl": None, "lambd": 0.8, "advantage_lambd": None}
_GRID_NETWORK = {"vis_encode_type": "grid"}
# Games against snapshots still feed the rating, but a policy that is fitted to them is further from an equilibrium.
# Turns are short, so that the schedules of two behaviours keep in step.
_BOTH_SIDES = {"learn_from_both_sides": True, "play_against_latest_model_ratio": 0.9, "team_change": 10_000}
_SELF_PLAY = {"hyperparameters": {"unpredictability": 0.2, "magnet": 0.4}, "self_play": _BOTH_SIDES}
# Who won says little about each move, so updates are larger than `discrete`'s, and use each step less.
# A falling rate would slow the policy's circles until the average no longer spans one.
_TACTICS = {
    "batch_size": 256,
    "buffer_size": 16384,
    "sample_reuse": 2,
    "num_epoch": 1,
    "learning_rate": 0.002,
    "learning_rate_schedule": "constant",
    "beta": 0.0,
    "lambd": 0.7,
    "target_kl": None,
}
_TACTICS_NETWORK = {"num_layers": 3, "layer_norm": True, "forget_bias": 0.0, "choice_cutoff": 0.15}
# The encoder does the work of `tactics`' deeper layers, which then only slow it.
_BOARD = {"network_settings": {"vis_encode_type": "lines", "num_layers": 2, "layer_norm": False}}

RECIPES: dict[str, dict[str, dict[str, Any]]] = {
    "efficient": {
        "ppo": {"hyperparameters": _ON_POLICY | _STEADY_CRITIC},
        "poca": {"hyperparameters": _ON_POLICY},
        "sac": {"hyperparameters": _SAC | _STEADY_CRITIC},
    },
    "continuous": {
        "ppo": {"hyperparameters": _DISCRETE_PPO | _CONTINUOUS_PPO},
        "sac": {"hyperparameters": _SAC_CONTINUOUS},
    },
    "locomotion": {
        "ppo": {"hyperparameters": {"critic_learning_rate": 0.001}},
        "sac": {"hyperparameters": _SAC_CONTINUOUS | _SAC_LOCOMOTION},
    },
    "discrete": {
        "ppo": {"hyperparameters": _DISCRETE | _DISCRETE_PPO, "network_settings": _DISCRETE_NETWORK},
        "poca": {"hyperparameters": _DISCRETE, "network_settings": _DISCRETE_NETWORK},
    },
    "grid": {
        "ppo": {"hyperparameters": _GRID | _SHARED_CRITIC, "network_settings": _GRID_NETWORK},
        "poca": {"hyperparameters": _GRID, "network_settings": _GRID_NETWORK},
    },
    "self_play": {"ppo": _SELF_PLAY, "poca": _SELF_PLAY},
    "tactics": {
        "ppo": {"hyperparameters": _TACTICS | _SHARED_CRITIC, "network_settings": _TACTICS_NETWORK},
        "poca": {"hyperparameters": _TACTICS, "network_settings": _TACTICS_NETWORK},
    },
    "board": {"ppo": _BOARD, "poca": _BOARD},
    "camera": {
        "ppo": {"hyperparameters": _CAMERA | _CAMERA_PPO | _SHARED_CRITIC},
        "poca": {"hyperparameters": _CAMERA},
    },
}


def fit_to_buffer(hyperparameters: Any, written: Collection[str]) -> None:
    """A recipe divides a small buffer into fewer updates."""
    if isinstance(hyperparameters, OnPolicyHyperparameters) and "updates_per_buffer" not in written:
        most = max(1, hyperparameters.buffer_size // LEAST_STEPS_PER_UPDATE)
        hyperparameters.updates_per_buffer = min(hyperparameters.updates_per_buffer, most)
