"""Named sets of defaults. Each is a behaviour block per `trainer_type`, and any key that a config writes beats it."""

from typing import Any

RECIPES: dict[str, dict[str, dict[str, Any]]] = {
    "efficient": {
        "ppo": {},
        "poca": {},
        "sac": {},
    },
}
