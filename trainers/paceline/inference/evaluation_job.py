"""One evaluation of a policy, in a game of its own."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from paceline_envs.env import Sampler
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions


class Trial(NamedTuple):
    options: EnvOptions
    behavior: str
    models: dict[str, bytes]  # for every behaviour, so that the others play too
    parameters: dict[str, Sampler]
    episodes: int
    deterministic: bool


def play_trial(trial: Trial, should_stop: Callable[[], bool] = lambda: False) -> list[float]:
    """The returns of its episodes: the group's where agents have one, else their own."""
    from paceline.inference.playback import Policy
    from paceline.inference.scoring import play

    policies = {name: Policy(model, trial.deterministic, trial.options.seed) for name, model in trial.models.items()}
    judged = {trial.behavior: policies.pop(trial.behavior)}
    with closing(open_env(trial.options)) as env:
        env.set_parameters(trial.parameters)
        score = play(env, judged, trial.episodes, others=policies, should_stop=should_stop)[trial.behavior]
    return score.group_returns if any(score.group_returns) else score.returns
