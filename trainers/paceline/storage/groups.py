"""Runs of one config with several seeds. Each is a whole run, in a folder `seed-N` inside the group's."""

import re
from pathlib import Path

from paceline.storage.folder import CONFIGURATION


def member_name(seed: int) -> str:
    return f"seed-{seed}"


def group_members(folder: Path) -> dict[int, Path]:
    """By seed, in order. Empty if the folder is not a group's."""
    if (folder / CONFIGURATION).exists():
        return {}
    names = (re.fullmatch(r"seed-(\d+)", path.parent.name) for path in folder.glob(f"seed-*/{CONFIGURATION}"))
    return dict(sorted((int(name[1]), folder / name[0]) for name in names if name))
