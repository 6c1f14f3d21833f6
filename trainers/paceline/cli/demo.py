"""Summarise a demonstration, or record one from a trained model."""

import argparse
from pathlib import Path

from paceline.cli.env_flags import add_env_arguments, at_least
from paceline.cli.eval import parameter, playing
from paceline.cli.run_flags import RUN_HELP, add_run_argument
from paceline.inference.scoring import STEP_LIMIT
from paceline.studies.demonstrations import describe, record
from paceline_envs.unity.demos import load_demonstrations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a .demo file or a folder of them; with --record, the file to write")
    add_run_argument(parser, "--record", help=f"record this as it plays: {RUN_HELP}")
    add = parser.add_argument_group("recording").add_argument
    add("--episodes", type=at_least(1), default=20, help="how many to record (default: 20)")
    add("--deterministic", action="store_true", help="take the likeliest action instead of sampling")
    add("--best", action="store_true", help="play a run's best models instead of its latest")
    add("--behavior", help="the behaviour to record, when there are several")
    add("--parameter", type=parameter, action="append", default=[], metavar="NAME=VALUE", help="sent to the game")
    add("--step-limit", type=at_least(1), default=STEP_LIMIT, help="cut longer episodes here (default: %(default)s)")
    add("--force", action="store_true", help="replace the file if it exists")
    add_env_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.record:
        record(arguments.record, playing(arguments), arguments.path, arguments.force)
    print(describe(load_demonstrations(arguments.path, arguments.float_image_order)))
