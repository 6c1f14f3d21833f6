"""Scoring policies in an environment of their own while training goes on, and keeping the best."""

import dataclasses
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, NamedTuple

from paceline.export.models import unity_model
from paceline.run import tags
from paceline.run.archive import UnreadableCheckpoint, read_checkpoint, snapshot
from paceline.run.checkpoints import Checkpoints
from paceline.run.folder import BEST, RunFolder
from paceline.run.learner import Learner
from paceline.run.statistics import Statistics
from paceline_envs.env import Sampler
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions, open_env

logger = logging.getLogger(__name__)


class Trial(NamedTuple):
    options: EnvOptions
    behavior: str
    models: dict[str, bytes]  # for every behaviour, so that the others play too
    parameters: dict[str, Sampler]
    episodes: int
    deterministic: bool


def play_trial(trial: Trial, should_stop: Callable[[], bool] = lambda: False) -> list[float]:
    """The returns of its episodes: the group's where agents have one, else their own."""
    from paceline.rollout.playback import Policy, play

    policies = {name: Policy(model, trial.deterministic, trial.options.seed) for name, model in trial.models.items()}
    judged = {trial.behavior: policies.pop(trial.behavior)}
    with closing(open_env(trial.options)) as env:
        env.set_parameters(trial.parameters)
        score = play(env, judged, trial.episodes, others=policies, should_stop=should_stop)[trial.behavior]
    return score.group_returns if any(score.group_returns) else score.returns


class Evaluator:
    def __init__(
        self,
        options: EnvOptions,
        folder: RunFolder,
        checkpoints: Checkpoints,
        statistics: Statistics,
        stopping: threading.Event,
    ) -> None:
        self.options = dataclasses.replace(options, port=0)
        self.folder, self.checkpoints, self.statistics, self.stopping = folder, checkpoints, statistics, stopping
        self.executor = ThreadPoolExecutor(1, thread_name_prefix="evaluation")
        self.running: dict[str, tuple[Future[list[float]], dict[str, Any], bytes]] = {}
        self.best: dict[str, float] = {}

    def begin(
        self, name: str, learners: Mapping[str, Learner], parameters: dict[str, Sampler], state: dict[str, Any]
    ) -> None:
        """Start scoring the policy in `state`, unless this behaviour's last evaluation is still going."""
        settings = learners[name].settings.evaluation
        if settings is None or name in self.running:
            return
        models = {each.name: unity_model(each.algorithm.actor) for each in learners.values()}
        parameters = parameters | {key: value.to_sampler() for key, value in settings.environment_parameters.items()}
        trial = Trial(self.options, name, models, parameters, settings.episodes, settings.deterministic)
        with suppress(FloatingPointError):  # saving reports it
            kept = snapshot(state)
            self.running[name] = self.executor.submit(play_trial, trial, self.stopping.is_set), kept, models[name]

    def collect(self, wait: bool = False) -> None:
        for name, (future, state, model) in list(self.running.items()):
            if wait or future.done():
                del self.running[name]
                try:
                    returns = future.result()
                except PacelineError as error:
                    logger.warning("The evaluation of %s at step %d failed: %s", name, state["step"], error)
                    continue
                if not self.stopping.is_set():
                    self._judge(name, returns, state, model)

    def _judge(self, name: str, returns: list[float], state: dict[str, Any], model: bytes) -> None:
        mean, step = sum(returns) / len(returns), state["step"]
        self.statistics.add(name, tags.EVALUATION_REWARD, returns)
        if name not in self.best:
            self.best[name] = self._stored_best(name)
        is_best = mean >= self.best[name]
        note = " The best so far." * is_best
        logger.info(
            "%s. Evaluation at step %d: mean reward %.3f over %d episodes.%s", name, step, mean, len(returns), note
        )
        if is_best:
            self.best[name] = mean
            self.checkpoints.save_best(name, step, state | {"score": mean}, model)

    def _stored_best(self, name: str) -> float:
        path = self.folder.behavior_folder(name) / BEST
        with suppress(UnreadableCheckpoint):
            if path.exists():
                return float(read_checkpoint(path)["score"])
        return float("-inf")

    def close(self) -> None:
        self.stopping.set()
        self.executor.shutdown(cancel_futures=True)
