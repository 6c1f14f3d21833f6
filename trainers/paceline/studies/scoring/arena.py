"""One open game, in which variants of a run's policy are scored on the same terms."""

import itertools
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from paceline.export.handicaps import RANDOM_PLAY
from paceline.export.models import unity_model
from paceline.inference.estimates import Estimate, average, weighted_sum
from paceline.inference.game_statistics import Reported
from paceline.inference.playback import Policy
from paceline.inference.scorer import Score
from paceline.inference.scoring import Entrant, look, play_entrants
from paceline.limits.judging import Checks, check_limits, limit_sources, pooled
from paceline.settings import ObjectiveSettings
from paceline.storage.actors import SavedActor, named_actors
from paceline.storage.naming import find_run
from paceline.studies.models import ModelSet
from paceline.studies.scoring.comparison import saved_objective
from paceline.studies.scoring.playing import Cast, PlaySettings
from paceline.studies.scoring.tournament import outcomes
from paceline.studies.scoring.verdicts import BETTER, FALSE_ALARMS, NEARLY_ALL, RETURN, WIN_RATE, judge_pair
from paceline_envs.env import Actions, Env, Steps
from paceline_envs.errors import PacelineError, naming

logger = logging.getLogger(__name__)

CHECK_TIMES, MOST_CHECKS = 2, 4  # a check plays this many times the usual episodes, and is repeated while in doubt


def part_of(on_progress: Callable[[float], None], number: int, parts: int) -> Callable[[float], None]:
    return lambda share: on_progress((number + share) / parts)


class Subject:
    """The run that is studied. Making this reads it and starts nothing."""

    def __init__(self, name: str | Path, settings: PlaySettings, objective: ObjectiveSettings | None = None) -> None:
        self.named = find_run(name, settings.results_dir)
        self.objective = objective
        self.actors = {saved.behavior: saved for saved in named_actors(self.named)}
        if settings.behavior and settings.behavior not in self.actors:
            raise PacelineError(f"{name} has no behaviour {settings.behavior}, only: {', '.join(self.actors)}.")
        self.studied = [settings.behavior] if settings.behavior else list(self.actors)
        if self.named.run and self.named.behavior_folder:  # its other behaviours still have to play
            others = named_actors(self.named._replace(path=self.named.run, behavior_folder=None), problems=[])
            self.actors = {saved.behavior: saved for saved in others} | self.actors
        self.models = ModelSet(str(name), self.named, {})
        self.settings = settings.as_trained([self.models])

    def spare(self, output: Path, flag: str) -> None:
        """Raise if writing in this folder could change the run."""
        if (self.named.run or self.named.path).resolve() in (output.resolve(), *output.resolve().parents):
            raise PacelineError(
                f"{output} belongs to the run that is read, which never changes. Choose another {flag}."
            )

    @contextmanager
    def arenas(self) -> Iterator[list["Arena"]]:
        """One for each studied behaviour that the game has."""
        with self.settings.game() as env:
            cast = look(env)
            present = {name: spec for (name, _), spec in cast.items()}
            if not (names := [name for name in self.studied if name in present]):
                raise PacelineError(
                    f"The game has the behaviours {', '.join(present)}, and not {', '.join(self.studied)}. "
                    "Check --env, or which scene is open."
                )
            if absent := sorted(set(self.studied) - set(names)):
                logger.warning("The game did not show %s at its start, so it is left out.", ", ".join(absent))
            yield [Arena(self, name, env, cast) for name in names]


class Scale(NamedTuple):
    """From random play, at 0, to the trained policy, at 1."""

    floor: Estimate
    top: Estimate

    def share(self, score: float) -> float:
        return (score - self.floor.mean) / (self.top.mean - self.floor.mean)

    def margin(self, score: Estimate) -> float:
        """Half the width of the share's 95% interval."""
        return (weighted_sum([score, self.top], [1, -1]).margin() or 0.0) / abs(self.top.mean - self.floor.mean)


class Showing(NamedTuple):
    """How a model played."""

    score: Estimate
    checks: Checks  # of its limits
    is_measured: bool  # nearly every episode reported the objective


class Arena:
    """The run's own models play every other agent, or an opponent the other teams, against which wins are the score."""

    def __init__(self, subject: Subject, behavior: str, env: Env, cast: Cast) -> None:
        self.behavior = behavior
        self.env = env
        self.cast = cast
        self.settings = subject.settings
        self.saved: SavedActor = subject.actors[behavior]
        self.models = {name: unity_model(saved.actor) for name, saved in subject.actors.items()}
        self.spec = next(spec for (name, _), spec in cast.items() if name == behavior)
        self.seeds = itertools.count(self.settings.options.seed)
        policy = self.policy(self.models[behavior])
        policy.name = str(self.saved.path)
        policy.check(behavior, self.spec)
        sides = {team for name, team in cast if name in self.models or self.settings.opponent}
        self.teams = [team for name, team in cast if name == behavior and len(sides) > 1]
        self.opponents = self._opponents() if self.settings.opponent else {}
        chosen = subject.objective or saved_objective([subject.models], behavior)
        self.objective = ObjectiveSettings() if self.teams else chosen
        self.sides: Sequence[int | None] = [*self.teams] or [None]
        self.measure = WIN_RATE if self.teams else self.objective.statistic or RETURN
        self.sent: list[dict[str, Reported]] = []  # the game's statistics in each play that the objective judged
        self.limits = self.settings.limits([subject.models], behavior)
        with naming(behavior):
            self.sources = limit_sources(self.limits, self.spec)
        self.top_checks: Checks = {}  # the run's own, once the scale is measured

    @cached_property
    def scale(self) -> Scale:
        """Measuring it may change what is measured, from the objective to the return."""
        return self._measure_scale()

    def policy(self, model: bytes) -> Policy:
        return Policy(model, self.settings.deterministic, next(self.seeds))

    def _opponents(self) -> dict[str, Policy]:
        rest = {key: spec for key, spec in self.cast.items() if any(key[1] != team for team in self.teams)}
        return self.settings.opponent_policies(rest, self.cast)

    def _measure_scale(self) -> Scale:
        """Everything else is measured against these two, so they get more episodes."""
        logger.info("Scoring %s, and random play.", self.behavior)
        floor = self.score(unity_model(self.saved.actor, handicap=RANDOM_PLAY), CHECK_TIMES)
        top, self.top_checks, _ = self.play(self.models[self.behavior], 2 * CHECK_TIMES)
        if self.objective.statistic and not self._is_objective_fair():
            logger.warning(
                "%s is judged by its return: only some episodes report '%s', so a model that fails more often could "
                "look better by it. For levels, you can demand success instead, as in --at-least Finished=0.95.",
                self.behavior,
                self.measure,
            )
            self.objective = ObjectiveSettings()
            self.measure = RETURN
            return self._measure_scale()
        if len(self.teams) == 2 and not self.opponents:  # against itself, from both sides
            top = top._replace(mean=0.5, variance=0.0, trials=0)
        if self.verdict(top, floor) != BETTER:
            raise PacelineError(
                f"{self.behavior} is not clearly better than random play: its {self.measure} is {top.mean:.4g}, and "
                f"random play's {floor.mean:.4g}. Train it further, play more --episodes, or choose "
                "another --behavior."
            )
        return Scale(floor, top)

    def verdict(self, own: Estimate, other: Estimate, verdicts: int = 1) -> str:
        return str(judge_pair(own, other, 1 - FALSE_ALARMS / verdicts, self.objective.sign)["verdict"])

    def score(
        self, model: bytes, times: int = 1, on_progress: Callable[[float], None] = lambda share: None
    ) -> Estimate:
        return self.play(model, times, on_progress).score

    def play(self, model: bytes, times: int = 1, on_progress: Callable[[float], None] = lambda share: None) -> Showing:
        """Over `times` the usual episodes, which are new ones at each call."""
        checks = []
        sides = self.sides
        estimates = []
        episodes = max(2, -(-times * self.settings.episodes // len(sides)))
        for number, team in enumerate(sides):
            entrants = self._entrants(model, team, episodes)
            advance = part_of(on_progress, number, len(sides))
            scores, _ = play_entrants(self.env, entrants, self.settings.step_limit, on_progress=advance)
            checks.append(check_limits(self.limits, scores[0]))
            if self.teams:
                estimates.append(Estimate.of(outcomes(*scores[:2])))
            elif self.objective.statistic:
                estimates.append(self._objective_in(scores[0]))
            else:
                estimates.append(Estimate.of(scores[0].totals))
        return Showing(average(estimates), pooled(checks), not self.objective.statistic or self._was_measured())

    def _was_measured(self) -> bool:
        """In the last play."""
        if reported := self.sent[-1].get(self.measure):
            return reported.share.mean >= NEARLY_ALL
        return any(sent[self.measure].is_summed for sent in self.sent if self.measure in sent)

    def _objective_in(self, score: Score) -> Estimate:
        """A play without it counts as 0, which is right for a sum. Any other makes the arena use the return."""
        self.sent.append(score.statistics)
        reported = score.statistics.get(self.measure)
        return reported.value if reported else Estimate.of_rate(0, len(score.returns))

    def _is_objective_fair(self) -> bool:
        """Whether nearly every episode has reported it, in weak play and strong."""
        found = [sent[self.measure] for sent in self.sent if self.measure in sent]
        if not found:
            names = sorted({name for sent in self.sent for name in sent})
            raise PacelineError(
                f"The game did not report the objective '{self.measure}' while {self.behavior} played. It reported: "
                f"{', '.join(names) or 'nothing'}. Name one with --objective, or give --objective {RETURN}."
            )
        is_in_every_play = len(found) == len(self.sent) or found[0].is_summed
        return is_in_every_play and all(each.share.mean >= NEARLY_ALL for each in found)

    def watch(
        self, model: bytes, team: int | None, on_step: Callable[[Steps, Actions], None], is_done: Callable[[], bool]
    ) -> None:
        """Play until `is_done`, and show `on_step` the agents that the model plays."""
        own, *others = self._entrants(model, team, sys.maxsize)
        entrants = [own, *(each._replace(episodes=0) for each in others)]
        play_entrants(self.env, entrants, self.settings.step_limit, on_step, is_done)

    def _entrants(self, model: bytes, team: int | None, episodes: int) -> list[Entrant]:
        rest = {name: Entrant(name, None, self.policy(each), 0) for name, each in self.models.items()}
        policies = {name: entrant.policy for name, entrant in rest.items()} | self.opponents
        rivals = [
            Entrant(name, side, policies[name], 0)
            for name, side in self.cast
            if team not in (None, side) and name in policies
        ]
        scored_rival = [rival._replace(episodes=episodes) for rival in rivals[:1]]
        return [
            Entrant(self.behavior, team, self.policy(model), episodes, self.sources),
            *scored_rival,
            *rivals[1:],
            *rest.values(),
        ]
