"""Make a Unity model from a checkpoint."""

import argparse
from pathlib import Path

import paceline
from paceline.cli.run_flags import add_run_argument
from paceline.settings.names import package_fault


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser, "source")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(),
        help="an .onnx file, or a folder for <behavior>-<step>.onnx; default: the current folder",
    )
    parser.add_argument(
        "--unity-package",
        type=package_version,
        metavar="VERSION",
        help="export for this version of Unity's ML-Agents package, such as 2.0.1; default: the one it trained with",
    )
    parser.add_argument(
        "--snapshot",
        type=snapshot_number,
        metavar="N",
        help="one of self-play's snapshots, from 1 (the oldest), or all",
    )
    parser.add_argument("--value", action="store_true", help="add the output value_estimate")
    parser.add_argument(
        "--probabilities", action="store_true", help="add the outputs choice_probabilities and continuous_spread"
    )
    parser.add_argument("--force", action="store_true", help="replace a different model of the same name")


def package_version(text: str) -> str:
    if fault := package_fault(text):
        raise argparse.ArgumentTypeError(fault)
    return text


def snapshot_number(text: str) -> int | str:
    return "all" if text.lower() == "all" else int(text)


def run(arguments: argparse.Namespace) -> None:
    keys = "results_dir", "unity_package", "snapshot", "value", "probabilities", "force"
    paceline.export_models(arguments.source, arguments.output, **{key: getattr(arguments, key) for key in keys})
