"""What a run's saved config says of the game that it trained in."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from paceline.settings import EnvSettings, RunSettings
from paceline.settings.document import read_document
from paceline.settings.problems import Problems, shorten
from paceline.settings.reader import read_settings
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions

logger = logging.getLogger(__name__)

GAME_KEYS = ("env_path", "env_args", "float_image_order")


def read_saved_settings(path: Path) -> RunSettings | None:
    """A model can be played whatever lies beside it. Of a faulty config, what describes the game is still used."""
    quiet = {"force": False, "load_model": False, "train_model": False, "inference": True}
    try:
        return read_settings(path, {"checkpoint_settings": quiet}, imports=False)
    except PacelineError as error:
        fault = error
    with suppress(PacelineError):
        settings = _game_settings(path)
        logger.warning("Using only the environment and its parameters from the run's settings. %s", fault)
        return settings
    logger.warning("Leaving out the run's settings, with its environment and that one's parameters. %s", fault)
    return None


def _game_settings(path: Path) -> RunSettings:
    document = read_document(path, Problems())
    parameters = document.inner("environment_parameters")
    for name in parameters:
        lessons = parameters.inner(name).get("curriculum")
        if isinstance(lessons, list):  # the criteria of earlier lessons refer to the behaviours
            parameters[name]["curriculum"] = lessons[-1:]
    env = document.inner("env_settings").only(GAME_KEYS)
    return read_settings({"env_settings": env, "environment_parameters": parameters, "default_settings": {}})


def trained_options(options: EnvOptions, saved: EnvSettings, args_typed: bool, is_lone_file: bool) -> EnvOptions:
    """`options`, with whatever the user left open as it was in training."""
    # A run can be a stranger's, so its files never choose a program or module to run.
    if options.path is None and saved.env_path:
        if re.fullmatch(r"(builtin|gym):[^:]+", saved.env_path):
            options = replace(options, path=saved.env_path)
        elif not is_lone_file:
            raise PacelineError(f"This run trained in {saved.env_path}. Name the environment to play with --env.")
    if options.float_image_order == "auto":
        options = replace(options, float_image_order=saved.float_image_order)
    trained = tuple(saved.env_args or ())
    if not trained or options.path is None or options.args == trained:
        return options
    listed = shorten(" ".join(trained), 200)
    if options.args or args_typed:
        logger.warning("The run trained with other --env-args, which are left out: %s", listed)
    elif is_same_game(options, saved.env_path):
        logger.info("Playing with the run's own --env-args: %s", listed)
        options = replace(options, args=trained)
    else:
        logger.warning("The run trained in another environment, so its --env-args are left out: %s", listed)
    return options


def warn_of_other_arguments(options: EnvOptions, runs: Mapping[str, RunSettings | None]) -> None:
    """Runs that are compared all play one game, which some may not have trained in."""
    for label, saved in runs.items():
        if saved and options.path and (trained := tuple(saved.env_settings.env_args or ())) != options.args:
            listed = shorten(" ".join(trained), 200) or "none"
            logger.warning("%s plays with other --env-args than it trained with, which were: %s", label, listed)


def is_same_game(options: EnvOptions, trained: str | None) -> bool:
    named = str(options.path)
    if trained is None or EnvOptions(trained).is_unity != options.is_unity:
        return False
    if options.is_unity:  # a build can be named with or without its extension
        return _build(named) == _build(trained)
    if named.startswith("gym:") and trained.startswith("gym:"):  # with or without the module that registers it
        return named.rpartition(":")[2] == trained.rpartition(":")[2]
    return named == trained


def _build(path: str) -> Path:
    return Path(os.path.abspath(re.sub(r"\.(exe|app|x86_64|x86)$", "", path, flags=re.IGNORECASE)))
