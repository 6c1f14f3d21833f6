"""The recipes that suit a behaviour. `paceline init` writes them down; training never adds one."""

import math
from collections.abc import Collection

from paceline.settings.behavior import LEAST_IMAGE_SIDES
from paceline.settings.recipes import RECIPES
from paceline_envs.specs import BehaviorSpec

LEAST_JOINTS = 3
MOST_CELLS = 24 * 24  # of a grid. A Grid Sensor starts with 20 by 20
MOST_BOARD_CELLS = 10 * 10  # its encoder has many filters for each
MOST_POOLED_CELLS = 12 * 12  # with more, that encoder would keep a typical game waiting
JOINTS_PER_TARGET_KL = 6  # it is a mean over actions, while the whole policy moves by their sum


def suggested_recipes(
    spec: BehaviorSpec, trainer_type: str, written: Collection[str] = (), has_opponent: bool = False
) -> dict[str, str]:
    """In order, each with its reason. `written` has the hyperparameters that the config sets itself."""
    actions = spec.actions
    found = {"efficient": "learns more from each step"}
    images = [sensor.shape[1:] for sensor in spec.sensors if sensor.kind == "image"]
    sees_board = has_opponent and images and all(_is_board(*sides) for sides in images)
    has_own_rate = "learning_rate" in written  # PPO's `continuous`, `discrete` and `grid` rely on their own high rate
    if not actions.branches and actions.continuous >= LEAST_JOINTS:
        found["locomotion"] = f"it has {actions.continuous} continuous actions; remove this if they are not joints"
    elif not actions.branches and (trainer_type == "sac" or not (images or has_opponent or has_own_rate)):
        found["continuous"] = "all its actions are continuous"
    if not actions.continuous and not has_own_rate and all(_is_grid(*sides) for sides in images):
        found["discrete"] = "all its actions are discrete"
        if images and not sees_board:
            found["grid"] = "it sees a small grid"
    elif images:
        found["camera"] = "it sees images"
    if has_opponent:
        found["self_play"] = "the game has several teams; remove this if they do not compete"
        if found.pop("discrete", None):
            found["tactics"] = "it makes discrete choices against an opponent"
            if sees_board:
                found["board"] = "it sees a board"
    return {name: reason for name, reason in found.items() if trainer_type in RECIPES[name]}


def suggests_pooling(spec: BehaviorSpec, recipes: Collection[str], reward_is_hidden: bool) -> bool:
    """It makes more of each reward, and does not help to find the first."""
    cells = sum(math.prod(sensor.shape[1:]) for sensor in spec.sensors if sensor.kind == "image")
    return "grid" in recipes and cells <= MOST_POOLED_CELLS and not reward_is_hidden


def _is_grid(height: int, width: int) -> bool:
    return min(height, width) >= LEAST_IMAGE_SIDES["grid"] and height * width <= MOST_CELLS


def _is_board(height: int, width: int) -> bool:
    return min(height, width) >= LEAST_IMAGE_SIDES["lines"] and height * width <= MOST_BOARD_CELLS


def suggested_target_kl(spec: BehaviorSpec, recipes: list[str]) -> float | None:
    """A smaller one than the recipes', for many continuous actions."""
    if spec.actions.continuous <= JOINTS_PER_TARGET_KL:
        return None
    targets = [RECIPES[name]["ppo"].get("hyperparameters", {}).get("target_kl") for name in recipes]
    target = [each for each in targets if each][-1]
    return float(f"{target * JOINTS_PER_TARGET_KL / spec.actions.continuous:.2g}")
