"""Where workers run. The learner sees every kind of pool through one interface."""

import queue
from typing import Protocol

from paceline.rollout.messages import Ended, Orders, Plan, Report
from paceline_envs.errors import EnvStopped

CLOSING_SECONDS = 8.0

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
