"""Models that play each other, and their ratings."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from paceline.inference.estimates import Estimate
from paceline.inference.scorer import Score
from paceline.inference.scoring import Entrant, play_entrants
from paceline.limits.judging import Checks, Limits, check_limits, limit_results, pooled
from paceline.studies.models import ModelSet
from paceline.studies.scoring.contestants import Contestant
from paceline.studies.scoring.playing import Cast, PlaySettings, measuring
from paceline.studies.scoring.pooling import overall
from paceline.studies.scoring.sweep import Sweep
from paceline.studies.scoring.verdicts import FALSE_ALARMS, RETURN, Plain, judge_pair, plain, within_limits
from paceline_envs.env import Env

FIRST_RATING = 1200.0
HALF = Estimate(0.5, 0.0, math.inf, limits=(0.5, 0.5))


def can_meet(contestants: Sequence[Contestant]) -> bool:
    """The game has teams, the user has fixed none, and each contestant has a model for every side."""
    settings = contestants[0].settings
    cast = contestants[0].cast
    if settings.team is not None or settings.opponent is not None:
        return False
    played = [settings.policies(each.seeds[0], cast, settings.behavior).keys() for each in contestants]
    sides = {team: {name for name, other in cast if other == team} for _, team in cast}
    return len(sides) > 1 and all(names & each for names in sides.values() for each in played)


def round_robin(contestants: Sequence[Contestant], sweep: Sweep, limits_of: Callable[[str], Limits]) -> Plain:
    cast = contestants[0].cast
    groups = [each.seeds for each in contestants]
    pairs = list(itertools.combinations(range(len(contestants)), 2))
    meetings = {pair: _meetings(*(len(groups[each]) for each in pair)) for pair in pairs}
    sweep.expect(sum(map(len, meetings.values())) * len(sweep.points) * 2)
    confidence = 1 - FALSE_ALARMS / (len(contestants) - 1)
    sides = sorted({team for _, team in cast})[:2]
    matches: list[Plain] = []
    returns: list[list[list[Estimate]]] = [[[] for _ in group] for group in groups]  # by contestant and seed
    plays_checked: list[dict[str, list[Checks]]] = [defaultdict(list) for _ in groups]  # by behaviour
    for first, second in pairs:
        shares: list[list[Estimate]] = [[] for _ in meetings[first, second]]  # by meeting, then point and side
        results = []
        plays = itertools.product(zip(meetings[first, second], shares), sweep.points, sides)
        for number, (((one, two), meeting), point, team) in enumerate(plays):
            with sweep.game(contestants[0].settings, point, number) as (env, settings):
                rivals = groups[second][two], groups[first][one]
                played = _games_between(env, *rivals, team, settings, cast, sweep.advance, limits_of)
            for contestant, (behavior, score) in zip((second, first), played):
                plays_checked[contestant][behavior].append(check_limits(limits_of(behavior), score))
            (_, own), (_, other) = played
            games = outcomes(own, other)
            meeting.append(Estimate.of(games))
            results += games
            returns[second][two].append(Estimate.of(own.totals))
            returns[first][one].append(Estimate.of(other.totals))
        by_point = [overall([each[2 * at : 2 * at + 2] for each in shares]) for at in range(len(sweep.points))]
        cells = [
            {"parameters": point, **judge_pair(share, HALF, confidence)} for point, share in zip(sweep.points, by_point)
        ]
        counts = dict(zip(("wins", "draws", "losses"), map(results.count, (1, 0.5, 0))))
        grid = cells if len(cells) > 1 else None
        judged = judge_pair(overall(shares), HALF, confidence)
        matches.append({"model": second, "against": first, **counts, **judged, "grid": grid})
    checks = [_of_all_behaviors(each) for each in plays_checked]
    matches = [within_limits(match, checks[match["model"]], checks[match["against"]]) for match in matches]
    rows = [
        {"model": each.label, "rating": rating, RETURN: plain(overall(own)), "limits": limit_results(kept)}
        for each, rating, own, kept in zip(contestants, ratings(len(contestants), matches), returns, checks)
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


def _games_between(
    env: Env,
    models: ModelSet,
    rival: ModelSet,
    team: int,
    settings: PlaySettings,
    cast: Cast,
    on_progress: Callable[[float], None],
    limits_of: Callable[[str], Limits],
) -> list[tuple[str, Score]]:
    """Half of the episodes, with `models` as `team` and `rival` as every other. Each side's behaviour and score."""
    own, theirs = (settings.policies(each, cast, settings.behavior, at) for at, each in enumerate((models, rival)))
    mine = [Entrant(name, side, own[name], 0) for name, side in cast if side == team and name in own]
    others = [Entrant(name, side, theirs[name], 0) for name, side in cast if side != team and name in theirs]
    episodes = -(-settings.episodes // 2)
    scored = measuring([each._replace(episodes=episodes) for each in (mine[0], others[0])], limits_of, cast)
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
