"""The built-in scenes by name."""

from paceline_envs.errors import PacelineError
from paceline_envs.scenes.boards import TicTacToe
from paceline_envs.scenes.scene import Scene
from paceline_envs.scenes.solo import Ball, Camera, Catch, Hallway, Picker, Rays, Vault, Walker, Yard
from paceline_envs.scenes.teams import Duel, Penalty, Sacrifice, Squad

SOLO = (Ball, Walker, Rays, Camera, Catch, Hallway, Picker, Vault, Yard)
TOGETHER = (Squad, Sacrifice, Duel, Penalty, TicTacToe)
SCENES: dict[str, type[Scene]] = {scene.__name__.lower(): scene for scene in (*SOLO, *TOGETHER)}


def find_scenes(names: str) -> list[type[Scene]]:
    """The scenes of a comma-separated list, each once."""
    wanted = dict.fromkeys(name.strip().lower() for name in names.split(","))
    for name in wanted:
        if name not in SCENES:
            raise PacelineError(f"There is no built-in scene named {name!r}. Choose from: {', '.join(SCENES)}.")
    return [SCENES[name] for name in wanted]
