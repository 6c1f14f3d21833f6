"""The terms on which models are played: in which game, for how long, and who plays which agents."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from paceline.inference.playback import Policy
from paceline.inference.random_play import random_model
from paceline.inference.scorer import Score
from paceline.inference.scoring import STEP_LIMIT, Entrant, entrants_for, play_entrants
from paceline.limits.judging import Limits, limit_sources
from paceline.settings import MovedSettings
from paceline.settings.behavior import RANDOM
from paceline.settings.limits import LimitSettings, with_bounds
from paceline.storage.folder import read_set_parameters
from paceline.storage.naming import find_group
from paceline.studies.models import ModelSet, find_models
from paceline.studies.scoring.older_models import fitted
from paceline.studies.trained_game import trained_options, warn_of_other_arguments
from paceline.workers.pools.game_process import open_game
from paceline_envs.env import Env, Sampler
from paceline_envs.errors import PacelineError, naming
from paceline_envs.options import EnvOptions
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

Cast = Mapping[tuple[str, int], BehaviorSpec]  # the game's behaviours and teams


class Played(NamedTuple):
    scores: dict[str, Score]
    models: dict[str, str]


@dataclasses.dataclass(frozen=True)
class PlaySettings:
    options: EnvOptions
    results_dir: Path = Path("results")
    episodes: int = 100
    step_limit: int = STEP_LIMIT
    deterministic: bool = False
    best: bool = False
    behavior: str | None = None
    parameters: Mapping[str, Sampler] = dataclasses.field(default_factory=dict)
    team: int | None = None
    opponent: Path | None = None  # a run, a file or `random`, for the agents that are not scored
    args_typed: bool = False  # even an empty --env-args replaces the run's own
    at_most: Mapping[str, float] = dataclasses.field(default_factory=dict)  # by limit or game statistic
    at_least: Mapping[str, float] = dataclasses.field(default_factory=dict)
    # By behaviour. Unless this is None, models from before the game grew can play, as they could not in Unity.
    moved: Mapping[str, MovedSettings] | None = None

    def models(self, name: str | Path) -> ModelSet:
        return find_models(name, self.results_dir, self.best)

    def models_by_seed(self, name: str | Path) -> list[ModelSet]:
        """Those of each run in a group of seeds, or else the only ones."""
        members: Sequence[str | Path] = find_group(name, self.results_dir)
        return [dataclasses.replace(self.models(each), label=str(name)) for each in members or [name]]

    def policies(self, models: ModelSet, cast: Cast, behavior: str | None = None, offset: int = 0) -> dict[str, Policy]:
        present = {name: spec for (name, _), spec in cast.items()}
        policies = models.policies(present, self.deterministic, self.options.seed + offset, behavior)
        if self.moved is not None:
            for name in policies.keys() & present.keys():
                moved = self.moved.get(name, MovedSettings())
                policies[name] = fitted(policies[name], models, name, present[name], moved)
        return policies

    def as_trained(self, candidates: Sequence[ModelSet]) -> "PlaySettings":
        """With the first run's own environment, unless another was named, and its last lessons' parameters."""
        for models in candidates:
            if saved := models.saved_settings:
                options = trained_options(self.options, saved.env_settings, self.args_typed, models.is_lone_file)
                runs = {each.label: each.saved_settings for each in candidates if each.label != models.label}
                warn_of_other_arguments(options, runs)
                last = {
                    name: each.curriculum[-1].value.to_sampler() for name, each in saved.environment_parameters.items()
                }
                set_by_callback = read_set_parameters(models.named.run) if models.named.run else {}
                last |= {name: Sampler("constant", (value,)) for name, value in set_by_callback.items()}
                return dataclasses.replace(self, options=options, parameters=last | dict(self.parameters))
        return self

    def limits(self, candidates: Sequence[ModelSet], behavior: str) -> dict[str, LimitSettings]:
        """Those of all these runs, and the user's bounds. Where runs differ on a limit, the first decides."""
        found: dict[str, LimitSettings] = {}
        for saved in filter(None, (models.saved_settings for models in candidates)):
            block = saved.behaviors.get(behavior) or saved.default_settings
            found |= {name: limit for name, limit in (block.limits if block else {}).items() if name not in found}
        return with_bounds(found, self.at_most, self.at_least)

    @contextmanager
    def game(self) -> Iterator[Env]:
        with closing(open_game(self.options)) as env:
            env.set_parameters(self.parameters)
            yield env

    def entrants(self, models: ModelSet, cast: Cast) -> list[Entrant]:
        own = self.policies(models, cast, self.behavior)
        if self.behavior and self.behavior not in own:
            raise PacelineError(f"{models.label} has no model for {self.behavior}, only: {', '.join(own)}.")
        scored = {self.behavior: own[self.behavior]} if self.behavior else own
        team = self.team
        if team is None and self.opponent and all(name in scored for name, _ in cast):
            team = min(team for _, team in cast)
        scored = {name: policy for name, policy in scored.items() if (name, team) in cast} or scored
        unscored = {name: policy for name, policy in own.items() if name not in scored}
        if self.opponent is None:
            return entrants_for(scored, self.episodes, team, unscored)
        rest = {key: spec for key, spec in cast.items() if key[0] not in scored or team not in (None, key[1])}
        others = self.opponent_policies(rest, cast)
        if team != self.team:
            logger.info("Scoring team %d against %s. --team chooses another.", team, self.opponent)
        mates = [Entrant(name, team, policy, 0) for name, policy in unscored.items() if team is not None]
        return entrants_for(scored, self.episodes, team) + mates + entrants_for({}, 0, others=unscored | others)

    def opponent_policies(self, rest: Cast, cast: Cast) -> dict[str, Policy]:
        """By behaviour, for the `rest` of the cast."""
        assert self.opponent is not None
        if not rest:
            raise PacelineError(f"There is nobody for --opponent to play: the game has only {_listed(cast)}.")
        if str(self.opponent) == RANDOM:
            if not (self.results_dir / RANDOM).is_dir():
                seed = self.options.seed + 1
                return {name: Policy(random_model(spec), seed=seed) for (name, _), spec in rest.items()}
            logger.warning("The opponent is your run named %s. For random play, rename that run.", RANDOM)
        policies = self.policies(find_models(self.opponent, self.results_dir), rest, offset=1)
        if not any(name in policies for name, _ in rest):
            raise PacelineError(f"{self.opponent} has no model for the other agents, {_listed(rest)}.")
        return policies

    def play(self, env: Env, entrants: Sequence[Entrant], on_progress: Callable[[float], None]) -> Played:
        scores, _ = play_entrants(env, entrants, self.step_limit, on_progress=on_progress)
        scored = [(entrant, score) for entrant, score in zip(entrants, scores) if entrant.episodes]
        return Played(
            {entrant.behavior: score for entrant, score in scored},
            {entrant.behavior: entrant.policy.name for entrant, _ in scored},
        )


def measuring(entrants: Sequence[Entrant], limits_of: Callable[[str], Limits], cast: Cast) -> list[Entrant]:
    """The entrants, each with what its behaviour's limits need measured."""
    sources = {}
    for (name, _), spec in cast.items():
        with naming(name):
            sources[name] = limit_sources(limits_of(name), spec)
    return [each._replace(sources=sources.get(each.behavior, {})) for each in entrants]


def _listed(cast: Cast) -> str:
    return ", ".join(f"{name} (team {team})" for name, team in cast)
