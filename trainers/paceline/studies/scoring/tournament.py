"""Models that play each other, and their ratings."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from paceline.inference.scorer import Score, Source
from paceline.inference.scoring import Entrant, play_entrants
from paceline.studies.models import ModelSet
from paceline.studies.scoring.playing import Cast, PlaySettings
from paceline_envs.env import Env

FIRST_RATING = 1200.0


def can_meet(contestants: Sequence[ModelSet], settings: PlaySettings, cast: Cast) -> bool:
    """The game has teams, and each contestant has a model for every side."""
    played = [settings.policies(models, cast, settings.behavior).keys() for models in contestants]
    sides = {team: {name for name, other in cast if other == team} for _, team in cast}
    return len(sides) > 1 and all(names & each for names in sides.values() for each in played)


def games_between(
    env: Env,
    models: ModelSet,
    rival: ModelSet,
    team: int,
    settings: PlaySettings,
    cast: Cast,
    on_progress: Callable[[float], None],
    sources: Mapping[str, Mapping[str, Source]],
) -> list[tuple[str, Score]]:
    """Half of the episodes, with `models` as `team` and `rival` as every other. Each side's behaviour and score."""
    own, theirs = (settings.policies(each, cast, settings.behavior, at) for at, each in enumerate((models, rival)))
    mine = [Entrant(name, side, own[name], 0) for name, side in cast if side == team and name in own]
    others = [Entrant(name, side, theirs[name], 0) for name, side in cast if side != team and name in theirs]
    episodes = -(-settings.episodes // 2)
    scored = [each._replace(episodes=episodes, sources=sources[each.behavior]) for each in (mine[0], others[0])]
    scores, _ = play_entrants(env, [*scored, *mine, *others], settings.step_limit, on_progress=on_progress)
    return [(entrant.behavior, score) for entrant, score in zip(scored, scores)]


def outcomes(own: Score, other: Score) -> list[float]:
    """Usually one side's win is the other's loss. In a game where both can win, the better ending does."""
    if abs(fmean(own.results) + fmean(other.results) - 1) < 0.05:
        return own.results
    return [1.0 if mine > theirs else 0.0 if mine < theirs else 0.5 for mine, theirs in zip(own.results, other.results)]


def ratings(count: int, matches: Sequence[Mapping[str, Any]]) -> list[float]:
    """The ELO ratings that best explain the results (Bradley and Terry). An extra draw keeps a clean sweep finite."""
    won = [0.0] * count
    games = [[0.0] * count for _ in range(count)]
    for match in matches:
        model = match["model"]
        rival = match["against"]
        draws = match["draws"] + 1
        won[model], won[rival] = won[model] + match["wins"] + draws / 2, won[rival] + match["losses"] + draws / 2
        games[model][rival] = games[rival][model] = match["wins"] + match["losses"] + draws
    strengths = [1.0] * count
    for _ in range(2000):
        for own in range(count):
            strengths[own] = won[own] / sum(n / (strengths[own] + other) for n, other in zip(games[own], strengths))
    return [FIRST_RATING + 400 * math.log10(strength / strengths[0]) for strength in strengths]
