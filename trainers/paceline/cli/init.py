"""`paceline init`: watch a game, and write a config that fits it."""

import argparse
import logging
from contextlib import closing
from pathlib import Path

from paceline.cli.env_flags import add_env_arguments, at_least, env_options
from paceline.settings.problems import shorten
from paceline.storage.files import write_output
from paceline.studies.starting_config import starting_config
from paceline.studies.survey import survey
from paceline.workers.pools.game_process import open_game
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", type=Path, default=Path("config.yaml"), help="Default: config.yaml.")
    parser.add_argument("--force", action="store_true", help="Replace the file if it exists.")
    parser.add_argument(
        "--steps", type=at_least(1), default=1000, help="Game steps to watch after each new behaviour. Default: 1000."
    )
    parser.add_argument("--seconds", type=at_least(1), default=60, help="Or this many seconds. Default: 60.")
    add_env_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    path = arguments.config
    options = env_options(arguments)
    _spare(path, arguments.force)
    with closing(open_game(options)) as env:
        surveys = survey(env, arguments.steps, arguments.seconds, options.seed)
    _spare(path, arguments.force)  # it may have been made while the game played
    write_output(path, starting_config(surveys, options).encode("utf-8"))
    if names := sorted({name for seen in surveys.values() for name in seen.statistics}):
        logger.info(f"The game reported: {shorten(', '.join(names), 400)}. Check `objective` in the config.")
    logger.info(f'Wrote {path}. Train with: mlagents-learn "{path}" --run-id first')


def _spare(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise PacelineError(f"{path} exists. Name another file, or add --force to replace it.")
