"""One figure from many plays: those at each point of a sweep, for each seed of a group."""

import itertools
from collections.abc import Sequence

from paceline.inference.estimates import Estimate, average, over_seeds
from paceline.inference.game_statistics import Reported
from paceline.inference.scorer import Score
from paceline.studies.scoring.verdicts import Performance

Scores = Sequence[Sequence[Score]]  # one contestant's, by seed and point


def overall(seeds: Sequence[Sequence[Estimate]]) -> Estimate:
    return over_seeds([average(plays) for plays in seeds if plays])


def at_point(seeds: Scores, point: int) -> Scores:
    return [[plays[point]] for plays in seeds]


def mean_return(seeds: Scores) -> Estimate:
    return overall([[Estimate.of(score.totals) for score in plays] for plays in seeds])


def all_statistics(scores: Sequence[Score]) -> list[str]:
    """The names of those in any play. A sum that is missing from a play is entered there as a total of 0."""
    sent = {name: reported for score in scores for name, reported in score.statistics.items()}
    for score, (name, reported) in itertools.product(scores, sent.items()):
        if reported.is_summed:
            episodes = len(score.returns)
            nothing = Reported(Estimate.of_rate(0, episodes), Estimate.of_rate(episodes, episodes), is_summed=True)
            score.statistics.setdefault(name, nothing)
    return sorted(sent)


def performance(seeds: Scores, statistic: str) -> Performance:
    def share(score: Score) -> Estimate:
        reported = score.statistics.get(statistic)
        return reported.share if reported else Estimate.of_rate(0, len(score.returns))

    values = [[each.statistics[statistic].value for each in plays if statistic in each.statistics] for plays in seeds]
    shares = [[share(score) for score in plays] for plays in seeds]
    return Performance(overall(values) if any(values) else None, overall(shares), mean_return(seeds))


def merged(plays: Sequence[Score]) -> Score:
    """The episodes of one model's plays, as if from one."""
    if len(plays) == 1:
        return plays[0]
    whole = Score()
    for score in plays:
        whole.returns += score.returns
        whole.lengths += score.lengths
        whole.group_returns += score.group_returns
        whole.results += score.results
        whole.cut += score.cut
        whole.spoiled += score.spoiled
    for name in all_statistics(plays):
        value, share, _ = performance([plays], name)
        assert value is not None
        whole.statistics[name] = Reported(value, share)
    return whole
