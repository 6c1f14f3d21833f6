"""Starting a run. The games start first, so that they load while torch does."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

from paceline.acceleration.cores import loading_torch
from paceline.acceleration.gpu_problems import gpu_errors_explained
from paceline.pools.pool import Pool
from paceline.pools.process import ProcessPool
from paceline.pools.ray.relay import relayed_pool
from paceline.pools.thread import ThreadPool
from paceline.run.fleet import Fleet, worker_count
from paceline.run.stopping import stop_requests
from paceline.settings import RunSettings
from paceline.storage.folder import RunFolder
from paceline.storage.start import decide_start
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions


def train(settings: RunSettings, writers: Iterable[object] = (), owns_process: bool = True) -> dict[str, Path]:
    """Train until the end or a stop, and return each behaviour's model.

    `writers` join the usual statistics writers. One with a `stopping` attribute is given the event that stops the run.
    """
    env = settings.env_settings
    repeatable = env.seed != -1 and worker_count(settings) == 1
    settings.resolve_seeds()
    if env.env_path and EnvOptions(env.env_path).is_unity and not env.ray:
        from paceline_envs.unity.launch import find_build

        find_build(env.env_path)
    folder = RunFolder(settings.checkpoint_settings)
    start = decide_start(settings, folder)
    with (
        gpu_errors_explained(settings),
        stop_requests(owns_process) as stopping,
        folder,
        open_pool(settings, stopping) as pool,
    ):
        fleet = Fleet(pool, settings, folder, repeatable)
        with loading_torch(owns_process):
            from paceline.acceleration.device import check_numpy

            check_numpy()
            from paceline.run.loop import TrainingRun

        return TrainingRun(settings, start, folder, fleet, stopping, writers).train()


@contextmanager
def open_pool(settings: RunSettings, stopping: threading.Event) -> Iterator[Pool]:
    env = settings.env_settings
    if not env.ray:
        with closing(ThreadPool() if env.in_process else ProcessPool()) as pool:
            yield pool
        return
    if env.env_path is None:
        raise PacelineError("--ray starts the games itself, so it needs --env. For games that you start, leave it out.")
    if find_spec("ray") is None:
        raise PacelineError('--ray needs Ray. Install it with: pip install "paceline[ray]"')
    if (ray := sys.modules.get("ray")) and ray.is_initialized():  # the caller's connection and runtime environment
        from paceline.pools.ray.pool import RayPool

        with closing(RayPool(None, env.timeout_wait)) as cluster:
            yield cluster
        return
    with relayed_pool(env.ray, env.env_path, env.timeout_wait, stopping) as relayed:
        yield relayed
