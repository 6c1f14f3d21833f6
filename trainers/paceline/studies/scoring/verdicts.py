"""Whether one model is better than another, by a difference alone or by a statistic that not every episode reports."""

from typing import Any, NamedTuple

from paceline.inference.estimates import Estimate, weighted_sum
from paceline.limits.judging import Checks, broken

FALSE_ALARMS = 0.05  # shared among all of one comparison's verdicts
RETURN = "return"
WIN_RATE = "win rate"
BETTER = "better"
WORSE = "worse"
MIXED = "mixed"
TOO_CLOSE = "too close to tell"
FEW, NEARLY_ALL = 0.5, 0.9  # shares of episodes that report a statistic
UNEQUAL_SHARES = 0.1  # beyond this, two means describe different kinds of episode

Plain = dict[str, Any]


class Performance(NamedTuple):
    """One model's, by a game statistic."""

    value: Estimate | None  # None if it never reported the statistic
    share: Estimate  # of its episodes, those that reported it
    returns: Estimate


def plain(estimate: Estimate | None) -> Plain:
    return {"mean": estimate and estimate.mean, "interval_95": estimate and estimate.interval()}


def judge(difference: Estimate, confidence: float, sign: int = 1) -> Plain:
    interval = difference.interval(confidence)
    verdict = TOO_CLOSE
    if interval and (interval[0] > 0 or interval[1] < 0):
        verdict = BETTER if difference.mean * sign > 0 else WORSE
    return {"difference": difference.mean, "interval": interval, "confidence": confidence, "verdict": verdict}


def judge_pair(own: Estimate, other: Estimate, confidence: float, sign: int = 1) -> Plain:
    return judge(weighted_sum([own, other], [1, -1]), confidence, sign)


def judge_by_statistic(own: Performance, other: Performance, confidence: float, sign: int = 1) -> Plain:
    """A lap time says nothing of the races that were not finished, so how often it is reported counts too."""
    is_partial = min(own.share.mean, other.share.mean) < NEARLY_ALL or not (own.value and other.value)
    if is_partial:  # two tests share the false alarms
        confidence = (1 + confidence) / 2
    by_share = judge_pair(own.share, other.share, confidence)["verdict"] if is_partial else TOO_CLOSE
    by_return = judge_pair(own.returns, other.returns, confidence)
    if own.value and other.value:
        judged = judge_pair(own.value, other.value, confidence, sign)
        verdict = _weighed(judged["verdict"], by_share, by_return["verdict"], own.share.mean, other.share.mean)
    else:
        judged = {"difference": None, "interval": None, "confidence": confidence}
        expected = BETTER if own.value else WORSE if other.value else TOO_CLOSE
        verdict = expected if expected in (by_share, by_return["verdict"]) else TOO_CLOSE
    if verdict == BETTER and by_return["verdict"] == WORSE:
        verdict = MIXED
    shares = [own.share.mean, other.share.mean] if is_partial else None
    return judged | {"verdict": verdict, "reported_by": shares, "return": by_return}


def within_limits(judged: Plain, own: Checks, other: Checks) -> Plain:
    """A model that breaks a limit does not win. If that is beyond doubt, it loses to one that keeps them all."""
    verdict = judged["verdict"]
    for breaker, rival, wins, loses in ((own, other, BETTER, WORSE), (other, own, WORSE, BETTER)):
        if not broken(rival) and any(not breaker[name].is_in_doubt for name in broken(breaker)):
            verdict = loses
        elif broken(breaker) and verdict == wins:
            verdict = MIXED
    return (
        judged if verdict == judged["verdict"] else judged | {"verdict": verdict, "without_limits": judged["verdict"]}
    )


def _weighed(by_value: str, by_share: str, by_return: str, own_share: float, other_share: float) -> str:
    if by_share == WORSE:
        is_contradicted = BETTER in (by_value, by_return) and WORSE not in (by_value, by_return)
        return MIXED if is_contradicted else WORSE
    if by_value == WORSE:
        return MIXED if _flatters(other_share, own_share) else WORSE
    if by_value == BETTER or by_share == by_return == BETTER:
        return MIXED if _flatters(own_share, other_share) else BETTER
    return TOO_CLOSE


def _flatters(share: float, rival_share: float) -> bool:
    """Whether a model's mean may look good only because its bad episodes did not report."""
    return share < FEW or share < rival_share - UNEQUAL_SHARES
