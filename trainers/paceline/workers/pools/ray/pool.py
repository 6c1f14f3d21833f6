"""Workers on a Ray cluster. Ray places them, carries their messages and notices dead machines."""

import logging
import math
import os
import pickle
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import ray
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from paceline import __version__
from paceline.inference.evaluation_job import EvaluationJob, EvaluationResult
from paceline.workers.messages import (
    LogLine,
    PolicyAssignment,
    PublishedPolicy,
    WorkerCommand,
    WorkerExit,
    WorkerLost,
    WorkerSettings,
)
from paceline.workers.pools.pool import CLOSING_SECONDS, WorkerMessage
from paceline.workers.pools.ray import RAY_DIED
from paceline.workers.pools.ray.connection import WORKER_VARIABLES, within
from paceline.workers.pools.ray.host import Host
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5
GRACE_SECONDS = 6.0  # for a dismissed worker to close its game, before it is killed
HEAD_SECONDS = 20.0  # Ray ends a process that has lost the head for 60 s, and the learner must have saved by then


def _kill(host: Any) -> None:
    if host is not None and ray.is_initialized():  # once we have left, any call would start a new Ray
        with suppress(RayError):
            ray.kill(host)


class RemoteWorker:
    """The learner's end of one Host. `on_message` gets its messages in order, and last any WorkerExit."""

    def __init__(
        self, pool: "RayPool", job: WorkerSettings | EvaluationJob, on_message: Callable[[Any], None], **placement: Any
    ) -> None:
        self.pool = pool
        self.job = job
        self.on_message = on_message
        self.outbox: queue.SimpleQueue[WorkerCommand | None] = queue.SimpleQueue()
        self.dismissed = False
        self.asked = time.monotonic()
        self.deadline = math.inf
        self.machine: str | None = None  # until Ray has found it a core
        self.thread = threading.Thread(target=self._run, args=[placement], daemon=True)
        self.thread.start()

    def dismiss(self) -> None:
        self.dismissed = True
        self.deadline = time.monotonic() + GRACE_SECONDS
        self.outbox.put(None)

    def _run(self, placement: dict[str, Any]) -> None:
        host = None
        error = None
        try:
            host = self.pool.hosts.options(max_concurrency=2, **placement).remote()
            error = self._listen(host) if self._begin(host) else None
        except Exception as failure:
            error = self._explain(failure)
        self.outbox.put(None)
        _kill(host)
        if error is not None and not self.dismissed:
            if isinstance(error, PacelineError) and self.machine:
                error.args = (f"On {self.machine}: {error}",)
            self.on_message(WorkerExit(error))

    def _begin(self, host: Any) -> bool:
        introduction = host.introduce.remote()
        while not ray.wait([introduction], timeout=POLL_SECONDS)[0]:
            if self.dismissed:
                return False
        version, self.machine, node = ray.get(introduction)
        if version != __version__:
            raise PacelineError(f"Paceline is {version} there and {__version__} here. Install one version everywhere.")
        ray.get(host.begin.remote(self.job, self.pool.shipped))
        self.pool.welcome(node, str(self.machine))
        threading.Thread(target=self._speak, args=[host], daemon=True).start()
        return True

    def _listen(self, host: Any) -> PacelineError | str | None:
        error = None
        while time.monotonic() < self.deadline:
            messages, log = pickle.loads(ray.get(host.take.remote()))
            if log and self.job.options.log_file:
                with suppress(OSError), open(self.job.options.log_file, "ab") as file:
                    file.write(log)
            for message in messages:
                if message is None:
                    return error
                if isinstance(message, LogLine):
                    logger.log(message.level, "%s", message.text)
                elif isinstance(message, WorkerExit):
                    error = message.error
                else:
                    self.on_message(message)
        return None

    def _speak(self, host: Any) -> None:
        try:
            while self._deliver(host):
                pass
        except RayError:
            _kill(host)  # it would wait for the lost command for ever; the listening thread reports the end

    def _deliver(self, host: Any) -> bool:
        command = self.outbox.get()
        stored = {}
        assignments = {}
        for team, (policy, recorded) in command.assignments.items() if command else ():
            stored[policy.version] = self.pool.store(policy)
            assignments[team] = PolicyAssignment(replace(policy, model=b""), recorded)
        ray.get(host.deliver.remote(command and replace(command, assignments=assignments), stored))
        return command is not None

    @staticmethod
    def _explain(failure: Exception) -> PacelineError | str:
        cause = failure.cause if isinstance(failure, RayTaskError) else failure
        if isinstance(cause, PacelineError):
            return cause
        if isinstance(failure, RuntimeEnvSetupError) or getattr(failure, "actor_init_failed", False):
            return PacelineError(
                f"A machine of the cluster cannot start a worker. Install Paceline {__version__} in the Python that "
                f"runs `ray start` there. Ray says:\n{failure}"
            )
        # In older Ray, a worker whose node has died lives long enough to report the broken pipe to it.
        if (isinstance(failure, RayError) and cause is failure) or (
            isinstance(cause, OSError) and "pipe" in str(cause)
        ):
            logger.debug("%s", failure)
            return WorkerLost("Its worker was lost, as when the machine stops or runs out of memory.")
        return repr(failure)


class RayPool:
    """Each worker takes one of Ray's CPUs. One that finds none waits in Ray's queue, for a machine to join."""

    def __init__(self, shipped: str | None, timeout: float) -> None:
        self.shipped = shipped
        self.timeout = timeout
        self.inbox: queue.SimpleQueue[WorkerMessage] = queue.SimpleQueue()
        self.hosts: Any = ray.remote(runtime_env={"env_vars": WORKER_VARIABLES})(Host)
        self.workers: dict[int, RemoteWorker] = {}
        self.machines: set[str] = set()  # the nodes that have had a worker, and so have the game
        # A model leaves the object store when the learner lets go of its policy, so self-play's snapshots stay.
        self.stored: WeakKeyDictionary[PublishedPolicy, ray.ObjectRef[Any]] = WeakKeyDictionary()
        self.lock = threading.Lock()
        self.closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def start(self, index: int, worker_settings: WorkerSettings) -> None:
        if index not in self.workers and worker_settings.options.log_file:  # a restarted player adds to its log
            with suppress(OSError):
                os.remove(worker_settings.options.log_file)
        self.workers[index] = RemoteWorker(
            self,
            worker_settings,
            lambda message: self.inbox.put((index, message)),
            num_cpus=1,
            scheduling_strategy="SPREAD",
        )

    def send(self, index: int, command: WorkerCommand) -> None:
        self.workers[index].outbox.put(command)

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        for worker in self.workers.values():
            worker.dismiss()
        deadline = time.monotonic() + CLOSING_SECONDS
        for worker in self.workers.values():
            worker.thread.join(max(0.0, deadline - time.monotonic()))

    def run_evaluation(self, job: EvaluationJob, should_stop: Callable[[], bool]) -> EvaluationResult | None:
        """On a machine that has the game. It takes no core, since the workers may hold them all."""
        try:
            alive = {node["NodeID"] for node in within(HEAD_SECONDS, ray.nodes, should_stop) if node["Alive"]}
        except TimeoutError:
            alive = set()
        if not (usable := alive & self.machines):
            raise PacelineError("No machine that has the game is left.")
        results: list[EvaluationResult | WorkerExit] = []
        placement = NodeAffinitySchedulingStrategy(min(usable), soft=False)
        remote = RemoteWorker(self, job, results.append, num_cpus=0, scheduling_strategy=placement)
        while remote.thread.is_alive() and not should_stop():
            remote.thread.join(POLL_SECONDS)
        remote.dismiss()
        remote.thread.join(CLOSING_SECONDS)
        result = results[0] if results else None
        if isinstance(result, WorkerExit):
            raise result.error if isinstance(result.error, PacelineError) else RuntimeError(result.error)
        return result

    def store(self, policy: PublishedPolicy) -> "ray.ObjectRef[Any]":
        with self.lock:
            if policy not in self.stored:
                self.stored[policy] = ray.put(policy.model)
            return self.stored[policy]

    def welcome(self, node: str, name: str) -> None:
        with self.lock:
            if node not in self.machines:
                self.machines = self.machines | {node}
                logger.info("Playing on %s.", name)

    def _watch(self) -> None:
        """Say when cores are short, and end the run when nothing can play or the head is gone."""
        last_playing = time.monotonic()
        reported = 0
        here = ray.get_runtime_context().get_node_id()
        while not self.closed.wait(POLL_SECONDS):
            try:
                cores = int(within(HEAD_SECONDS, ray.cluster_resources).get("CPU", 0))
                nodes = within(HEAD_SECONDS, ray.nodes)
            except (TimeoutError, RayError):
                problem = "The Ray cluster's head has stopped answering. Start it again, then use --resume."
                break
            # Ray usually ends this process when its own node dies, but not always.
            if any(node["NodeID"] == here and not node["Alive"] for node in nodes):
                problem = RAY_DIED
                break
            workers = list(self.workers.values())
            now = time.monotonic()
            waits = [now - worker.asked for worker in workers if worker.machine is None]
            if len(waits) < len(workers) or not workers:
                last_playing = now
            elif now - last_playing > self.timeout:
                problem = (
                    f"No worker found a free core in {self.timeout:g} seconds. The Ray cluster has {cores} in all. "
                    "Add a machine with `ray start --address`, stop other jobs, or raise --timeout-wait."
                )
                break
            short = max(len(workers) - cores, sum(wait > self.timeout for wait in waits))
            if short > reported:
                logger.warning(
                    "Too few cores: %d of %d environments wait for one, and the Ray cluster has %d in all. "
                    "They start when a machine joins.", short, len(workers), cores,
                )  # fmt: skip
            reported = short
        else:
            return
        self.inbox.put((0, WorkerExit(PacelineError(problem))))
