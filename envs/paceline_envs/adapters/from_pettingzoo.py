"""`--env pettingzoo:MODULE`: copies of a PettingZoo parallel environment."""

import copy
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from paceline_envs.adapters.common import LocalEnv, Row, keyword_arguments, load_module
from paceline_envs.env import Actions, Steps
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions


class FromPettingZoo(LocalEnv):
    """`archer_0` and `archer_1` share the behaviour `archer`, and form a group, if their spaces are the same."""

    def __init__(self, envs: Sequence[Any], seed: int = 0) -> None:
        from paceline_envs.adapters.spaces import Spaces  # needs Gymnasium, whose absence open_env explains

        self._envs, self._seeds = envs, np.random.default_rng(seed)
        self._agents = list(envs[0].possible_agents)
        self._numbers = {agent: number for number, agent in enumerate(self._agents)}
        spaces = {agent: (envs[0].observation_space(agent), envs[0].action_space(agent)) for agent in self._agents}
        kinds = {agent: re.sub(r"_?\d+$", "", str(agent)) or "agent" for agent in self._agents}
        example = {kind: spaces[agent] for agent, kind in kinds.items()}
        mixed = {kind for agent, kind in kinds.items() if spaces[agent] != example[kind]}
        self._behaviors = {agent: str(agent) if kind in mixed else kind for agent, kind in kinds.items()}
        self._spaces = {behavior: Spaces(*spaces[agent]) for agent, behavior in self._behaviors.items()}
        self._asked: list[Steps] = []

    def start(self) -> list[Steps]:
        rows: dict[str, list[Row]] = defaultdict(list)
        for area, env in enumerate(self._envs):
            self._add_deciding(rows, area, env.reset(seed=int(self._seeds.integers(2**31)))[0], {})
        return self._report(rows)

    def step(self, actions: Sequence[Actions]) -> list[Steps]:
        chosen: list[dict[Any, Any]] = [{} for _ in self._envs]
        for steps, answer in zip(self._asked, actions):
            for agent_id, action in zip(steps.ids[~steps.done].tolist(), self._spaces[steps.behavior].actions(answer)):
                area, number = divmod(agent_id, len(self._agents))
                chosen[area][self._agents[number]] = action
        rows: dict[str, list[Row]] = defaultdict(list)
        for area, env in enumerate(self._envs):
            observations, rewards, terminated, truncated, _ = env.step(chosen[area])
            for agent in chosen[area]:
                if terminated[agent] or truncated[agent]:
                    last = copy.deepcopy(observations[agent])
                    row = self._id(area, agent), last, float(rewards[agent]), True, not terminated[agent]
                    rows[self._behaviors[agent]].append(row)
            if not env.agents:
                observations, rewards = env.reset()[0], {}
            self._add_deciding(rows, area, observations, rewards)
        return self._report(rows)

    def _id(self, area: int, agent: Any) -> int:
        return area * len(self._agents) + self._numbers[agent]

    def _add_deciding(self, rows: dict[str, list[Row]], area: int, observations: Any, rewards: Any) -> None:
        for agent in self._envs[area].agents:
            row = self._id(area, agent), observations[agent], float(rewards.get(agent, 0)), False, False
            rows[self._behaviors[agent]].append(row)

    def _report(self, rows: dict[str, list[Row]]) -> list[Steps]:
        self._asked = []
        for behavior, listed in rows.items():
            steps = self._spaces[behavior].steps(behavior, listed)
            area = steps.ids // len(self._agents)
            groups = 1 + area * len(self._spaces) + list(self._spaces).index(behavior)
            self._asked.append(steps._replace(group_ids=groups))
        return self._asked

    def close(self) -> None:
        envs, self._envs = self._envs, ()
        for env in envs:
            env.close()


def open_env(name: str, options: EnvOptions) -> FromPettingZoo:
    """`name` is a module with `parallel_env`, or an id such as sisl/pursuit-v6 where PettingZoo has a registry."""
    pettingzoo, keywords = load_module("pettingzoo"), keyword_arguments(options.args)
    if re.search(r"-v\d+$", name) and hasattr(pettingzoo, "make"):
        factory: Any = functools.partial(pettingzoo.make, "parallel", name)
    elif (factory := getattr(load_module(name), "parallel_env", None)) is None:
        raise PacelineError(f"{name} has no parallel_env(). PettingZoo's turn-based environments are not supported.")
    try:
        envs = [factory(**keywords) for _ in range(options.num_areas)]
    except Exception as error:  # the registry's errors have no base class that older versions know
        raise PacelineError(f"PettingZoo cannot make {name}: {error}") from error
    return FromPettingZoo(envs, options.seed)
