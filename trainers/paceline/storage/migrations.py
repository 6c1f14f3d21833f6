"""Bringing a stored file up to the current format, in memory.

1. The first.
2. A normaliser counts each value apart. A replay buffer is in pieces, oldest row first. New keys: `inherited` and
   `settling` for a grown network, `initialized`, `lesson_names`, and `judged` for the best checkpoint.
3. The hyperparameters are those that acted, and `pinned` lists those that a resume keeps. New keys: `earlier_steps`,
   `recent_play`, `strength`, `traces` of own modules, `training` in `judged`, and `callbacks` and
   `set_parameters` in `run`. A sensor has a `role`, and limits add `limits` and `signal.limits.<name>` to `algorithm`.
   It may also hold `average`, `anchor` and `magnet`.
4. `stakes` takes the place of `magnet` in `algorithm`.
"""

from typing import Any

from paceline.settings.fields import keys_of
from paceline.settings.hyperparameters import HYPERPARAMETERS
from paceline.settings.retired import GUESSED, UPGRADE_STEPS

FORMAT = 4
JOINT_KEYS = ("critic_learning_rate", "advantage_lambd", "q_targets", "policy_delay", "favor_recent_steps")


def migrate(state: dict[str, Any]) -> None:
    """ML-Agents' files have no format, and are left alone."""
    if state.get("format") == 1:
        _count_each_value(state)
        if "replay" in state:
            _unroll(state["replay"])
        state["format"] = 2
    if state.get("format") == 2:
        if state.get("settings", {}).get("trainer_type") in HYPERPARAMETERS:
            _keep_what_acted(state)
        state["format"] = 3
    if state.get("format") == 3:
        if magnet := state.get("algorithm", {}).pop("magnet", None):  # its scale counts as one more result
            state["algorithm"]["stakes"] = {"distances": 1.0, "squares": magnet["usual_variance"] ** 0.5}
        state["format"] = 4


def _keep_what_acted(state: dict[str, Any]) -> None:
    """Up to format 2, the game decided which hyperparameters acted."""
    settings = state["settings"]
    actions = state["spec"]["actions"]
    stored = settings["hyperparameters"]
    has_images = any(sensor["kind"] == "image" for sensor in state["spec"]["sensors"])
    idle: list[str] = []
    if actions["branches"] or actions["continuous"] < stored.get("least_joints", 1):
        idle += [*JOINT_KEYS, "entropy_target_factor"]
    if actions["branches"]:
        idle += ["learning_rate_factor", "entropy_learning_rate"]
    if not has_images:
        idle.append("spread_image_epochs")
    if not has_images or not actions["branches"]:
        idle.append("image_entropy_floor")

    fields = keys_of(HYPERPARAMETERS[settings["trainer_type"]])
    acted = {key: fields[key].default if key in idle else stored[key] for key in stored if key not in UPGRADE_STEPS}
    if acted.get("target_kl"):
        if 0 < (stored.get("target_kl_actions") or 0) < actions["continuous"]:
            acted["target_kl"] *= stored["target_kl_actions"] / actions["continuous"]
        if has_images:
            acted["target_kl"] *= stored.get("image_kl_factor", 1)
    settings["hyperparameters"] = acted
    state["pinned"] = [key for key in acted if acted[key] != stored[key] or (settings.get("recipe") and key in GUESSED)]


def _count_each_value(tree: Any) -> None:
    if isinstance(tree, dict):
        for key in tree:
            prefix = str(key).removesuffix("count")
            if prefix.endswith(".") and prefix != key and f"{prefix}squares" in tree:
                tree[key] = tree[key].expand_as(tree[f"{prefix}squares"]).clone()
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        _count_each_value(branch)


def _unroll(replay: dict[str, Any]) -> None:
    held = len(replay["columns"][0])
    written = replay.pop("written")
    oldest = written % held
    replay["columns"] = [[column[oldest:], column[:oldest]] for column in replay["columns"]]
    replay["starts"] = replay["starts"] - (written - held)
