"""Games that stop answering."""

import ctypes
import sys
import time
from pathlib import Path

from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions
from support import unity_game as game


def open_game(how, marker):
    """`--env python:support.hanging:open_game`: Ball, which hangs once, after a few steps or as it starts."""

    def hang():
        if not Path(marker).exists():
            Path(marker).touch()
            ctypes.PyDLL(None).sleep(600) if how == "frozen" else time.sleep(600)  # the first keeps Python's lock

    if how == "starting":
        hang()
    env, calls = open_env(EnvOptions("builtin:ball")), iter(range(10**9))
    receive = env.receive
    env.receive = lambda timeout: hang() or receive(timeout) if next(calls) == 5 else receive(timeout)
    return env


if __name__ == "__main__":  # a build whose agents never ask for a decision
    editor = game.Editor(int(sys.argv[sys.argv.index("--mlagents-port") + 1]))
    editor.ask(game.greeting()).result()
    editor.ask(game.message()).result()
    time.sleep(600)
