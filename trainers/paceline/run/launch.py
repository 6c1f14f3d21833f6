"""Starting a run. The games start first, so that they load while torch does."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from paceline.rollout.pool import Pool, ProcessPool, ThreadPool
from paceline.run.fleet import Fleet, worker_count
from paceline.run.folder import RunFolder
from paceline.run.stopping import stop_requests
from paceline.settings import RunSettings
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

        find_build(env.env_path)  # before --force has deleted anything
    init_paths = [behavior.init_path for behavior in settings.behaviors.values() if behavior.init_path]
    with (
        stop_requests(owns_process) as stopping,
        closing(open_pool(settings)) as pool,
        RunFolder(settings.checkpoint_settings, init_paths) as folder,
    ):
        fleet = Fleet(pool, settings, folder.logs, repeatable)
        from paceline.run.loop import Run

        return Run(settings, folder, fleet, stopping, writers).train()


def open_pool(settings: RunSettings) -> Pool:
    return ThreadPool() if settings.env_settings.in_process else ProcessPool()
