"""Write one HTML page that plots and compares runs."""

import argparse
import logging
from pathlib import Path

from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run id, a run's folder, or a folder of runs")
    parser.add_argument("--results-dir", type=Path, default=Path("results"), help="where run ids are looked up")
    parser.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="default: report.html")


def run(arguments: argparse.Namespace) -> None:
    from paceline.monitoring.signs import warning_signs
    from paceline.report.page import render_page
    from paceline.report.runs import read_runs
    from paceline.storage.files import write_output

    try:
        runs = read_runs(arguments.runs, arguments.results_dir)
    except OSError as error:
        raise PacelineError(f"Cannot make the report: {error}. Check that path.") from None
    write_output(arguments.output, render_page(runs).encode("utf-8", "replace"))
    for one in runs:
        for behavior, curves in one.behaviors.items():
            for sign in warning_signs(curves, one.behavior_settings(behavior)):
                logger.warning("%s, %s: %s. %s", one.name, behavior, sign.title, sign.advice)
    logger.info("Wrote %s", arguments.output.resolve())
