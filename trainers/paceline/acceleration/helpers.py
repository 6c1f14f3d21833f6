"""Threads that take independent tasks off the learner, whenever a core has no game to run."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

MOST_HELPERS = 3

Result = TypeVar("Result")

# Tasks run with denormal numbers flushed, as they do on the learner's own thread.
_pool = ThreadPoolExecutor(MOST_HELPERS, "learner-helper", torch.set_flush_denormal, (True,))


class Helpers:
    """A task gives the same bits on any thread, so timing changes a run's speed and never its result."""

    def __init__(self, cores: int = 1, playing: Callable[[], int] = lambda: 0) -> None:
        """`playing` tells how many of the `cores` are running a game just now."""
        self.cores, self.playing = cores, playing

    def run(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        count = min(len(tasks) - 1, self.cores - 1, MOST_HELPERS)
        if count < 1 or (count := min(count, self.cores - 1 - self.playing())) < 1:
            return [task() for task in tasks]
        results: list[Any] = [None] * len(tasks)
        left = deque(enumerate(tasks))

        def work() -> None:
            while True:
                try:
                    index, task = left.popleft()
                except IndexError:
                    return
                results[index] = task()

        helping = [_pool.submit(work) for _ in range(count)]
        try:
            work()
        finally:
            left.clear()
            errors = [future.exception() for future in helping if not future.cancel()]  # waits for those that began
        for error in filter(None, errors):
            raise error
        return results
