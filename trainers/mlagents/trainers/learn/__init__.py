"""`python -m mlagents.trainers.learn`, which is how launchers and Editor plug-ins start a training.

Python prefers this folder to ML-Agents' `learn.py` beside it, and the folders above have no `__init__.py` of ours. So
Paceline can be installed over ML-Agents, and removed again, without touching one of its files.
"""

from functools import cache
from pathlib import Path
from runpy import run_path
from typing import Any

_SHADOWED = Path(__file__).parent.with_suffix(".py")


@cache
def _names() -> dict[str, Any]:
    """A script that imports from this module gets ML-Agents' own functions, if that is installed."""
    if _SHADOWED.exists():
        return run_path(str(_SHADOWED), run_name=__name__)
    from paceline.cli.main import learn

    return {"main": learn}


def __getattr__(name: str) -> Any:
    if name.startswith("__") or name not in _names():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _names()[name]
