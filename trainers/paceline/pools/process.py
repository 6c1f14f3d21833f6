"""Workers in processes of their own."""

import json
import logging
import os
import queue
import subprocess
import sys
import time
from typing import Any

from paceline.pools.link import Link
from paceline.pools.pool import CLOSING_SECONDS, Mail, WorkerLost
from paceline.rollout.messages import Ended, Note, Orders, Plan, Report

logger = logging.getLogger(__name__)


def spawn(module: str, **variables: str) -> "subprocess.Popen[bytes]":
    """Runs a module's `main`. Not by multiprocessing: that would import the user's main module again, and torch."""
    code = f"import sys, json; sys.path[:] = json.loads(sys.argv[1]); from {module} import main; main()"
    apart: dict[str, Any]  # its own group keeps Ctrl-C away from a process that is still starting
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        apart = {"start_new_session": True}
    return subprocess.Popen(
        [sys.executable, "-c", code, json.dumps([os.fspath(entry) for entry in sys.path])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **variables},
        **apart,
    )


class ProcessPool:
    def __init__(self) -> None:
        self.mail: queue.SimpleQueue[Mail] = queue.SimpleQueue()
        self.workers: dict[int, tuple[subprocess.Popen[bytes], Link]] = {}

    def start(self, index: int, plan: Plan) -> None:
        if index in self.workers:
            self.workers[index][1].close()
        process = spawn("paceline.pools.worker_process")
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
