"""Workers inside the learner's process, where a debugger can see them."""

import queue
import threading
from typing import Any

from paceline.pools.pool import CLOSING_SECONDS, Mail
from paceline.rollout.messages import Orders, Plan


class ThreadPool:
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
