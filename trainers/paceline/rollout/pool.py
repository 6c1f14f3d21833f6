"""Where workers run. The learner sees every kind of pool through one interface."""

import json
import logging
import os
import queue
import subprocess
import sys
import threading
import time
from typing import Any, Protocol

from paceline.rollout.link import Link
from paceline.rollout.messages import Ended, Note, Orders, Plan, Report
from paceline_envs.errors import EnvStopped

logger = logging.getLogger(__name__)

CLOSING_SECONDS = 8.0
# Not multiprocessing: that would import the user's main module again in each worker, and torch with it.
BOOTSTRAP = "import sys, json; sys.path[:] = json.loads(sys.argv[1]); from paceline.rollout.process import main; main()"

Mail = tuple[int, Report | Ended]


class WorkerLost(EnvStopped):
    """A worker ended without a last word."""


class Pool(Protocol):
    """Workers by index. `mail` gets each one's reports in order, then exactly one Ended unless it was dismissed."""

    mail: queue.SimpleQueue[Mail]

    def start(self, index: int, plan: Plan) -> None:
        """Start a worker, or replace one that has ended. Does not wait."""

    def send(self, index: int, orders: Orders) -> None:
        """Does not wait, and does nothing if the worker has ended."""

    def close(self) -> None:
        """Dismiss every worker, and wait until they and their games are gone."""


class ProcessPool:
    def __init__(self) -> None:
        self.mail: queue.SimpleQueue[Mail] = queue.SimpleQueue()
        self.workers: dict[int, tuple[subprocess.Popen[bytes], Link]] = {}

    def start(self, index: int, plan: Plan) -> None:
        if index in self.workers:
            self.workers[index][1].close()
        # Its own group keeps Ctrl-C away from a worker that is still starting.
        apart: dict[str, Any]
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        else:
            apart = {"start_new_session": True}
        process = subprocess.Popen(
            [sys.executable, "-c", BOOTSTRAP, json.dumps([os.fspath(entry) for entry in sys.path])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
            **apart,
        )
        last_word: list[Ended] = []

        def hear(message: Report | Note | Ended | None) -> None:
            if isinstance(message, Note):
                logger.log(message.level, "%s", message.text)
            elif isinstance(message, Ended):
                last_word.append(message)
            elif message is not None:
                self.mail.put((index, message))
            else:
                frozen = process.wait() == 1 and not plan.options.is_unity
                cause = ", as when the environment crashes, or hangs for longer than --timeout-wait" * frozen
                killed = WorkerLost(f"Its worker process ended with status {process.returncode}{cause}.")
                self.mail.put((index, last_word[0] if last_word else Ended(killed)))

        assert process.stdin and process.stdout
        link = Link(process.stdout, process.stdin, hear)
        link.send(plan)
        self.workers[index] = process, link

    def send(self, index: int, orders: Orders) -> None:
        self.workers[index][1].send(orders)

    def close(self) -> None:
        for _, link in self.workers.values():
            link.close()
        deadline = time.monotonic() + CLOSING_SECONDS
        for process, _ in self.workers.values():
            try:
                process.wait(max(0.0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


class ThreadPool:
    """Workers inside the learner's process, where a debugger can see them."""

    def __init__(self) -> None:
        self.mail: queue.SimpleQueue[Mail] = queue.SimpleQueue()
        self.workers: dict[int, tuple[threading.Thread, Any]] = {}

    def start(self, index: int, plan: Plan) -> None:
        from paceline.rollout.worker import Worker

        worker = Worker(plan, lambda message: self.mail.put((index, message)))
        thread = threading.Thread(target=worker.run, name=f"worker {index}", daemon=True)
        thread.start()
        self.workers[index] = thread, worker

    def send(self, index: int, orders: Orders) -> None:
        self.workers[index][1].deliver(orders)

    def close(self) -> None:
        for _, worker in self.workers.values():
            worker.deliver(None)
        for thread, _ in self.workers.values():
            thread.join(CLOSING_SECONDS)
