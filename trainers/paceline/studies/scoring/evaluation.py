"""Scoring a run's or a file's models in a game."""

from collections.abc import Callable, Sequence
from pathlib import Path

from paceline.inference.estimates import Estimate
from paceline.inference.scorer import Score
from paceline.inference.scoring import look
from paceline.limits.judging import Limits
from paceline.results import MISSED, EvalResult, PlayResult, ReturnScore
from paceline.studies.models import ModelSet
from paceline.studies.scoring.playing import Played, PlaySettings, measuring
from paceline.studies.scoring.pooling import merged
from paceline.studies.scoring.requirements import RequiredScore, check_requirements
from paceline.studies.scoring.sweep import Grid, Sweep


def evaluate(
    name: str | Path,
    settings: PlaySettings,
    on_progress: Callable[[float], None] = lambda share: None,
    grid: Grid | None = None,
    requirements: Sequence[RequiredScore] = (),
) -> dict[str, EvalResult]:
    """Each behaviour's score, as plain data. Every combination of the `grid`'s values is played."""
    models = settings.models(name)
    settings = settings.as_trained([models])

    def limits_of(behavior: str) -> Limits:
        return _required_limits(settings, models, behavior, requirements)

    needs_cast = models.is_lone_file or settings.opponent or settings.team is not None
    needs_cast = needs_cast or any(map(limits_of, models.models))
    plays: list[Played] = []
    with Sweep(grid or {}, on_progress) as sweep:
        for number, point in enumerate(sweep.points):
            with sweep.game(settings, point, number) as (env, there):
                cast = look(env) if needs_cast else {}
                entrants = measuring(there.entrants(models, cast), limits_of, cast)
                plays.append(there.play(env, entrants, sweep.advance))
    # Merging comes first, since it enters the sums that a play lacks.
    wholes = {behavior: merged([each.scores[behavior] for each in plays]) for behavior in plays[0].scores}
    by_point = [(point, each.scores) for point, each in zip(sweep.points, plays)]
    checked = check_requirements(requirements, by_point, {behavior: limits_of(behavior) for behavior in wholes})
    is_match = settings.opponent is not None
    results: dict[str, EvalResult] = {}
    for behavior, whole in wholes.items():
        model = plays[0].models[behavior]
        missed = [each["requirement"] for each in checked[behavior] if each["verdict"] == MISSED]
        results[behavior] = {
            **summarize(whole, model, is_match),
            "grid": [
                {"parameters": point, **summarize(scores[behavior], model, is_match)}
                for point, scores in by_point
                if len(by_point) > 1
            ],
            "requirements": checked[behavior],
            "missed": list(dict.fromkeys(missed)),
        }
    return results


def _required_limits(
    settings: PlaySettings, models: ModelSet, behavior: str, requirements: Sequence[RequiredScore]
) -> Limits:
    names = {each.name_for(behavior) for each in requirements}
    return {name: limit for name, limit in settings.limits([models], behavior).items() if name in names}


def summarize(score: Score, model: str, is_match: bool) -> PlayResult:
    return {
        "model": model,
        "episodes": len(score.returns),
        "cut_at_step_limit": score.cut,
        "left_out_for_nan": score.spoiled,
        "mean_length": sum(score.lengths) / len(score.lengths),
        "return": _spread(score.returns),
        "group_return": _spread(score.group_returns) if score.group_returns else None,
        "wins_draws_losses": [score.results.count(result) for result in (1, 0.5, 0)] if is_match else None,
        "statistics": {
            tag: {"mean": each.value.mean, "interval_95": each.value.interval(), "reported_by": each.share.mean}
            for tag, each in score.statistics.items()
        },
    }


def _spread(values: list[float]) -> ReturnScore:
    estimate = Estimate.of(values)
    return {
        "mean": estimate.mean,
        "interval_95": estimate.interval(),
        "min": min(values),
        "max": max(values),
        "count": len(values),
    }
