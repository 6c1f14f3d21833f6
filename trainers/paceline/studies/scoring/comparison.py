"""Which of several models is better: each plays on the same seeds and parameters, and is set against the first."""

import dataclasses
import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from paceline.inference.estimates import Estimate, average, over_seeds
from paceline.inference.game_statistics import Reported
from paceline.inference.scorer import Score, Source
from paceline.inference.scoring import look
from paceline.limits.judging import Checks, check_limits, limit_results, limit_sources, pooled
from paceline.settings import ObjectiveSettings
from paceline.storage.folder import listed_steps, read_status
from paceline.studies.models import ModelSet
from paceline.studies.scoring.playing import Cast, Played, PlaySettings
from paceline.studies.scoring.tournament import can_meet, games_between, outcomes, ratings
from paceline.studies.scoring.verdicts import (
    FALSE_ALARMS,
    WORSE,
    Performance,
    Plain,
    judge_by_statistic,
    judge_pair,
    within_limits,
)
from paceline_envs.env import Env, Sampler
from paceline_envs.errors import PacelineError, naming

logger = logging.getLogger(__name__)

RETURN = "return"
FINISHED = 0.9  # of max_steps
HALF = Estimate(0.5, 0.0, math.inf, limits=(0.5, 0.5))

Scores = Sequence[Sequence[Score]]  # one contestant's, by seed and point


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
        grid: Mapping[str, Sequence[float]],
        objective: ObjectiveSettings | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        """Every combination of the `grid`'s values is played. Without an `objective`, the runs' own is used."""
        self.groups = [settings.models_by_seed(name) for name in names]
        self.contestants = [group[0] for group in self.groups]
        self.settings = settings.as_trained(self.contestants)
        self.objective = objective
        self.on_progress = on_progress
        self.points = [dict(zip(grid, values)) for values in itertools.product(*grid.values())]
        self.done = self.total = 0

    def run(self) -> Plain:
        with ExitStack() as self.kept_open:
            self.editor: Env | None = None
            with self._game(self.points[0]) as (env, _):
                cast = look(env)
            self._find_limits(cast)
            free = self.settings.team is None and self.settings.opponent is None
            is_tournament = free and can_meet(self.contestants, self.settings, cast)
            found = self._tournament(cast) if is_tournament else self._side_by_side(cast)
        labels = [each.label for each in self.contestants]
        seeds = [len(group) for group in self.groups]
        members = [models for group in self.groups if len(group) > 1 for models in group]
        unfinished = [each for models in members for each in _unfinished(models)]
        return {"models": labels, "seeds": seeds, "episodes": self.settings.episodes, "unfinished": unfinished} | found

    def _find_limits(self, cast: Cast) -> None:
        self.limits = {name: self.settings.limits(self.contestants, name) for name, _ in cast}
        self.sources: dict[str, Mapping[str, Source]] = {}
        for (name, _), spec in cast.items():
            with naming(name):
                self.sources[name] = limit_sources(self.limits[name], spec)

    def _checks(self, behavior: str, seeds: Scores) -> Checks:
        return pooled([check_limits(self.limits.get(behavior, {}), score) for plays in seeds for score in plays])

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
        self.total = len(self.points) * sum(map(len, self.groups))
        played = [[self._play(models, seed, cast) for seed, models in enumerate(group)] for group in self.groups]
        confidence = 1 - FALSE_ALARMS / (len(behaviors) * (len(self.contestants) - 1))
        return {
            "confidence": confidence,
            "behaviors": {name: self._behavior(name, played, confidence) for name in behaviors},
        }

    def _play(self, models: ModelSet, seed: int, cast: Cast) -> list[Played]:
        """At each point. Each play has new policies too, so that their samples start from its seed."""
        plays = []
        for number, point in enumerate(self.points, seed * len(self.points)):
            with self._game(point, number) as (env, settings):
                entrants = settings.entrants(models, cast)
                entrants = [each._replace(sources=self.sources.get(each.behavior, {})) for each in entrants]
                plays.append(settings.play(env, entrants, self._advance))
        return plays

    def _behavior(self, name: str, played: list[list[list[Played]]], confidence: float) -> Plain:
        """`played` is by contestant, seed and point."""
        objective = self.objective or saved_objective(self.contestants, name)
        if not all(name in one.scores for seeds in played for plays in seeds for one in plays):
            raise PacelineError(f"Some seeds have no model for {name}. Finish them with --resume, or use --behavior.")
        scores = [[[one.scores[name] for one in plays] for plays in seeds] for seeds in played]
        sent = _all_statistics([score for seeds in scores for plays in seeds for score in plays])
        statistic = objective.statistic
        if statistic and statistic not in sent:
            raise PacelineError(
                f"The game did not report the objective '{statistic}' for any model of {name}. It reported: "
                f"{', '.join(sent) or 'nothing'}. Name one with --objective, play more --episodes, or give "
                f"--objective {RETURN}."
            )

        def measured(seeds: Scores) -> Estimate | None:
            return _performance(seeds, statistic).value if statistic else _returns(seeds)

        def against_first(seeds: Scores, first: Scores) -> Plain:
            if statistic:
                pair = _performance(seeds, statistic), _performance(first, statistic)
                judged = judge_by_statistic(*pair, confidence, objective.sign)
            else:
                judged = judge_pair(_returns(seeds), _returns(first), confidence)
            return within_limits(judged, self._checks(name, seeds), self._checks(name, first))

        rows = []
        for index, (models, seeds) in enumerate(zip(self.contestants, scores)):
            cells = [
                {
                    "parameters": point,
                    **_plain(measured(_at(seeds, at))),
                    "against_first": against_first(_at(seeds, at), _at(scores[0], at)) if index else None,
                }
                for at, point in enumerate(self.points)
            ]
            statistics = {each: _performance(seeds, each) for each in sent}
            rows.append(
                {
                    "model": models.label,
                    RETURN: _plain(_returns(seeds)),
                    "statistics": {
                        each: _plain(found.value) | {"reported_by": found.share.mean}
                        for each, found in statistics.items()
                    },
                    "limits": limit_results(self._checks(name, seeds)),
                    "by_seed": [_plain(measured([plays]))["mean"] for plays in seeds],
                    "cut_at_step_limit": sum(score.cut for plays in seeds for score in plays),
                    "against_first": against_first(seeds, scores[0]) if index else None,
                    "grid": cells if len(cells) > 1 else None,
                }
            )
        return {"measure": statistic or RETURN, "lower_is_better": objective.lower_is_better, "models": rows}

    def _tournament(self, cast: Cast) -> Plain:
        pairs = list(itertools.combinations(range(len(self.contestants)), 2))
        meetings = {pair: _meetings(*(len(self.groups[each]) for each in pair)) for pair in pairs}
        self.total = sum(map(len, meetings.values())) * len(self.points) * 2
        confidence = 1 - FALSE_ALARMS / (len(self.contestants) - 1)
        sides = sorted({team for _, team in cast})[:2]
        matches: list[Plain] = []
        returns: list[list[list[Estimate]]] = [[[] for _ in group] for group in self.groups]  # by contestant and seed
        plays_checked: list[dict[str, list[Checks]]] = [defaultdict(list) for _ in self.groups]  # by behaviour
        for first, second in pairs:
            shares: list[list[Estimate]] = [[] for _ in meetings[first, second]]  # by meeting, then point and side
            results = []
            plays = itertools.product(zip(meetings[first, second], shares), self.points, sides)
            for number, (((one, two), meeting), point, team) in enumerate(plays):
                with self._game(point, number) as (env, settings):
                    rivals = self.groups[second][two], self.groups[first][one]
                    played = games_between(env, *rivals, team, settings, cast, self._advance, self.sources)
                for contestant, (behavior, score) in zip((second, first), played):
                    plays_checked[contestant][behavior].append(check_limits(self.limits[behavior], score))
                (_, own), (_, other) = played
                games = outcomes(own, other)
                meeting.append(Estimate.of(games))
                results += games
                returns[second][two].append(Estimate.of(own.totals))
                returns[first][one].append(Estimate.of(other.totals))
            by_point = [_overall([each[2 * at : 2 * at + 2] for each in shares]) for at in range(len(self.points))]
            cells = [
                {"parameters": point, **judge_pair(share, HALF, confidence)}
                for point, share in zip(self.points, by_point)
            ]
            counts = dict(zip(("wins", "draws", "losses"), map(results.count, (1, 0.5, 0))))
            grid = cells if len(cells) > 1 else None
            judged = judge_pair(_overall(shares), HALF, confidence)
            matches.append({"model": second, "against": first, **counts, **judged, "grid": grid})
        checks = [_of_all_behaviors(each) for each in plays_checked]
        matches = [within_limits(match, checks[match["model"]], checks[match["against"]]) for match in matches]
        rows = [
            {"model": models.label, "rating": rating, RETURN: _plain(_overall(own)), "limits": limit_results(kept)}
            for models, rating, own, kept in zip(
                self.contestants, ratings(len(self.contestants), matches), returns, checks
            )
        ]
        return {"confidence": confidence, "tournament": {"models": rows, "matches": matches}}


def _of_all_behaviors(plays: Mapping[str, Sequence[Checks]]) -> Checks:
    return {
        f"{behavior}: {name}" if len(plays) > 1 else name: check
        for behavior in sorted(plays)
        for name, check in pooled(plays[behavior]).items()
    }


def _meetings(first: int, second: int) -> list[tuple[int, int]]:
    """Which seeds of two groups meet. None plays twice, or its luck would count twice; a lone model meets them all."""
    if 1 in (first, second):
        return list(itertools.product(range(first), range(second)))
    return list(zip(range(first), range(second)))


def _overall(seeds: Sequence[Sequence[Estimate]]) -> Estimate:
    return over_seeds([average(plays) for plays in seeds if plays])


def _at(seeds: Scores, point: int) -> Scores:
    return [[plays[point]] for plays in seeds]


def _returns(seeds: Scores) -> Estimate:
    return _overall([[Estimate.of(score.totals) for score in plays] for plays in seeds])


def _all_statistics(scores: Sequence[Score]) -> list[str]:
    """The names of those in any play. A sum that is missing from a play is entered there as a total of 0."""
    sent = {name: reported for score in scores for name, reported in score.statistics.items()}
    for score, (name, reported) in itertools.product(scores, sent.items()):
        if reported.is_summed:
            episodes = len(score.returns)
            nothing = Reported(Estimate.of_rate(0, episodes), Estimate.of_rate(episodes, episodes), is_summed=True)
            score.statistics.setdefault(name, nothing)
    return sorted(sent)


def _performance(seeds: Scores, statistic: str) -> Performance:
    def share(score: Score) -> Estimate:
        reported = score.statistics.get(statistic)
        return reported.share if reported else Estimate.of_rate(0, len(score.returns))

    values = [[each.statistics[statistic].value for each in plays if statistic in each.statistics] for plays in seeds]
    shares = [[share(score) for score in plays] for plays in seeds]
    return Performance(_overall(values) if any(values) else None, _overall(shares), _returns(seeds))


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


def any_is_worse(comparison: Plain) -> bool:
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


def _plain(estimate: Estimate | None) -> Plain:
    return {"mean": estimate and estimate.mean, "interval_95": estimate and estimate.interval()}
