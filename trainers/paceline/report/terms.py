"""How the reward's terms share it over time, where the game reports them as statistics."""

from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np

from paceline.monitoring.curves import Curves
from paceline.report.charts import BOTTOM, HEIGHT, LEFT, MOST_POINTS, RIGHT, TOP, short

WIDTH = 580
SHADES = 8  # pale ones, since the strong colours are the runs'
LABEL_HEIGHT = 16


def shares_of_terms(curves: Curves, settings: Mapping[str, Any]) -> tuple[list[int], dict[str, np.ndarray]]:
    """The steps, and each term's share at them. A penalty counts by its size, and a term that was not reported as 0."""
    listed = settings.get("reward_terms")
    names = [
        tag
        for tag in sorted(curves)
        if (tag in listed if isinstance(listed, list) else tag.lower().startswith(("reward/", "rewards/")))
    ]
    steps = sorted({point.step for name in names for point in curves[name]})
    steps = steps[:: len(steps) // MOST_POINTS + 1]
    by_step = [{point.step: point.value for point in curves[name]} for name in names]
    sizes = np.abs(np.nan_to_num([[each.get(step, 0.0) for step in steps] for each in by_step], posinf=0, neginf=0))
    return steps, dict(zip(names, sizes / np.maximum(sizes.sum(0), 1e-30)))


def term_shares(run: str, curves: Curves, settings: Mapping[str, Any]) -> str:
    """A stacked chart. Empty with fewer than two terms."""
    steps, shares = shares_of_terms(curves, settings)
    if len(shares) < 2:
        return ""
    if len(steps) == 1:
        steps = [0, *steps]
        shares = {name: share.repeat(2) for name, share in shares.items()}
    across = LEFT + (np.array(steps, np.float64) - steps[0]) / max(1, steps[-1] - steps[0]) * (WIDTH - LEFT - RIGHT)
    edges = TOP + (1 - np.cumsum([np.zeros(len(steps)), *shares.values()], 0)) * (HEIGHT - TOP - BOTTOM)
    parts = []
    labels = []
    legend = []
    for index, (name, share) in enumerate(shares.items()):
        outline = [*zip(across, edges[index]), *zip(across[::-1], edges[index + 1][::-1])]
        shade = f"shade{index % SHADES}"
        parts.append(f'<polygon class="share {shade}" points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in outline)}"/>')
        legend.append(f'<span class="term {shade}">{escape(name)} {share[-1]:.0%}</span>')
        bottom, top = edges[index : index + 2, -1]
        if bottom - top >= LABEL_HEIGHT:
            place = f'x="{WIDTH - RIGHT - 6}" y="{(bottom + top) / 2 + 4:.1f}"'
            labels.append(f'<text class="share" {place} text-anchor="end">{escape(name)}</text>')
    parts += labels
    for level in 0, 0.5, 1:
        down = TOP + (1 - level) * (HEIGHT - TOP - BOTTOM) + 4
        parts.append(f'<text x="{LEFT - 8}" y="{down}" text-anchor="end">{level:.0%}</text>')
    for at in 0, len(steps) // 2, -1:
        parts.append(f'<text x="{across[at]:.1f}" y="{HEIGHT - 6}" text-anchor="middle">{short(steps[at])}</text>')
    caption = f"<figcaption>Share of each reward term <small>{escape(run)}, by steps</small></figcaption>"
    picture = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Reward terms">{"".join(parts)}</svg>'
    return f'<figure data-unit="steps">{caption}{picture}{"".join(legend)}</figure>'
