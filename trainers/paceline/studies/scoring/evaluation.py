"""Scoring a run's or a file's models in a game."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from paceline.inference.estimates import Estimate
from paceline.inference.scorer import Score
from paceline.inference.scoring import look
from paceline.studies.scoring.playing import PlaySettings
from paceline.studies.scoring.verdicts import NEARLY_ALL


def evaluate(
    name: str | Path, settings: PlaySettings, on_progress: Callable[[float], None] = lambda share: None
) -> dict[str, Any]:
    """Each behaviour's score, as plain data."""
    models = settings.models(name)
    settings = settings.as_trained([models])
    with settings.game() as env:
        cast = look(env) if models.is_lone_file or settings.opponent or settings.team is not None else {}
        played = settings.play(env, settings.entrants(models, cast), on_progress)
    is_match = settings.opponent is not None
    return {behavior: summarize(score, played.models[behavior], is_match) for behavior, score in played.scores.items()}


def summarize(score: Score, model: str, is_match: bool) -> dict[str, Any]:
    def spread(values: list[float]) -> dict[str, Any]:
        estimate = Estimate.of(values)
        count = len(values)
        return {
            "mean": estimate.mean,
            "interval_95": estimate.interval(),
            "min": min(values),
            "max": max(values),
            "count": count,
        }

    return {
        "model": model,
        "episodes": len(score.returns),
        "cut_at_step_limit": score.cut,
        "left_out_for_nan": score.spoiled,
        "mean_length": sum(score.lengths) / len(score.lengths),
        "return": spread(score.returns),
        "group_return": spread(score.group_returns) if score.group_returns else None,
        "wins_draws_losses": [score.results.count(result) for result in (1, 0.5, 0)] if is_match else None,
        "statistics": {
            tag: {"mean": each.value.mean, "interval_95": each.value.interval(), "reported_by": each.share.mean}
            for tag, each in score.statistics.items()
        },
    }


def describe(behavior: str, result: dict[str, Any]) -> str:
    lines = [f"{behavior}: {result['episodes']} episodes of {result['mean_length']:.1f} steps on average"]
    rows = [
        ("Mean return", result["return"]),
        ("Mean group return", result["group_return"]),
        *result["statistics"].items(),
    ]
    for label, values in rows:
        if values:
            interval = " (95% interval {:.3f} to {:.3f})".format(*ends) if (ends := values["interval_95"]) else ""
            share = values.get("reported_by", 1)
            partial = f", in the {share:.0%} of episodes that reported it" if share < NEARLY_ALL else ""
            lines.append(f"  {label}: {values['mean']:.3f}{interval}{partial}")
    if result["wins_draws_losses"]:
        lines.append("  {} wins, {} draws, {} losses".format(*result["wins_draws_losses"]))
    if result["cut_at_step_limit"]:
        lines.append(f"  {result['cut_at_step_limit']} had not ended at the step limit. Raise it with --step-limit.")
    if result["left_out_for_nan"]:
        lines.append(
            f"  {result['left_out_for_nan']} more were left out, because the game sent NaN or infinity in them."
        )
    return "\n".join(lines)
