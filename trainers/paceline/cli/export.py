"""Make a Unity model from a checkpoint."""

import argparse
import logging
from pathlib import Path

from paceline.cli.run_flags import add_run_argument
from paceline.settings.names import package_fault
from paceline.storage.files import write_output
from paceline.storage.folder import file_name
from paceline.storage.naming import find_run
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)

UNKNOWN_PACKAGE = (
    "%s has a Buffer Sensor, and its checkpoint does not say which ML-Agents package the game has. This model is for "
    "3.0 and later, and would play wrongly in 2.x. Look in Unity's Package Manager, and add --unity-package VERSION."
)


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
    parser.add_argument("--force", action="store_true", help="replace a different model of the same name")


def package_version(text: str) -> str:
    if fault := package_fault(text):
        raise argparse.ArgumentTypeError(fault)
    return text


def run(arguments: argparse.Namespace) -> None:
    named, output = find_run(arguments.source, arguments.results_dir), arguments.output
    source = named.checkpoint() or named.behavior_folder or named.path

    from paceline.export.models import unity_model
    from paceline.storage.actors import saved_actors

    one_file = output.suffix.lower() == ".onnx"
    try:
        problems: list[str] = []
        saved = saved_actors(source, problems)
        if one_file and len(saved) + len(problems) > 1:
            raise PacelineError(
                f"{source} has {len(saved) + len(problems)} behaviors. Give one's folder, or a folder as --output."
            )
        for behavior, step, actor in saved:
            package = arguments.unity_package or actor.spec.package
            if not package and any(sensor.kind == "entities" for sensor in actor.spec.sensors):
                logger.warning(UNKNOWN_PACKAGE, behavior)
            path = output if one_file else output / f"{file_name(behavior)}-{step}.onnx"
            model = unity_model(actor, package)
            if path.exists() and not arguments.force and path.read_bytes() != model:
                raise PacelineError(f"{path} exists. Add --force to replace it, or choose another --output.")
            write_output(path, model)
            logger.info("Exported %s", path)
        if problems:
            raise PacelineError("\n".join(problems))
    except OSError as error:
        raise PacelineError(f"Cannot export: {error}. Check that path, or choose another --output.") from None
