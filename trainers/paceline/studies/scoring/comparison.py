"""Which of several models or builds is better: each plays on the same seeds and parameters, against the first."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import cast

from paceline.inference.estimates import Estimate
from paceline.inference.scoring import look
from paceline.limits.judging import Checks, Limits, check_limits, limit_results, pooled
from paceline.results import ComparisonResult
from paceline.settings import ObjectiveSettings
from paceline.storage.folder import listed_steps, read_status
from paceline.studies.models import ModelSet
from paceline.studies.scoring.contestants import Contestant, line_up
from paceline.studies.scoring.older_models import OlderPolicy
from paceline.studies.scoring.playing import Played, PlaySettings, measuring
from paceline.studies.scoring.pooling import Scores, all_statistics, at_point, mean_return, performance
from paceline.studies.scoring.sweep import Grid, Sweep
from paceline.studies.scoring.tournament import can_meet, round_robin
from paceline.studies.scoring.verdicts import (
    FALSE_ALARMS,
    RETURN,
    WORSE,
    Plain,
    judge_by_statistic,
    judge_pair,
    plain,
    within_limits,
)
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)

FINISHED = 0.9  # of max_steps


def chosen_objective(name: str | None, lower_is_better: bool = False) -> ObjectiveSettings | None:
    """As `--objective` names it. None leaves it to the runs."""
    statistic = None if name == RETURN else name
    if lower_is_better and not statistic:
        raise PacelineError("--lower-is-better needs --objective and the name of a game statistic.")
    return ObjectiveSettings(statistic=statistic, lower_is_better=lower_is_better) if name else None


class Comparison:
    def __init__(
        self,
        names: Sequence[str | Path],
        settings: PlaySettings,
        grid: Grid,
        objective: ObjectiveSettings | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
        builds: Sequence[str] = (),
    ) -> None:
        """Every combination of the `grid`'s values is played. Without an `objective`, the runs' own is used."""
        self.contestants = line_up(names, builds, settings)
        self.models = [each.seeds[0] for each in self.contestants]
        self.settings = self.contestants[0].settings
        self.objective = objective
        self.sweep = Sweep(grid, on_progress)

    def run(self) -> ComparisonResult:
        with self.sweep:
            is_one_game = self._look()
            older = self._older_models()
            if is_one_game and can_meet(self.contestants):
                found = round_robin(self.contestants, self.sweep, self._limits)
            else:
                found = self._side_by_side()
        found = {
            "models": [each.label for each in self.contestants],
            "seeds": [len(each.seeds) for each in self.contestants],
            "episodes": self.settings.episodes,
            "unfinished": self._unfinished_seeds(),
            "older_models": older,
            **found,
            "any_worse": _any_is_worse(found),
        }
        return cast(ComparisonResult, found)

    def _look(self) -> bool:
        """Gives each contestant its game's cast, and returns whether they all play one game."""
        casts = {}
        for index, each in enumerate(self.contestants):
            if (path := each.settings.options.path) not in casts:
                with self.sweep.game(each.settings, self.sweep.points[0]) as (env, _):
                    casts[path] = look(env)
            self.contestants[index] = dataclasses.replace(each, cast=casts[path])
        return len(casts) == 1

    def _older_models(self) -> list[Plain]:
        found = {}
        for each in self.contestants:
            for entrant in each.settings.entrants(each.seeds[0], each.cast):
                if isinstance(entrant.policy, OlderPolicy):
                    label = each.label if entrant.episodes else entrant.policy.name  # an opponent can be one too
                    found[label, entrant.behavior] = entrant.policy.changes
        return [{"model": label, "behavior": name, "changes": changes} for (label, name), changes in found.items()]

    def _unfinished_seeds(self) -> list[Plain]:
        groups = {each.seeds[0].label: each.seeds for each in self.contestants if len(each.seeds) > 1}
        return [each for seeds in groups.values() for models in seeds for each in _unfinished(models)]

    def _limits(self, behavior: str) -> Limits:
        return self.settings.limits(self.models, behavior)

    def _checks(self, behavior: str, seeds: Scores) -> Checks:
        return pooled([check_limits(self._limits(behavior), score) for plays in seeds for score in plays])

    def _side_by_side(self) -> Plain:
        lineups = [each.settings.entrants(each.seeds[0], each.cast) for each in self.contestants]
        scored = [[entrant.behavior for entrant in lineup if entrant.episodes] for lineup in lineups]
        behaviors = [name for name in scored[0] if all(name in each for each in scored)]
        if not behaviors:
            listed = "; ".join(f"{m.label} plays {', '.join(each)}" for m, each in zip(self.contestants, scored))
            raise PacelineError(f"These have no behaviour in common: {listed}. Choose one with --behavior.")
        covered = {(each.behavior, each.team) for each in lineups[0]}
        present = self.contestants[0].cast
        if idle := [f"{name} (team {team})" for name, team in present if not {(name, team), (name, None)} & covered]:
            logger.warning("No model plays %s, which will take zero actions. --opponent names one.", ", ".join(idle))
        self.sweep.expect(len(self.sweep.points) * sum(len(each.seeds) for each in self.contestants))
        played = [[self._play(each, seed) for seed in range(len(each.seeds))] for each in self.contestants]
        confidence = 1 - FALSE_ALARMS / (len(behaviors) * (len(self.contestants) - 1))
        return {
            "confidence": confidence,
            "behaviors": {name: self._behavior(name, played, confidence) for name in behaviors},
        }

    def _play(self, contestant: Contestant, seed: int) -> list[Played]:
        """At each point. Each play has new policies too, so that their samples start from its seed."""
        plays = []
        for number, point in enumerate(self.sweep.points, seed * len(self.sweep.points)):
            with self.sweep.game(contestant.settings, point, number) as (env, settings):
                entrants = settings.entrants(contestant.seeds[seed], contestant.cast)
                plays.append(settings.play(env, measuring(entrants, self._limits, contestant.cast), self.sweep.advance))
        return plays

    def _behavior(self, name: str, played: list[list[list[Played]]], confidence: float) -> Plain:
        """`played` is by contestant, seed and point."""
        objective = self.objective or saved_objective(self.models, name)
        if not all(name in one.scores for seeds in played for plays in seeds for one in plays):
            raise PacelineError(f"Some seeds have no model for {name}. Finish them with --resume, or use --behavior.")
        scores = [[[one.scores[name] for one in plays] for plays in seeds] for seeds in played]
        sent = all_statistics([score for seeds in scores for plays in seeds for score in plays])
        statistic = objective.statistic
        if statistic and statistic not in sent:
            raise PacelineError(
                f"The game did not report the objective '{statistic}' for any model of {name}. It reported: "
                f"{', '.join(sent) or 'nothing'}. Name one with --objective, play more --episodes, or give "
                f"--objective {RETURN}."
            )

        def measured(seeds: Scores) -> Estimate | None:
            return performance(seeds, statistic).value if statistic else mean_return(seeds)

        def against_first(seeds: Scores, first: Scores) -> Plain:
            if statistic:
                pair = performance(seeds, statistic), performance(first, statistic)
                judged = judge_by_statistic(*pair, confidence, objective.sign)
            else:
                judged = judge_pair(mean_return(seeds), mean_return(first), confidence)
            return within_limits(judged, self._checks(name, seeds), self._checks(name, first))

        rows = []
        for index, (contestant, seeds) in enumerate(zip(self.contestants, scores)):
            cells = [
                {
                    "parameters": point,
                    **plain(measured(at_point(seeds, at))),
                    "against_first": against_first(at_point(seeds, at), at_point(scores[0], at)) if index else None,
                }
                for at, point in enumerate(self.sweep.points)
            ]
            statistics = {each: performance(seeds, each) for each in sent}
            rows.append(
                {
                    "model": contestant.label,
                    RETURN: plain(mean_return(seeds)),
                    "statistics": {
                        each: plain(found.value) | {"reported_by": found.share.mean}
                        for each, found in statistics.items()
                    },
                    "limits": limit_results(self._checks(name, seeds)),
                    "by_seed": [plain(measured([plays]))["mean"] for plays in seeds],
                    "cut_at_step_limit": sum(score.cut for plays in seeds for score in plays),
                    "against_first": against_first(seeds, scores[0]) if index else None,
                    "grid": cells if len(cells) > 1 else None,
                }
            )
        return {"measure": statistic or RETURN, "lower_is_better": objective.lower_is_better, "models": rows}


def _unfinished(models: ModelSet) -> Iterator[Plain]:
    """The behaviours of one seed of a group that were stopped early. A target may end one early on purpose."""
    run = models.named.run
    saved = models.saved_settings
    if not run or not saved:
        return
    for behavior, step in listed_steps(read_status(run)).items():
        settings = saved.behaviors.get(behavior) or saved.default_settings
        has_target = settings and settings.objective and settings.objective.target is not None
        if settings and not has_target and step < FINISHED * settings.max_steps:
            seed = f"{models.label}/{run.name}"
            yield {"run": seed, "behavior": behavior, "step": step, "max_steps": settings.max_steps}


def _any_is_worse(comparison: Plain) -> bool:
    """Than the first model."""
    matches = comparison.get("tournament", {}).get("matches", [])
    verdicts = [match for match in matches if match["against"] == 0]
    verdicts += [
        row["against_first"] for each in comparison.get("behaviors", {}).values() for row in each["models"][1:]
    ]
    return any(each["verdict"] == WORSE for each in verdicts)


def saved_objective(contestants: Sequence[ModelSet], behavior: str) -> ObjectiveSettings:
    for saved in filter(None, (models.saved_settings for models in contestants)):
        if (block := saved.behaviors.get(behavior)) and block.objective:
            return block.objective
    return ObjectiveSettings()
