"""Playing models in an environment, and scoring their episodes."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from paceline.inference.playback import Policy
from paceline_envs.adapters.common import idle_actions
from paceline_envs.env import Actions, Env, Steps
from paceline_envs.errors import PacelineError

STEP_LIMIT = 10_000  # decisions in one episode; many games have no time limit of their own
PATIENCE = 5_000  # requests to wait for a behaviour that has no agents


@dataclass
class Score:
    """One behaviour's episodes."""

    returns: list[float] = field(default_factory=list)  # the agent's own rewards
    lengths: list[int] = field(default_factory=list)  # in decisions
    group_returns: list[float] = field(default_factory=list)  # one per group's episode; empty without groups
    cut: int = 0  # how many were scored at the step limit, before they ended


def mean_and_margin(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and half the width of its 95% interval by Student's t (None for a single value)."""
    mean, freedom = statistics.fmean(values), len(values) - 1
    if not freedom:
        return mean, None
    series = sum(term / freedom**power for power, term in enumerate((1.95996, 2.37227, 2.8225, 2.55585, 1.58953)))
    quantile = {1: 12.706, 2: 4.303}.get(freedom, series)  # the Cornish-Fisher series is poor below 3
    return mean, quantile * float(np.std(values, ddof=1)) / math.sqrt(len(values))


@dataclass
class _OpenEpisode:
    memory: np.ndarray
    counts: bool
    own: float = 0.0
    shared: float = 0.0
    length: int = 0
    group: int = 0


class _Scorer:
    """A policy and the agents that it plays.

    The episodes that count are the first to begin. Taking the first to end would favour short ones.
    """

    def __init__(self, policy: Policy, wanted: int, step_limit: int) -> None:
        self.policy, self.wanted, self.step_limit = policy, wanted, step_limit
        self.open: dict[int, _OpenEpisode] = {}
        self.begun = self.absent_for = 0
        self.score = Score()
        self.shared_by_agent: list[float] = []

    @property
    def finished(self) -> bool:
        return len(self.score.returns) >= self.wanted

    def answer(self, steps: Steps) -> Actions:
        self.policy.check(steps.behavior, steps.spec)
        self.absent_for = 0
        deciding = []
        for row, agent in enumerate(steps.ids.tolist()):
            if agent in self.open:
                self.open[agent].length += 1
            elif steps.done[row]:
                continue
            else:
                self.open[agent] = _OpenEpisode(np.zeros(self.policy.memory_size, np.float32), self.begun < self.wanted)
                self.begun += 1
            episode = self.open[agent]
            episode.own += float(steps.rewards[row])
            episode.shared += 0 if steps.group_rewards is None else float(steps.group_rewards[row])
            episode.group = episode.group or (0 if steps.group_ids is None else int(steps.group_ids[row]))
            if steps.done[row]:
                self.record(self.open.pop(agent), cut=False)
            else:
                deciding.append(episode)
                if episode.length >= self.step_limit:
                    self.record(episode, cut=True)
        if not deciding:
            return idle_actions(steps)
        rows = ~steps.done
        decision = self.policy.act(
            [values[rows] for values in steps.observations],
            None if steps.allowed is None else steps.allowed[rows],
            np.array([episode.memory for episode in deciding]),
        )
        for episode, memory in zip(deciding, decision.memory):
            episode.memory = memory
        return Actions(decision.continuous, decision.discrete)

    def record(self, episode: _OpenEpisode, cut: bool) -> None:
        if not episode.counts:
            return
        episode.counts = False
        self.score.returns.append(episode.own)
        self.score.lengths.append(episode.length)
        self.score.cut += cut
        if episode.group:
            self.shared_by_agent.append(episode.shared)
            # Only the last member to leave has seen all that the group earned.
            if cut or all(mate.group != episode.group for mate in self.open.values()):
                self.score.group_returns.append(episode.shared)
        if self.finished and not self.score.group_returns:  # a group that is always refilled has no last member
            self.score.group_returns = self.shared_by_agent


def play(
    env: Env,
    policies: Mapping[str, Policy],
    episodes: int,
    *,
    team: int | None = None,
    others: Mapping[str, Policy] | None = None,
    step_limit: int = STEP_LIMIT,
    on_step: Callable[[Steps, Actions], None] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> dict[str, Score]:
    """Reset `env` and score `episodes` episodes of each behaviour in `policies`. It can be played again afterwards.

    With `team`, only that team is theirs. The remaining agents follow `others`, by behaviour, or else stand idle.
    `on_step` sees each Steps that `policies` answer, with the answer. `should_stop` ends play with fewer episodes.
    """
    scored = {name: _Scorer(policy, episodes, step_limit) for name, policy in policies.items()}
    unscored = {name: _Scorer(policy, 0, step_limit) for name, policy in (others or {}).items()}
    met: set[str] = set()
    env.reset()
    while not should_stop():
        if (request := env.receive(0.5)) is None:
            continue
        actions = []
        for steps in request:
            met.add(f"{steps.behavior} (team {steps.team})")
            is_scored = steps.behavior in scored and team in (None, steps.team)
            scorer = (scored if is_scored else unscored).get(steps.behavior)
            actions.append(scorer.answer(steps) if scorer else idle_actions(steps))
            if on_step and is_scored:
                on_step(steps, actions[-1])
        if all(scorer.finished for scorer in scored.values()):
            break
        for name, scorer in scored.items():
            scorer.absent_for += 1
            if scorer.absent_for > PATIENCE and not scorer.finished:
                wanted = name if team is None else f"{name} (team {team})"
                raise PacelineError(f"No agent of {wanted} is playing. The game has had: {', '.join(sorted(met))}.")
        env.send(actions)
    return {name: scorer.score for name, scorer in scored.items()}
