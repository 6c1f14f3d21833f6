"""What stands out in one model's play, in sentences."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from paceline.inference.estimates import Estimate, weighted_sum
from paceline.limits.judging import broken, check_limits, describe_broken
from paceline.report.maps import MapGrid, coordinate
from paceline.report.playtest import DIES, GOES, STUCK
from paceline.studies.playtest.session import BehaviorPlay
from paceline.studies.playtest.summary import PUNISHED, REWARDED, TIME_LIMIT, UNFINISHED, EpisodeFigures, PlaySummary
from paceline.studies.scoring.older_models import OlderPolicy

COMMON = 0.1  # as a share of episodes
MOSTLY = 0.8
MOST_NAMED = 8
IGNORED = 0.02  # an input's effect
JITTERY = 0.5
HOT_SPOT_CELLS = 12
LEAST_IN_HOT_SPOT = 5  # episodes
REWARD_TERMS = ("reward/", "rewards/")
FARMING = "Unless this is its task, it is farming a reward. Pay that only once, or take it back when it goes back."


class Remark(NamedTuple):
    kind: str
    title: str
    text: str
    is_warning: bool = False
    episode: str | None = None  # the name of the one that shows it
    place: np.ndarray | None = None


def remarks_on(play: BehaviorPlay) -> Iterator[Remark]:
    """Those that explain most come first."""
    for rule in _not_finite, _loops, _stuck, _ends_early, _limits, _like_random, _windfall, _hot_spots:
        yield from rule(play)
    for rule in _score, _older, _sides, _choices, _continuous, _inputs:
        yield from rule(play)


def listed(names: Iterable[object]) -> str:
    words = list(map(str, names))
    if len(words) > MOST_NAMED:
        words[MOST_NAMED - 1 :] = [f"{len(words) - MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def place_text(place: np.ndarray) -> str:
    return f"({coordinate(place[0])}, {coordinate(place[1])})"


def counted(count: float, noun: str) -> str:
    return f"1 {noun}" if round(count) == 1 else f"{count:,.0f} {noun}s"


def how_many(count: int, total: int) -> str:
    return "every episode" if count == total else f"{count:,} of {total:,} episodes"


def _repeating(summary: PlaySummary, kind: str) -> list[EpisodeFigures]:
    return [each for each in summary.episodes if each.repetition and each.repetition.kind == kind]


def _context(play: BehaviorPlay) -> str:
    """The game's own words for how the episodes went."""
    rates = [
        f"{name} {value.mean:.0%}"
        for name, (value, *_) in play.score.statistics.items()
        if value.trials and not COMMON < value.mean < 1 - COMMON and not name.lower().startswith(REWARD_TERMS)
    ]
    runs_out = play.summary.share(TIME_LIMIT, UNFINISHED)
    sentences = [f" {runs_out:.0%} of episodes run out of time."] if runs_out >= MOSTLY else []
    return "".join([*sentences, f" The game reports {listed(rates)}." if rates else ""])


def _not_finite(play: BehaviorPlay) -> Iterator[Remark]:
    if count := play.summary.spoiled:
        text = (
            f"It did so in {how_many(count, count + len(play.summary.episodes))}, which count in nothing else here. "
            "Look in its rewards and observations for a division by zero. The page shows such values as 0."
        )
        yield Remark("not_finite", "The game sends NaN or infinity", text, True, "nan")


def _loops(play: BehaviorPlay) -> Iterator[Remark]:
    summary = play.summary
    if not (found := _repeating(summary, "loop")):
        return
    period = median(each.repetition.period for each in found if each.repetition)
    swung, times = Counter(each.swung for each in found).most_common(1)[0]
    swinging = f", swinging action {swung} back and forth" if swung is not None and times > len(found) / 2 else ""
    episodes = how_many(len(found), len(summary.episodes))
    text = f"In {episodes} it repeats itself about every {period:.0f} decisions{swinging}."
    is_common = len(found) >= COMMON * len(summary.episodes)
    context = _context(play) if is_common else ""
    if not (gain := median(each.tail_gain for each in found)):
        yield Remark("loop", "It goes round in a loop", f"{text} It gains nothing by that.{context}", is_common, "loop")
    elif summary.pays_most_steps and not summary.has_map:
        yield Remark("gait", "It repeats a motion", f"{text} A gait or a balance does that.", False, "loop")
    else:
        text += (
            f" That earns {gain * period:.2g} each time round, and {fmean(each.total for each in found):.3g} in an "
            f"episode{_main_term(play)}.{context} {FARMING}"
        )
        yield Remark("paid_loop", "It goes round in a loop, and is paid for it", text, True, "loop")


def _main_term(play: BehaviorPlay) -> str:
    statistics = play.score.statistics.items()
    terms = {name: abs(each.value.mean) for name, each in statistics if name.lower().startswith(REWARD_TERMS)}
    main = [name for name, size in terms.items() if size > MOSTLY * sum(terms.values())]
    return f", nearly all from {main[0]}" if main else ""


def _stuck(play: BehaviorPlay) -> Iterator[Remark]:
    summary = play.summary
    if not (found := _repeating(summary, "stuck")):
        return
    still = "stays in one place" if summary.has_map else "sees hardly any change"
    text = f"Late in {how_many(len(found), len(summary.episodes))} it {still}"
    is_common = len(found) >= COMMON * len(summary.episodes)
    if gain := median(each.tail_gain for each in found):
        text += f", and earns {gain:.2g} a step."
        if is_common and summary.pays_most_steps:
            text += f"{_context(play)} Unless it should hold a position, pay less for merely staying alive."
            yield Remark("steady", "It holds steady", text, False, "stuck")
        elif is_common:
            yield Remark("paid_still", "It keeps still, and is paid for it", f"{text} {FARMING}", True, "stuck")
        return
    text += f", and those episodes return {fmean(each.total for each in found):.2g} on average."
    if len(found) < len(summary.episodes) / 2:
        yield Remark("stuck", "It sometimes gets stuck", text, is_common, "stuck")
        return
    text += _context(play)
    punished = [each.last_reward for each in summary.random_episodes if each.ending == PUNISHED]
    if len(punished) > len(summary.random_episodes) / 2 and summary.share(PUNISHED) < 0.5:
        times = how_many(len(punished), len(summary.random_episodes))
        text += (
            f" Moving at random ends in a penalty of {fmean(punished):.3g} in {times}, and keeping still avoids that. "
            "If it should move, make that penalty much smaller, or pay more for progress."
        )
    yield Remark("stands_still", "It stands still", text, True, "stuck")


def _ends_early(play: BehaviorPlay) -> Iterator[Remark]:
    """Failing much sooner than random play does takes skill."""
    summary = play.summary
    failed = [each for each in summary.episodes if each.ending == PUNISHED]
    if len(failed) < MOSTLY * len(summary.episodes) or play.is_mirror_match or not summary.random_episodes:
        return
    length = fmean(each.decisions for each in failed)
    random_length = fmean(each.decisions for each in summary.random_episodes)
    penalty = fmean(each.last_reward for each in failed)
    steps_before = sum(each.decisions - 1 for each in failed)
    per_step = sum(each.total - each.last_reward for each in failed) / max(1, steps_before)
    text = (
        f"In {how_many(len(failed), len(summary.episodes))} it ends with a penalty of {penalty:.3g}, after "
        f"{length:.1f} decisions on average. Random play lasts {random_length:.0f}.{_context(play)}"
    )
    if per_step < 0 and length < random_length / 2:
        text += (
            f" Each step costs {-per_step:.2g}, so dying at once costs less than playing on for "
            f"{penalty / per_step:.0f} steps. Lower the cost of a step, or raise the penalty for dying."
        )
        yield Remark("ends_early", "It dies on purpose", text, True, "typical")
    else:
        yield Remark("fails", "Most episodes end in a penalty", text, length < 2 * random_length, "typical")


def _limits(play: BehaviorPlay) -> Iterator[Remark]:
    if play.score.returns and broken(checks := check_limits(play.limits, play.score)):
        yield Remark("limit", "It breaks a limit", f"It does not keep {describe_broken(checks)}.", True, "typical")


def _like_random(play: BehaviorPlay) -> Iterator[Remark]:
    """Random play is cut short sooner, so it is no measure unless its episodes ended."""
    summary = play.summary
    random = summary.random_episodes
    if play.is_mirror_match or len(random) < 10 or any(each.ending == UNFINISHED for each in random):
        return
    baseline = Estimate.of([each.total for each in random])
    gain = weighted_sum([Estimate.of(play.returns), baseline], [1, -1]).interval()
    if gain and gain[0] <= 0:
        text = f"Its mean return is {fmean(play.returns):.3g}, and random play's {baseline.mean:.3g}."
        yield Remark("like_random", "It is not clearly better than random play", text, True, "typical")


def _windfall(play: BehaviorPlay) -> Iterator[Remark]:
    low, middle, high, most = np.percentile(play.summary.returns, [5, 50, 95, 100])
    if most - high > max(2 * (high - low), abs(middle) / 2, 1e-6) and len(play.summary.episodes) >= 20:
        text = f"The best returns {most:.3g}, where 95% return at most {high:.3g}."
        yield Remark("windfall", "A few episodes earn far more than the rest", text, True, "best")


def _hot_spots(play: BehaviorPlay) -> Iterator[Remark]:
    layers = play.summary.layers
    for name, verb in ((DIES, "dies"), (STUCK, "gets stuck")) if play.summary.has_map else ():
        points = layers[name].points()
        grid = MapGrid.around(layers[GOES].points()[:, :2], HOT_SPOT_CELLS)
        heat = grid.heat(points)
        is_near = (np.abs(grid.cells(points[:, :2]) - np.unravel_index(heat.argmax(), heat.shape)) <= 1).all(1)
        if (count := points[is_near, 2].sum()) >= max(LEAST_IN_HOT_SPOT, 0.4 * heat.sum()):
            place = np.median(points[is_near, :2], axis=0)
            text = f"That is {count / heat.sum():.0%} of the {heat.sum():,.0f} times that it does."
            yield Remark("hot_spot", f"It often {verb} near {place_text(place)}", text, place=place)


def _score(play: BehaviorPlay) -> Iterator[Remark]:
    summary = play.summary
    ending, count = Counter(each.ending for each in summary.episodes).most_common(1)[0]
    text = (
        f"They last {counted(fmean(play.lengths), 'decision')}, and "
        f"{count / len(summary.episodes):.0%} {'are ' if ending == UNFINISHED else ''}{ending.lower()}."
    )
    returns = play.returns
    yield Remark("score", f"It returns {fmean(returns):.3g} on average, over {counted(len(returns), 'episode')}", text)


def _older(play: BehaviorPlay) -> Iterator[Remark]:
    if isinstance(policy := play.entrant.policy, OlderPolicy):
        text = f"Unity could not play it here. Since then: {'; '.join(policy.changes)}."
        yield Remark("older", "It is from before the game grew", text)


def _sides(play: BehaviorPlay) -> Iterator[Remark]:
    episodes = play.summary.episodes
    teams = sorted({each.team for each in episodes})
    if len(teams) > 1:
        shares = [
            f"{fmean(each.ending == REWARDED for each in episodes if each.team == team):.0%} as team {team}"
            for team in teams
        ]
        yield Remark("teams", "It plays on several teams", f"It ends with a reward in {listed(shares)}.")


def _choices(play: BehaviorPlay) -> Iterator[Remark]:
    sentences = []
    for index, branch in enumerate(play.summary.actions.branches()):
        if unused := np.flatnonzero((branch.taken == 0) & (branch.masked < 1)).tolist():
            sentences.append(f"In branch {index} it never takes {listed(unused)}.")
        if barred := np.flatnonzero(branch.masked == 1).tolist():
            sentences.append(f"In branch {index} the game always masks {listed(barred)}.")
    if sentences:
        yield Remark("unused_choices", "Some choices go unused", " ".join(sentences[:MOST_NAMED]))


def _continuous(play: BehaviorPlay) -> Iterator[Remark]:
    uses = dict(enumerate(play.summary.actions.continuous()))
    if jittery := [f"{use.jitter:.2f} for action {index}" for index, use in uses.items() if use.jitter > JITTERY]:
        yield Remark("jitter", "Its actions jitter", f"The mean change between decisions is {listed(jittery)}.")
    if pinned := [f"{use.at_bound:.0%} for action {index}" for index, use in uses.items() if use.at_bound > MOSTLY]:
        yield Remark("at_bound", "Its actions sit at -1 or 1", f"The share of decisions there is {listed(pinned)}.")


def _inputs(play: BehaviorPlay) -> Iterator[Remark]:
    measured = [use for use in play.inputs if not use.remark]
    unread = [use.sensor for use in measured if not use.part and use.effect < IGNORED]
    divided = {use.sensor for use in measured if use.part}
    finest = [use for use in measured if use.sensor not in unread and (use.part or use.sensor not in divided)]
    ignored: Sequence[str] = unread + [f"{use.sensor} {use.part}" for use in finest if use.effect < IGNORED]
    if measured and not finest:
        yield Remark("inputs", "It ignores what it sees", "Its likeliest action is the same, whatever its inputs.")
    elif len(finest) + len(unread) > 1:
        top = max(finest, key=lambda use: use.effect)
        text = f"It hardly reacts to {listed(ignored)}." if ignored else "It reacts to every input that changes."
        yield Remark("inputs", f"It relies most on {top.sensor} {top.part}".rstrip(), text)
