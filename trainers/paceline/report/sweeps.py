"""Scores at each combination of environment parameters. A cell has `parameters`, `mean` and `interval_95`."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from paceline.report.charts import Line, chart

Cells = Sequence[Mapping[str, Any]]


def point_text(parameters: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in parameters.items())


def weakest_point(name: str, cells: Cells, lower_is_better: bool = False) -> list[str]:
    """A sentence, unless all are equal."""
    sign = -1 if lower_is_better else 1
    weakest = min(cells, key=lambda cell: -math.inf if cell["mean"] is None else sign * cell["mean"])
    if all(cell["mean"] == weakest["mean"] for cell in cells):
        return []
    return [f"{name} is weakest at {point_text(weakest['parameters'])}."]


def sweep_charts(measure: str, models: Sequence[Cells]) -> str:
    """One for each parameter that varies, averaged over the others."""
    points = [cell["parameters"] for cell in models[0]]
    varied = [name for name in points[0] if len({point[name] for point in points}) > 1]
    charts = ""
    for name in varied:
        lines = [_line(run, name, cells, with_band=len(varied) == 1) for run, cells in enumerate(models)]
        charts += chart(measure, lines, name, 580, from_zero=False)
    return charts


def _line(run: int, name: str, cells: Cells, with_band: bool) -> Line:
    known = sorted((cell for cell in cells if cell["mean"] is not None), key=lambda cell: cell["parameters"][name])
    values = sorted({cell["parameters"][name] for cell in known})
    means = [fmean(cell["mean"] for cell in known if cell["parameters"][name] == value) for value in values]
    ends = [cell["interval_95"] for cell in known]
    return Line(run, values, means, tuple(zip(*ends)) if with_band and all(ends) else ())
