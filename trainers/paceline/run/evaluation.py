"""Scoring policies in an environment of their own while training goes on, and keeping the best."""

import dataclasses
import logging
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from paceline.export.models import unity_model
from paceline.inference.evaluation_job import EvaluationJob, run_evaluation
from paceline.monitoring.statistics import Statistics
from paceline.pools.pool import Pool
from paceline.run.learner import Learner
from paceline.storage.archive import UnreadableCheckpoint, read_checkpoint, snapshot
from paceline.storage.checkpoints import Checkpoints
from paceline.storage.folder import BEST, RunFolder
from paceline_envs.env import Sampler
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions

logger = logging.getLogger(__name__)


class PeriodicEvaluator:
    def __init__(
        self,
        options: EnvOptions,
        folder: RunFolder,
        checkpoints: Checkpoints,
        statistics: Statistics,
        stopping: threading.Event,
        pool: Pool | None = None,
    ) -> None:
        self.play = getattr(pool, "run_evaluation", run_evaluation)  # a cluster's game may exist on its machines only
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
        job = EvaluationJob(self.options, name, models, parameters, settings.episodes, settings.deterministic)
        with suppress(FloatingPointError):  # saving reports it
            kept = snapshot(state)
            self.running[name] = self.executor.submit(self.play, job, self.stopping.is_set), kept, models[name]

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
        self.statistics.evaluated(name, returns, step)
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
