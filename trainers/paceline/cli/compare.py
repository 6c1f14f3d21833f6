"""Play several models or builds on equal terms, and say whether each is better or worse than the first."""

import argparse
import contextlib
import json
import sys
from dataclasses import replace
from pathlib import Path

from paceline.cli.eval import add_play_arguments, add_sweep_arguments, grid_of, playing
from paceline.cli.progress import progress_bar
from paceline.cli.run_flags import RUN_HELP, add_run_argument
from paceline.cli.study_flags import add_limit_arguments, limit_keywords
from paceline.monitoring.logs import said_once
from paceline.report.comparison import comparison_page, comparison_text
from paceline.storage.files import write_output
from paceline.studies.scoring.comparison import Comparison, chosen_objective
from paceline.studies.scoring.verdicts import RETURN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_run_argument(parser, "first", metavar="A", help=f"the one to beat: {RUN_HELP}")
    others = add("others", nargs="+", type=Path, default=[], metavar="B", help="those to set against it, if not builds")
    others.required = False  # with nargs="*", argparse refuses a name that follows a flag
    add("--fail-if-worse", action="store_true", help="exit with 1 if one is shown to be worse than the first")
    add("--objective", metavar="NAME", help=f"judge by this game statistic, or by `{RETURN}`; default: the runs' own")
    add("--lower-is-better", action="store_true", help="for --objective")
    add_sweep_arguments(parser)
    add_limit_arguments(parser)
    add_play_arguments(parser, several_builds=True)


def run(arguments: argparse.Namespace) -> int:
    objective = chosen_objective(arguments.objective, arguments.lower_is_better)
    names = [arguments.first, *arguments.others]
    settings = replace(playing(arguments), **limit_keywords(arguments))
    said_once()
    with contextlib.redirect_stdout(sys.stderr), progress_bar("Playing") as advance:
        found = Comparison(names, settings, grid_of(arguments), objective, advance, arguments.builds).run()
    print(json.dumps(found, indent=2) if arguments.json else comparison_text(found))
    if arguments.output:
        write_output(arguments.output, comparison_page(found).encode("utf-8", "replace"))
    return 1 if arguments.fail_if_worse and found["any_worse"] else 0
