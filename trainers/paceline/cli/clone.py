"""Make a model from recordings alone."""

import argparse
from pathlib import Path

import paceline
from paceline.cli.env_flags import at_least
from paceline.cli.flags import add_flags, typed_flags
from paceline.cli.progress import progress_bar
from paceline.cli.shell import command
from paceline.report.cloning import cloning_text
from paceline.storage.folder import CONFIGURATION

SETTINGS = ("results_dir", "seed", "float_image_order", "unity_package", "device")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recordings", nargs="+", type=Path, metavar="RECORDINGS", help=".demo files, or folders of them")
    add("--run-id", dest="name", required=True, help="the new run")
    add("--config", help="gives the network; use the one that you will train on with")
    add("--behavior", help="the game's Behavior Name, if the recordings have another")
    add("--branches", type=at_least(1), nargs="+", metavar="SIZE", help="if the recordings do not give their sizes")
    add("--force", dest="replace", action="store_true", help="replace an earlier run with this id")
    add_flags(parser, lambda key: key in SETTINGS)


def run(arguments: argparse.Namespace) -> int:
    keywords = {key: getattr(arguments, key) for key in ("config", "behavior", "branches")}
    keywords |= {"force": arguments.replace, "overrides": typed_flags(arguments)}
    with progress_bar("Cloning") as advance:
        results = paceline.clone(arguments.recordings, arguments.name, on_progress=advance, **keywords)
    print(cloning_text(results))
    if not any(found["better_than_constant"] for found in results.values()):
        return 1
    folder = next(iter(results.values()))["model"].parent
    config = folder / CONFIGURATION if arguments.set or not arguments.config else arguments.config
    training = command("mlagents-learn", config, "--initialize-from", folder, "--run-id", f"{arguments.name}-trained")
    print(f"\nTo train on from it: {training}")
    return 0
