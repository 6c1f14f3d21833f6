"""An environment that Python code gives as a function or a class, on its way to the workers."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import cloudpickle

from paceline_envs.errors import PacelineError


def naming_factory(overrides: Mapping[str, Any] | None, env: object) -> Mapping[str, Any] | None:
    """`overrides`, with the `env_path` that is saved for `env`."""
    if env is None:
        return overrides
    overrides = dict(overrides or {})
    return overrides | {"env_settings": {**(overrides.get("env_settings") or {}), "env_path": factory_path(env)}}


def factory_path(env: object) -> str:
    """What `--env` would take. Commands can open it if it can be imported."""
    if isinstance(env, str | PathLike):
        return str(env)
    if not callable(env):
        raise PacelineError(
            f"`env` is a {type(env).__name__}. Each worker makes its own environment, so give a function or a class "
            "that does, as in env=lambda: gymnasium.make('CartPole-v1')."
        )
    name = getattr(env, "__qualname__", f"<{type(env).__name__}>")  # a partial has none
    return f"python:{getattr(env, '__module__', type(env).__module__)}:{name}"


def pickled_factory(env: object) -> bytes | None:
    """With its code, if it is a lambda or was defined in the user's script."""
    if not callable(env):
        return None
    try:
        return bytes(cloudpickle.dumps(env))
    except Exception as error:
        raise PacelineError(
            f"`env` uses something that cannot be sent to a worker's process: {error}. Create that inside it."
        ) from error
