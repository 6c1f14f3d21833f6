"""Which of several models is better: each plays on the same seeds and parameters, and is set against the first."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from paceline.inference.estimates import Estimate, average, weighted_sum
from paceline.inference.scoring import look
from paceline.settings import ObjectiveSettings
from paceline.studies.evaluation import Cast, Played, PlaySettings
from paceline.studies.models import ModelSet
from paceline.studies.tournament import can_meet, games_between, outcomes, ratings
from paceline_envs.env import Env, Sampler
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)

RETURN = "return"
FALSE_ALARMS = 0.05  # shared among all of one comparison's verdicts
Plain = dict[str, Any]


def judge(difference: Estimate, confidence: float, sign: int = 1) -> Plain:
    interval, verdict = difference.interval(confidence), "too close to tell"
    if interval and (interval[0] > 0 or interval[1] < 0):
        verdict = "better" if difference.mean * sign > 0 else "worse"
    return {"difference": difference.mean, "interval": interval, "verdict": verdict}


class Comparison:
    def __init__(
        self,
        names: Sequence[str | Path],
        settings: PlaySettings,
        grid: Mapping[str, Sequence[float]],
        objective: ObjectiveSettings | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        """Every combination of the `grid`'s values is played. Without an `objective`, the runs' own is used."""
        self.contestants = [settings.models(name) for name in names]
        self.settings, self.objective, self.on_progress = settings.as_trained(self.contestants), objective, on_progress
        self.points = [dict(zip(grid, values)) for values in itertools.product(*grid.values())]
        self.done = self.total = 0

    def run(self) -> Plain:
        with ExitStack() as self.kept_open:
            self.editor: Env | None = None
            with self._game(self.points[0]) as (env, _):
                cast = look(env)
            free = self.settings.team is None and self.settings.opponent is None
            is_tournament = free and can_meet(self.contestants, self.settings, cast)
            found = self._tournament(cast) if is_tournament else self._side_by_side(cast)
        return {"models": [each.label for each in self.contestants], "episodes": self.settings.episodes} | found

    @contextmanager
    def _game(self, point: Mapping[str, float], number: int = 0) -> Iterator[tuple[Env, PlaySettings]]:
        """A game takes its seed as it starts, so each play starts it again. The Editor can only be reset.

        Plays that are averaged together each have another `number`, or they would repeat each other's luck.
        """
        parameters = dict(self.settings.parameters) | {
            name: Sampler("constant", (value,)) for name, value in point.items()
        }
        options = dataclasses.replace(self.settings.options, seed=self.settings.options.seed + 2 * number)
        settings = dataclasses.replace(self.settings, options=options, parameters=parameters)
        if settings.options.path is None:
            self.editor = self.editor or self.kept_open.enter_context(settings.game())
            self.editor.set_parameters(parameters)
            yield self.editor, settings
        else:
            with settings.game() as env:
                yield env, settings
        self.done += bool(self.total)

    def _advance(self, share: float) -> None:
        self.on_progress((self.done + share) / self.total)

    def _side_by_side(self, cast: Cast) -> Plain:
        lineups = [self.settings.entrants(models, cast) for models in self.contestants]
        scored = [[entrant.behavior for entrant in lineup if entrant.episodes] for lineup in lineups]
        behaviors = [name for name in scored[0] if all(name in each for each in scored)]
        if not behaviors:
            listed = "; ".join(f"{m.label} plays {', '.join(each)}" for m, each in zip(self.contestants, scored))
            raise PacelineError(f"These have no behaviour in common: {listed}. Choose one with --behavior.")
        covered = [(each.behavior, each.team) for each in lineups[0]]
        if idle := [f"{name} (team {team})" for name, team in cast if not {(name, team), (name, None)} & {*covered}]:
            logger.warning("No model plays %s, which will take zero actions. --opponent names one.", ", ".join(idle))
        self.total = len(self.points) * len(self.contestants)
        played: list[list[Played]] = [[] for _ in self.contestants]
        for (number, point), (models, plays) in itertools.product(
            enumerate(self.points), zip(self.contestants, played)
        ):
            with self._game(point, number) as (
                env,
                settings,
            ):  # new policies too, so that their samples start from the seed
                plays.append(settings.play(env, settings.entrants(models, cast), self._advance))
        confidence = 1 - FALSE_ALARMS / (len(behaviors) * (len(self.contestants) - 1))
        return {
            "confidence": confidence,
            "behaviors": {name: self._behavior(name, played, confidence) for name in behaviors},
        }

    def _behavior(self, name: str, played: list[list[Played]], confidence: float) -> Plain:
        objective = self.objective or _saved_objective(self.contestants, name)
        everywhere = [
            each for each in played[0][0].statistics if all(each in one.statistics for plays in played for one in plays)
        ]
        if objective.statistic and objective.statistic not in everywhere:
            raise PacelineError(
                f"The game did not report the objective '{objective.statistic}' for every model. It reported: "
                f"{', '.join(everywhere) or 'nothing'}. Name one with --objective, play more --episodes, or give "
                f"--objective {RETURN}."
            )

        def estimates(plays: list[Played], statistic: str | None) -> list[Estimate]:
            return [one.statistics[statistic] if statistic else Estimate.of(one.scores[name].totals) for one in plays]

        def against_first(own: Sequence[Estimate], first: Sequence[Estimate]) -> Plain:
            return judge(weighted_sum([average(own), average(first)], [1, -1]), confidence, objective.sign)

        first, rows = estimates(played[0], objective.statistic), []
        for index, (models, plays) in enumerate(zip(self.contestants, played)):
            own = estimates(plays, objective.statistic)
            cells = [
                {"parameters": point, **_plain(cell), "against_first": against_first([cell], [base]) if index else None}
                for point, cell, base in zip(self.points, own, first)
            ]
            rows.append(
                {
                    "model": models.label,
                    RETURN: _plain(average(estimates(plays, None))),
                    "statistics": {each: _plain(average(estimates(plays, each))) for each in everywhere},
                    "cut_at_step_limit": sum(one.scores[name].cut for one in plays),
                    "against_first": against_first(own, first) if index else None,
                    "grid": cells if len(cells) > 1 else None,
                }
            )
        return {"measure": objective.statistic or RETURN, "lower_is_better": objective.lower_is_better, "models": rows}

    def _tournament(self, cast: Cast) -> Plain:
        pairs, sides = (
            list(itertools.combinations(range(len(self.contestants)), 2)),
            sorted({team for _, team in cast})[:2],
        )
        self.total, confidence = len(pairs) * len(self.points) * 2, 1 - FALSE_ALARMS / (len(self.contestants) - 1)
        matches: list[Plain] = []
        returns: list[list[Estimate]] = [[] for _ in self.contestants]
        for first, second in pairs:
            shares, results = [], []
            for number, (point, team) in enumerate(itertools.product(self.points, sides)):
                with self._game(point, number) as (env, settings):
                    rivals = self.contestants[second], self.contestants[first]
                    own, other = games_between(env, *rivals, team, settings, cast, self._advance)
                games = outcomes(own, other)
                shares.append(Estimate.of([result - 0.5 for result in games]))
                results += games
                returns[second].append(Estimate.of(own.totals))
                returns[first].append(Estimate.of(other.totals))
            cells = [
                {"parameters": point, **judge(average(shares[2 * at : 2 * at + 2]), confidence)}
                for at, point in enumerate(self.points)
            ]
            counts = dict(zip(("wins", "draws", "losses"), map(results.count, (1, 0.5, 0))))
            grid = cells if len(cells) > 1 else None
            matches.append(
                {"model": second, "against": first, **counts, **judge(average(shares), confidence), "grid": grid}
            )
        rows = [
            {"model": models.label, "rating": rating, RETURN: _plain(average(own))}
            for models, rating, own in zip(self.contestants, ratings(len(self.contestants), matches), returns)
        ]
        return {"confidence": confidence, "tournament": {"models": rows, "matches": matches}}


def any_is_worse(comparison: Plain) -> bool:
    """Than the first model."""
    matches = comparison.get("tournament", {}).get("matches", [])
    verdicts = [match for match in matches if match["against"] == 0]
    verdicts += [
        row["against_first"] for each in comparison.get("behaviors", {}).values() for row in each["models"][1:]
    ]
    return any(each["verdict"] == "worse" for each in verdicts)


def _saved_objective(contestants: Sequence[ModelSet], behavior: str) -> ObjectiveSettings:
    for saved in filter(None, (models.saved_settings for models in contestants)):
        if (block := saved.behaviors.get(behavior)) and block.objective:
            return block.objective
    return ObjectiveSettings()


def _plain(estimate: Estimate) -> Plain:
    return {"mean": estimate.mean, "interval_95": estimate.interval()}
