"""One evaluation of a policy, in a game of its own."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from statistics import fmean
from typing import NamedTuple

from paceline_envs.env import Env, Sampler
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions


class EvaluationJob(NamedTuple):
    options: EnvOptions
    behavior: str
    models: dict[str, bytes]  # for every behaviour, so that the others play too
    parameters: dict[str, Sampler]
    episodes: int
    deterministic: bool
    teams: tuple[int, ...] = ()  # under self-play, those that the behaviour plays for, one after another
    opponents: dict[str, bytes] | None = None  # by behaviour, for the other teams


class EvaluationResult(NamedTuple):
    returns: list[float]  # own and group rewards together
    results: list[float]  # 1, 0.5 or 0
    statistics: dict[str, float]


def run_evaluation(
    job: EvaluationJob, should_stop: Callable[[], bool] = lambda: False, opener: Callable[[EnvOptions], Env] = open_env
) -> EvaluationResult:
    from paceline.inference.playback import Policy
    from paceline.inference.scoring import Entrant, play_entrants

    def entrants(models: dict[str, bytes], team: int | None, seed: int) -> list[Entrant]:
        return [Entrant(name, team, Policy(model, job.deterministic, seed), 0) for name, model in models.items()]

    returns, results, statistics, sides = [], [], defaultdict(list), job.teams or (None,)
    with closing(opener(job.options)) as env:
        env.set_parameters(job.parameters)
        for team in sides:
            own, seed = entrants(job.models, team, job.options.seed), job.options.seed + 1
            judged = next(each for each in own if each.behavior == job.behavior)
            field = [judged._replace(episodes=-(-job.episodes // len(sides))), *own]
            field += entrants(job.models | job.opponents, None, seed) if job.opponents else []
            (score, *_), sent = play_entrants(env, field, should_stop=should_stop)
            returns += score.totals
            results += score.results
            for name, estimate in sent.items():
                statistics[name].append(estimate.mean)
    return EvaluationResult(returns, results, {name: fmean(means) for name, means in statistics.items()})
