"""Plays a game at random for a while, to learn what its behaviours are like."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.studies.openings import Openings
from paceline_envs.env import Actions, Aggregation, Env, Statistic, Steps
from paceline_envs.errors import EnvStopped, PacelineError
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

LARGEST_UNSCALED = 3.0
NARROWEST_UNSCALED = 0.1
RARE = 0.15  # of episodes
FEW_REWARDS = 10
STEPS_PER_SUCCESS = 3000  # with more successes than this, novelty only distracts
MOST_STATISTICS = 200
MOSTLY = 0.9


@dataclass
class StatisticSurvey:
    """What has been seen of one game statistic, beside one behaviour."""

    is_summed: bool
    is_yes_or_no: bool = True
    lowest: float = math.inf
    highest: float = -math.inf
    values: int = 0
    matched: int = 0  # of the values, those for which one of the behaviour's agents had just ended its episode

    @property
    def comes_with_endings(self) -> bool:
        return self.matched >= MOSTLY * self.values


class BehaviorSurvey:
    """What has been seen of one behaviour."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self.spec = spec
        self.teams: set[int] = set()
        self.grouped = False
        self.rewards: set[float] = set()  # the different ones, until there are many
        self.lengths: dict[int, int] = {}  # of each agent's open episode
        self.gainers: set[int] = set()  # agents whose open episode has had a reward above 0
        self.steps = 0
        self.episodes = 0  # that have begun
        self.gaining_episodes = 0
        self.gains = 0  # rewards above 0
        self.ended_episodes = 0  # by the game, and not by a time limit
        self.time_limit = 0  # the longest episode that was cut off
        self.openings = Openings()
        self.statistics: dict[str, StatisticSurvey] = {}
        self.endings = 0  # a group's members end together, and count once
        size = sum(math.prod(sensor.shape) for sensor in spec.sensors if sensor.kind == "vector")
        self.lowest = np.full(size, np.nan)
        self.highest = np.full(size, np.nan)

    def add(self, steps: Steps) -> None:
        self.teams.add(steps.team)
        self.grouped |= steps.group_ids is not None and bool(steps.group_ids.any())
        self._follow_episodes(steps)
        vectors = [rows for rows, sensor in zip(steps.observations, self.spec.sensors) if sensor.kind == "vector"]
        if vectors:
            rows = np.hstack([vector.reshape(len(vector), -1) for vector in vectors])
            self.lowest = np.fmin(self.lowest, rows.min(axis=0))
            self.highest = np.fmax(self.highest, rows.max(axis=0))

    def _follow_episodes(self, steps: Steps) -> None:
        rewards = steps.total_rewards
        self.steps += len(rewards)
        self.gains += int((rewards > 0).sum())
        if len(self.rewards) <= FEW_REWARDS:
            self.rewards.update(rewards.round(6).tolist())
        for agent, reward, done, interrupted in zip(steps.ids.tolist(), rewards, steps.done, steps.interrupted):
            if agent not in self.lengths:
                self.episodes += 1
            self.lengths[agent] = self.lengths.get(agent, -1) + 1
            if reward > 0 and agent not in self.gainers:
                self.gainers.add(agent)
                self.gaining_episodes += 1
            if done:
                length = self.lengths.pop(agent)
                self.gainers.discard(agent)
                if interrupted:
                    self.time_limit = max(self.time_limit, length)
                else:
                    self.ended_episodes += 1

    def add_statistics(self, sent: Sequence[Statistic], agents_done: int) -> None:
        """One request's."""
        self.endings += min(agents_done, 1) if self.grouped else agents_done
        counts: Counter[str] = Counter()
        for name, value, aggregation in sent:
            if math.isfinite(value) and (name in self.statistics or len(self.statistics) < MOST_STATISTICS):
                seen = self.statistics.setdefault(name, StatisticSurvey(aggregation == Aggregation.SUM))
                seen.is_yes_or_no &= value in (0, 1)
                seen.lowest = min(seen.lowest, value)
                seen.highest = max(seen.highest, value)
                counts[name] += 1
        for name, count in counts.items():
            self.statistics[name].values += count
            self.statistics[name].matched += min(count, agents_done)

    def every_episode_reports(self, name: str) -> bool:
        seen = self.statistics[name]
        return seen.comes_with_endings and seen.matched >= MOSTLY * self.endings

    @property
    def few_episodes_gain(self) -> bool:
        return self.gaining_episodes <= RARE * self.episodes

    @property
    def reward_is_rare(self) -> bool:
        """Random play seldom gains anything, and neither shaping nor deaths tell it which way to go."""
        has_deaths = self.ended_episodes > RARE * self.episodes and min(self.rewards) < 0
        is_seldom = self.few_episodes_gain or self.gains * STEPS_PER_SUCCESS <= self.steps
        return is_seldom and len(self.rewards) <= FEW_REWARDS and not has_deaths

    @property
    def needs_exploring(self) -> bool:
        """Successes come too seldom to learn from. In a group, what its mates do would make every step new."""
        return self.reward_is_rare and not self.grouped and self.gaining_episodes * STEPS_PER_SUCCESS <= self.steps

    @property
    def needs_normalizing(self) -> bool:
        if (np.fmax(self.highest, -self.lowest) > LARGEST_UNSCALED).any():
            return True
        spread = self.highest - self.lowest
        return bool(((spread > 0) & (spread < NARROWEST_UNSCALED)).sum() > len(spread) / 2)


def survey(env: Env, steps: int, seconds: float, seed: int) -> dict[str, BehaviorSurvey]:
    """Ends when `steps` or `seconds` have brought no new behaviour or team, or when the game stops."""
    random = np.random.default_rng(seed)
    surveys: dict[str, BehaviorSurvey] = {}
    steps_left = steps
    deadline = math.inf
    env.reset()
    try:
        while steps_left > 0 and time.monotonic() < deadline:
            if (request := env.receive(0.25)) is None:
                continue
            deadline = min(deadline, time.monotonic() + seconds)
            for rows in request:
                if rows.behavior not in surveys:
                    surveys[rows.behavior] = BehaviorSurvey(rows.spec)
                if rows.team not in surveys[rows.behavior].teams:
                    logger.info(f"Watching {rows.behavior}, team {rows.team}: {rows.spec.describe()}.")
                    steps_left = steps
                    deadline = time.monotonic() + seconds
                surveys[rows.behavior].add(rows)
            sent = env.take_statistics()
            for name, seen in surveys.items():
                seen.add_statistics(sent, sum(int(rows.done.sum()) for rows in request if rows.behavior == name))
            answers = [_random_actions(rows, random) for rows in request]
            for rows, answer in zip(request, answers):
                surveys[rows.behavior].openings.add(rows, answer)
            env.send(answers)
            steps_left -= 1
    except EnvStopped as error:
        if not surveys:
            raise
        logger.warning(f"{error} The config covers the behaviours seen so far.")
    if not surveys:
        raise PacelineError("No agent asked for a decision. Give each a Decision Requester, or call RequestDecision().")
    return surveys


def _random_actions(steps: Steps, random: np.random.Generator) -> Actions:
    spec = steps.spec.actions
    deciding = ~steps.done
    count = int(deciding.sum())
    preference = random.random((count, spec.choices))
    if steps.allowed is not None:
        preference += steps.allowed[deciding]
    discrete = np.zeros((count, len(spec.branches)), np.int64)
    for branch, end in enumerate(np.cumsum(spec.branches)):
        discrete[:, branch] = preference[:, end - spec.branches[branch] : end].argmax(axis=1)
    return Actions(random.uniform(-1, 1, (count, spec.continuous)).astype(np.float32), discrete)
