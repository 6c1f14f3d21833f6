"""Upload a run to the Hugging Face Hub."""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repo-id", required=True, help="owner/name; created if it does not exist")
    parser.add_argument("--local-dir", type=Path, default=Path(), help="the run's folder; default: the current one")
    parser.add_argument("--run-id", help="uploads results/RUN_ID if --local-dir is not itself a run's folder")
    parser.add_argument("--commit-message", default="Push to Hub", help="default: %(default)s")
    parser.add_argument("--configfile-name", default="configuration.yaml", help="default: %(default)s")
    parser.add_argument("--private", action="store_true", help="make a new repository private")


def run(arguments: argparse.Namespace) -> None:
    from paceline.storage.hub import push

    folder = arguments.local_dir
    if arguments.run_id and not (folder / arguments.configfile_name).exists():
        places = (folder / arguments.run_id, folder / "results" / arguments.run_id)
        folder = next(filter(Path.is_dir, places), folder)
    address = push(folder, arguments.repo_id, arguments.commit_message, arguments.configfile_name, arguments.private)
    logger.info("Pushed %s to %s", folder, address)
