"""Bringing a stored file up to the current format, in memory.

1. The first.
2. A normaliser counts each value apart. A replay buffer is in pieces, oldest row first. New keys: `inherited` and
   `settling` for a grown network, `initialized`, `lesson_names`, and `judged` for the best checkpoint.
"""

from typing import Any

FORMAT = 2


def migrate(state: dict[str, Any]) -> None:
    """ML-Agents' files have no format, and are left alone."""
    if state.get("format") == 1:
        _count_each_value(state)
        if "replay" in state:
            _unroll(state["replay"])
        state["format"] = 2


def _count_each_value(tree: Any) -> None:
    if isinstance(tree, dict):
        for key in tree:
            prefix = str(key).removesuffix("count")
            if prefix.endswith(".") and prefix != key and f"{prefix}squares" in tree:
                tree[key] = tree[key].expand_as(tree[f"{prefix}squares"]).clone()
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        _count_each_value(branch)


def _unroll(replay: dict[str, Any]) -> None:
    held, written = len(replay["columns"][0]), replay.pop("written")
    oldest = written % held
    replay["columns"] = [[column[oldest:], column[:oldest]] for column in replay["columns"]]
    replay["starts"] = replay["starts"] - (written - held)
