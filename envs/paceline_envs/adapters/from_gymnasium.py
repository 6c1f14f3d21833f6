"""`--env gym:ID`: copies of a Gymnasium environment as the agents of one behaviour."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from paceline_envs.adapters.common import LocalEnv, keyword_arguments, load_module
from paceline_envs.env import Actions, Steps
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions


class FromGymnasium(LocalEnv):
    """Each copy is one agent. One that ends gives two rows: its last observation, then the next episode's first."""

    def __init__(self, envs: Sequence[Any], behavior: str, seed: int = 0) -> None:
        from paceline_envs.adapters.spaces import Spaces  # needs Gymnasium, whose absence open_env explains

        self._envs, self._behavior = envs, behavior
        self._spaces = Spaces(envs[0].observation_space, envs[0].action_space)
        self._seeds = np.random.default_rng(seed)

    def start(self) -> list[Steps]:
        seeds = self._seeds.integers(2**31, size=len(self._envs)).tolist()
        rows = [(agent, env.reset(seed=seeds[agent])[0], 0, False, False) for agent, env in enumerate(self._envs)]
        return [self._spaces.steps(self._behavior, rows)]

    def step(self, actions: Sequence[Actions]) -> list[Steps]:
        endings, deciding = [], []
        for agent, (env, action) in enumerate(zip(self._envs, self._spaces.actions(actions[0]))):
            observation, reward, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                # Copied, because an environment may write its next observation into the same array.
                endings.append((agent, copy.deepcopy(observation), float(reward), True, not terminated))
                observation, reward = env.reset()[0], 0
            deciding.append((agent, observation, float(reward), False, False))
        return [self._spaces.steps(self._behavior, endings + deciding)]

    def close(self) -> None:
        envs, self._envs = self._envs, ()
        for env in envs:
            env.close()


def open_env(name: str, options: EnvOptions) -> FromGymnasium:
    gymnasium, keywords = load_module("gymnasium"), {"disable_env_checker": True, **keyword_arguments(options.args)}
    if ":" in name:
        load_module(name.partition(":")[0])
    try:
        envs = [gymnasium.make(name, **keywords) for _ in range(options.num_areas)]
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise PacelineError(f"Gymnasium cannot make {name}: {error}") from error
    return FromGymnasium(envs, re.split("[:/]", name)[-1], options.seed)
