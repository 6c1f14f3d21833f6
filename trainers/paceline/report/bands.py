"""The curves of several seeds as one: their mean, and the band from the lowest to the highest."""

from collections.abc import Sequence

import numpy as np

from paceline.monitoring.curves import Curves, Point


def mean_curves(seeds: Sequence[Curves]) -> Curves:
    """At each step, of the seeds that have got that far."""
    means: Curves = {}
    for tag in dict.fromkeys(tag for curves in seeds for tag in curves):
        curves = [each[tag] for each in seeds if tag in each]
        steps = sorted({point.step for points in curves for point in points})
        seconds, values = (_at_steps(steps, curves, column).mean(0).tolist() for column in ("seconds", "value"))
        means[tag] = list(map(Point, steps, seconds, values))
    return means


def band(steps: Sequence[int], curves: Sequence[Sequence[Point]]) -> tuple[Sequence[float], ...]:
    """Empty with fewer than two curves."""
    if len(curves) < 2:
        return ()
    values = _at_steps(steps, curves, "value")
    return values.min(0).tolist(), values.max(0).tolist()


def _at_steps(steps: Sequence[int], curves: Sequence[Sequence[Point]], column: str) -> np.ma.MaskedArray:
    """[curves, steps], masked before a curve begins and after it ends."""
    known = [([point.step for point in points], [getattr(point, column) for point in points]) for points in curves]
    outside = [[not own[0] <= step <= own[-1] for step in steps] for own, _ in known]
    return np.ma.MaskedArray([np.interp(steps, *each) for each in known], outside)
