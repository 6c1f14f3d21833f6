"""How every command is told of a run."""

import argparse
from pathlib import Path
from typing import Any

RUN_HELP = "a run's id or folder, a .pt checkpoint, or an .onnx model"


def add_run_argument(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    parser.add_argument(name, **{"type": Path, "metavar": "RUN", "help": RUN_HELP, **options})
    parser.add_argument("--results-dir", type=Path, default=Path("results"), help="where run ids are looked up")
