"""Download a run from the Hugging Face Hub."""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repo-id", required=True, help="owner/name")
    parser.add_argument("--local-dir", type=Path, default=Path(), help="the run goes in LOCAL_DIR/name; default: here")


def run(arguments: argparse.Namespace) -> None:
    from paceline.storage.hub import pull

    logger.info("Downloaded %s to %s", arguments.repo_id, pull(arguments.repo_id, arguments.local_dir))
