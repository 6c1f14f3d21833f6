"""Play a model, and write a page that shows what it does."""

import argparse
import logging
from pathlib import Path

from paceline.api import EXPLORE_STEPS
from paceline.cli.env_flags import add_env_arguments, at_least
from paceline.cli.eval import parameter, playing
from paceline.cli.progress import progress_bar
from paceline.cli.run_flags import add_run_argument
from paceline.inference.scoring import STEP_LIMIT

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_run_argument(parser, "first")
    second = add("second", type=Path, metavar="[OTHER]", help="a second model, to show the difference")
    second.required = False  # with nargs="?", argparse refuses a name that follows a flag
    add("-o", "--output", type=Path, default=Path("playtest.html"), metavar="FILE", help="default: playtest.html")
    add("--map", metavar="SENSOR:X,Y", help="draw maps from these two values of a vector sensor, as in Debug:0,1")
    add("--explore", action="store_true", help="then play to find new places, and list what is outside anything normal")
    add("--explore-steps", type=at_least(1), metavar="N", help=f"explore for this long (default: {EXPLORE_STEPS})")
    add("--demos", type=Path, metavar="FOLDER", help="save each episode of the page there as a .demo")
    add("--episodes", type=at_least(1), default=100, help="per behaviour; a group's counts once (default: 100)")
    add("--deterministic", action="store_true", help="take the likeliest action instead of sampling")
    add("--best", action="store_true", help="play a run's best models instead of its latest")
    add("--behavior", help="the behaviour that a file plays, or the only one of a run to show")
    add("--team", type=int, help="play and show this team only")
    add("--opponent", type=Path, metavar="RUN", help="a run, a file or `random`, for the other agents")
    add("--parameter", type=parameter, action="append", default=[], metavar="NAME=VALUE", help="sent to the game")
    add("--step-limit", type=at_least(1), default=STEP_LIMIT, help="cut longer episodes here (default: %(default)s)")
    add_env_arguments(parser, several=True)


def run(arguments: argparse.Namespace) -> None:
    from paceline.report.playtest import full_title
    from paceline.studies.playtest.study import PlaytestSettings, playtest

    explore_steps = arguments.explore_steps or (EXPLORE_STEPS if arguments.explore else 0)
    wanted = PlaytestSettings(arguments.output, arguments.map, explore_steps, arguments.demos, arguments.builds)
    names = [arguments.first, *([arguments.second] if arguments.second else [])]
    with progress_bar("Playing") as advance:
        result = playtest(names, playing(arguments), wanted, advance)
    for finding in result["findings"]:
        level = logging.WARNING if finding["is_warning"] else logging.INFO
        logger.log(level, "%s. %s", full_title(finding, with_behavior=True), finding["text"])
    logger.info("Wrote %s", result["page"].resolve())
