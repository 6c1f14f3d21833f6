"""Starting the environment that a set of options names."""

from importlib import import_module

from paceline_envs.env import Env
from paceline_envs.options import SCHEMES, EnvOptions


def open_env(options: EnvOptions) -> Env:
    """For Unity this listens and launches, but does not wait for the game."""
    if options.is_unity:
        from paceline_envs.unity.env import UnityEnv

        return UnityEnv(options)
    scheme, _, name = str(options.path).partition(":")
    env: Env = import_module(SCHEMES[scheme]).open_env(name, options)
    return env
