"""Play a run or a model for some episodes, print its scores, and check what is required of them."""

import argparse
import contextlib
import json
import math
import sys
from pathlib import Path

from paceline.cli.env_flags import add_env_arguments, at_least, env_options
from paceline.cli.progress import progress_bar
from paceline.cli.run_flags import add_run_argument
from paceline.inference.scoring import STEP_LIMIT
from paceline.monitoring.logs import said_once
from paceline.report.evaluation import evaluation_page, evaluation_text, junit_xml
from paceline.storage.files import write_output
from paceline.studies.scoring.evaluation import evaluate
from paceline.studies.scoring.playing import PlaySettings
from paceline.studies.scoring.requirements import RequiredScore
from paceline_envs.env import Sampler
from paceline_envs.errors import PacelineError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_run_argument(parser, "model")
    add(
        "--require",
        action="append",
        default=[],
        metavar='"NAME>=VALUE"',
        help="or <=, for a game statistic, `return` or `length`; exit with 1 if it is shown to be missed",
    )
    add("--junit", type=Path, metavar="FILE", help="write the requirements' results as JUnit XML")
    add_sweep_arguments(parser)
    add_play_arguments(parser)


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--parameter",
        dest="grid",
        type=parameter_values,
        action="append",
        default=[],
        metavar="NAME=VALUE[,VALUE...]",
        help="sent to the game; every combination is played",
    )
    add("-o", "--output", "--html", type=Path, metavar="FILE", help="also write an HTML page")


def add_play_arguments(parser: argparse.ArgumentParser, several_builds: bool = False) -> None:
    add = parser.add_argument
    add("--episodes", type=at_least(1), default=100, help="per behaviour; a group's counts once (default: 100)")
    add("--deterministic", action="store_true", help="take the likeliest action instead of sampling")
    add("--best", action="store_true", help="play a run's best models instead of its latest")
    add("--behavior", help="the behaviour that a file plays, or the only one of a run to score")
    add("--team", type=int, help="play and score this team only")
    add("--opponent", type=Path, metavar="RUN", help="a run, a file or `random`, for the other agents")
    add("--step-limit", type=at_least(1), default=STEP_LIMIT, help="score longer episodes here (default: %(default)s)")
    add("--json", action="store_true", help="print JSON")
    add_env_arguments(parser, several_builds)


def parameter(text: str) -> tuple[str, Sampler]:
    name, _, value = text.rpartition("=")
    if not name or not math.isfinite(float(value)):
        raise argparse.ArgumentTypeError("write NAME=VALUE, such as gravity=9.8")
    return name, Sampler("constant", (float(value),))


def parameter_values(text: str) -> tuple[str, list[float]]:
    name, _, listed = text.rpartition("=")
    try:
        return name, [parameter(f"{name}={each}")[1].values[0] for each in listed.split(",")]
    except ValueError as error:
        raise argparse.ArgumentTypeError("write NAME=NUMBER, or several, such as gravity=5,9.8") from error


def grid_of(arguments: argparse.Namespace) -> dict[str, list[float]]:
    grid: dict[str, list[float]] = {}
    for name, listed in arguments.grid:
        grid[name] = list(dict.fromkeys([*grid.get(name, []), *listed]))
    return grid


def playing(arguments: argparse.Namespace) -> PlaySettings:
    keys = "results_dir", "episodes", "step_limit", "deterministic", "best", "behavior", "team", "opponent"
    given = {key: getattr(arguments, key) for key in keys if key in arguments}
    given["args_typed"] = arguments.env_args is not None
    return PlaySettings(env_options(arguments), parameters=dict(getattr(arguments, "parameter", ())), **given)


def run(arguments: argparse.Namespace) -> int:
    requirements = [RequiredScore.parse(text) for text in arguments.require]
    if arguments.junit and not requirements:
        raise PacelineError('--junit has nothing to report. Add a requirement, such as --require "Finished>=0.95".')
    said_once()
    # What a Python environment prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr), progress_bar("Playing") as advance:
        results = evaluate(arguments.model, playing(arguments), advance, grid_of(arguments), requirements)
    print(json.dumps(results, indent=2) if arguments.json else evaluation_text(results))
    if arguments.junit:
        write_output(arguments.junit, junit_xml(results))
    if arguments.output:
        write_output(arguments.output, evaluation_page(str(arguments.model), results).encode("utf-8", "replace"))
    return 1 if any(result["missed"] for result in results.values()) else 0
