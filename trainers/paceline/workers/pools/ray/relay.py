"""The learner's Ray connection, in a process of its own.

When Ray dies on a machine, its native code ends every process there that is connected to it, with no exception to
catch. So a relay process holds the connection, and the learner outlives it to save.
"""

import logging
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from paceline.inference.evaluation_job import EvaluationJob, EvaluationResult
from paceline.workers.child import Child, Parent, forward_logs
from paceline.workers.messages import (
    PolicyAssignment,
    PublishedPolicy,
    WorkerCommand,
    WorkerExit,
    WorkerLost,
    WorkerSettings,
)
from paceline.workers.pools.pool import WorkerMessage
from paceline.workers.pools.ray import RAY_DIED
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
LEAVING_SECONDS = 30.0  # for the workers to close their games, and for Ray to disconnect
DYING_SECONDS = 3.0


class Answer(NamedTuple):
    request: str
    result: Any  # a WorkerExit if the request failed


class RelayedPool:
    """A RayPool that is in the relay. Each request is a tuple that begins with its name."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[WorkerMessage] = queue.SimpleQueue()
        self.answers: dict[str, queue.SimpleQueue[Any]] = {
            request: queue.SimpleQueue() for request in ("join", "close", "evaluate")
        }
        self.sent: weakref.WeakSet[PublishedPolicy] = weakref.WeakSet()
        self.failure: Exception | None = None  # why the relay has ended
        self.relay = Child(__name__, RAY_USAGE_STATS_ENABLED="0")
        self.relay.listen(self._on_message)

    def start(self, index: int, worker_settings: WorkerSettings) -> None:
        self.relay.send(("start", index, worker_settings))

    def send(self, index: int, command: WorkerCommand) -> None:
        """Each model crosses once, and the relay keeps it for as long as the learner does."""
        assignments = {}
        for team, (policy, recorded) in command.assignments.items():
            if policy not in self.sent:
                self.sent.add(policy)
                self.relay.send(("keep", policy))
                weakref.finalize(policy, self.relay.send, ("forget", policy.version))
            assignments[team] = PolicyAssignment(replace(policy, model=b""), recorded)
        self.relay.send(("send", index, replace(command, assignments=assignments)))

    def close(self) -> None:
        """The relay stays, for the last evaluation."""
        with suppress(PacelineError):
            self.ask("close")

    def run_evaluation(self, job: EvaluationJob, should_stop: Callable[[], bool]) -> EvaluationResult | None:
        result: EvaluationResult | None = self.ask("evaluate", job, should_stop=should_stop)
        return result

    def ask(self, request: str, *arguments: Any, should_stop: Callable[[], bool] = lambda: False) -> Any:
        """Waits for the answer, or returns None once `should_stop`."""
        self.relay.send((request, *arguments))
        while not should_stop():
            failure = self.failure
            with suppress(queue.Empty):
                result = self.answers[request].get(block=failure is None, timeout=POLL_SECONDS)
                if isinstance(result, WorkerExit):
                    raise _exception(result)
                return result
            if failure:
                raise failure
        return None

    def _on_message(self, message: Answer | WorkerMessage | WorkerExit) -> None:
        if isinstance(message, Answer):
            self.answers[message.request].put(message.result)
        elif isinstance(message, WorkerExit):
            if isinstance(message.error, WorkerLost):
                message = WorkerExit(PacelineError(RAY_DIED))
            self.failure = _exception(message)
            self.inbox.put((0, message))
        else:
            self.inbox.put(message)


def _exception(ended: WorkerExit) -> Exception:
    return ended.error if isinstance(ended.error, PacelineError) else RuntimeError(ended.error)


@contextmanager
def relayed_pool(address: str, game: str, timeout: float, stopping: threading.Event) -> Iterator[RelayedPool]:
    pool = RelayedPool()
    try:
        debug = logger.isEnabledFor(logging.DEBUG)
        if not pool.ask("join", address, game, timeout, debug, should_stop=stopping.is_set):
            raise KeyboardInterrupt
        yield pool
    finally:
        pool.relay.end(LEAVING_SECONDS)


class Relay:
    """The other end, which serves the learner's requests until it hangs up."""

    def __init__(self, parent: Parent) -> None:
        self.parent = parent
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        parent.listen(self.requests.put, LEAVING_SECONDS)

    def run(self) -> None:
        from paceline.workers.pools.ray.connection import connected
        from paceline.workers.pools.ray.pool import RayPool

        if (request := self.requests.get()) is None:
            return
        _, address, game, timeout, debug = request
        forward_logs(self.parent.send, debug)
        with (
            connected(address, game, timeout, self.parent.hung_up) as shipped,
            closing(RayPool(shipped, timeout)) as pool,
        ):
            self.parent.send(Answer("join", True))
            threading.Thread(target=self._forward, args=[pool.inbox], daemon=True).start()
            self._serve(pool)

    def _serve(self, pool: Any) -> None:
        policies: dict[int, PublishedPolicy] = {}
        job_thread = None
        while request := self.requests.get():
            match request:
                case "start", index, worker_settings:
                    pool.start(index, worker_settings)
                case "keep", policy:
                    policies[policy.version] = policy
                case "forget", version:
                    del policies[version]
                case "send", index, command:
                    for team, assignment in command.assignments.items():
                        command.assignments[team] = assignment._replace(policy=policies[assignment.policy.version])
                    pool.send(index, command)
                case "evaluate", job:
                    job_thread = threading.Thread(target=self._play, args=[pool, job], daemon=True)
                    job_thread.start()
                case ("close",):
                    pool.close()
                    self.parent.send(Answer("close", None))
        if job_thread:
            job_thread.join()

    def _play(self, pool: Any, job: EvaluationJob) -> None:
        try:
            self.parent.send(Answer("evaluate", pool.run_evaluation(job, self.parent.hung_up.is_set)))
        except Exception as error:
            self.parent.send(Answer("evaluate", WorkerExit.of(error)))

    def _forward(self, inbox: queue.SimpleQueue[WorkerMessage]) -> None:
        while True:
            index, message = inbox.get()
            if isinstance(message, WorkerExit) and isinstance(message.error, WorkerLost):
                # If Ray has died here too, it ends this process meanwhile, and the user hears the true cause.
                threading.Timer(DYING_SECONDS, self.parent.send, [(index, message)]).start()
            else:
                self.parent.send((index, message))


def main(parent: Parent) -> None:
    with suppress(KeyboardInterrupt):  # the learner hung up before Ray had answered
        Relay(parent).run()
