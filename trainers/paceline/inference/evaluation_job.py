"""One evaluation of a policy, in a game of its own."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from paceline_envs.env import Sampler
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions


class EvaluationJob(NamedTuple):
    options: EnvOptions
    behavior: str
    models: dict[str, bytes]  # for every behaviour, so that the others play too
    parameters: dict[str, Sampler]
    episodes: int
    deterministic: bool


def run_evaluation(job: EvaluationJob, should_stop: Callable[[], bool] = lambda: False) -> list[float]:
    """The returns of its episodes: the group's where agents have one, else their own."""
    from paceline.inference.playback import Policy
    from paceline.inference.scoring import play

    policies = {name: Policy(model, job.deterministic, job.options.seed) for name, model in job.models.items()}
    judged = {job.behavior: policies.pop(job.behavior)}
    with closing(open_env(job.options)) as env:
        env.set_parameters(job.parameters)
        score = play(env, judged, job.episodes, others=policies, should_stop=should_stop)[job.behavior]
    return score.group_returns if any(score.group_returns) else score.returns
