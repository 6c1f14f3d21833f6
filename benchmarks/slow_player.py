"""The stand-in Unity player with the public games, each as slow as a typical Unity game."""

import shlex
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.public_games import GAMES, PublicGame
from paceline_envs.scenes import catalog, player
from paceline_envs.scenes.scene import Outcome

STEPS_PER_SECOND = 730  # the median of 45 real runs, for the game alone


def slowed(game: type[PublicGame]) -> type[PublicGame]:
    def step(self: PublicGame, continuous: np.ndarray, discrete: np.ndarray) -> Outcome:
        due = time.perf_counter() + self.count / STEPS_PER_SECOND
        outcome = game.step(self, continuous, discrete)
        time.sleep(max(0, due - time.perf_counter()))
        return outcome

    return type(game.__name__, (game,), {"step": step})


def write_build(folder: Path) -> Path:
    """For Linux."""
    build = folder / "Player.x86_64"
    root = shlex.quote(str(Path(__file__).resolve().parent.parent))
    command = shlex.join([sys.executable, "-m", "benchmarks.slow_player"])
    build.write_text(f'#!/bin/sh\ncd {root} && OPENBLAS_NUM_THREADS=1 exec {command} "$@"\n', encoding="utf-8")
    build.chmod(0o755)
    return build


if __name__ == "__main__":
    catalog.SCENES.update({name: slowed(game) for name, game in GAMES.items()})
    player.main()
