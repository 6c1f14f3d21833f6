"""What a model must achieve in a build, such as `Finished>=0.95`, and whether its episodes show that it does."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from paceline.inference.estimates import Estimate
from paceline.inference.scorer import Score
from paceline.limits.judging import Limits, check_limits
from paceline.results import MET, MISSED, UNDECIDED, RequirementResult
from paceline.studies.scoring.verdicts import FALSE_ALARMS, NEARLY_ALL, RETURN, WIN_RATE
from paceline_envs.errors import PacelineError

LENGTH = "length"
ROUNDING = 1e-6  # games send float32
MORE_EPISODES = (2, 5, 10, 20, 50, 100)  # times those played

Play = tuple[dict[str, float], Mapping[str, Score]]  # a sweep's point, and each behaviour's score there


class RequiredScore(NamedTuple):
    text: str
    name: str
    sign: int  # 1 for a lower bound, and -1 for an upper
    bound: float

    @classmethod
    def parse(cls, text: str) -> "RequiredScore":
        found = re.fullmatch(r"\s*(\S.*?)\s*([<>])=\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*", text)
        if not found or not math.isfinite(float(found[3])):
            raise PacelineError(
                f"Cannot read the requirement {text!r}. Write a name, >= or <=, and a number, as in "
                '"Finished>=0.95". A shell needs the quotes.'
            )
        name, side, number, percent = found.groups()
        return cls(text.strip(), name, 1 if side == ">" else -1, float(number) / (100 if percent else 1))

    def name_for(self, behavior: str) -> str:
        """Without the `Kart:` that can narrow a requirement to one behaviour."""
        return self.name.removeprefix(f"{behavior}:").strip()

    def holds(self, value: float) -> bool:
        return self.sign * (value - self.bound) >= -ROUNDING * abs(self.bound)

    def verdict(self, value: Estimate, confidence: float) -> str:
        never = self.sign < 0 and self.bound == 0 == value.limits[0]
        always = self.sign > 0 and self.bound == 1 and value.trials > 0
        if never or always:  # one exception disproves it, and no number of episodes could prove it
            return MET if self.holds(value.mean) else MISSED
        ends = value.interval(confidence)
        if ends is None or self.holds(ends[0]) != self.holds(ends[1]):
            return UNDECIDED
        return MET if self.holds(ends[0]) else MISSED


class Reading(NamedTuple):
    value: Estimate
    reported_by: float = 1.0  # the share of episodes


def check_requirements(
    requirements: Sequence[RequiredScore], plays: Sequence[Play], limits: Mapping[str, Limits]
) -> dict[str, list[RequirementResult]]:
    """By behaviour. Each must hold at every point. `limits` are those that the plays measured, by behaviour."""
    results: dict[str, list[RequirementResult]] = {behavior: [] for behavior in limits}
    subjects = [(each, behavior) for each in requirements for behavior in _concerned(each, plays, limits)]
    for requirement, behavior in subjects:
        for point, scores in plays:
            reading = _read(requirement.name_for(behavior), scores[behavior], limits[behavior])
            episodes = len(scores[behavior].returns)
            results[behavior].append(_judge(requirement, point, reading, episodes, len(subjects) * len(plays)))
    return results


def _concerned(requirement: RequiredScore, plays: Sequence[Play], limits: Mapping[str, Limits]) -> list[str]:
    """Unity does not say whose a statistic is. Another behaviour's episodes only now and then end with it."""
    if named := [behavior for behavior in limits if requirement.name_for(behavior) != requirement.name]:
        return named
    shares = {}
    for behavior in limits:
        readings = (_read(requirement.name, scores[behavior], limits[behavior]) for _, scores in plays)
        shares[behavior] = sum(reading.reported_by for reading in readings if reading)
    return [behavior for behavior, share in shares.items() if share >= NEARLY_ALL * max(shares.values())]


def _read(name: str, score: Score, limits: Limits) -> Reading | None:
    if name in limits:
        if not (statistic := limits[name].statistic):
            return Reading(check_limits(limits, score)[name].value)
        name = statistic
    if reported := score.statistics.get(name):
        # A game may send a 1 when something happens, and no 0 when it does not.
        is_event = not reported.is_summed and reported.value.trials and math.isclose(reported.value.mean, 1)
        return Reading(reported.share if is_event else reported.value, reported.share.mean)
    samples: dict[str, Sequence[float]] = {RETURN: score.totals, LENGTH: score.lengths, WIN_RATE: score.results}
    return Reading(Estimate.of(samples[name])) if name in samples else None


def _judge(
    requirement: RequiredScore, point: dict[str, float], reading: Reading | None, episodes: int, verdicts: int
) -> RequirementResult:
    result: RequirementResult = {
        "requirement": requirement.text,
        "parameters": point,
        "verdict": MISSED,
        "mean": None,
        "interval": None,
        "confidence": 1 - FALSE_ALARMS,
        "reported_by": 0.0,
        "episodes_needed": None,
    }
    if reading is None:
        return result
    value = reading.value
    # Any one miss fails a build, so misses share the false alarms. A pass needs them all, so passes need not.
    confidence = 1 - FALSE_ALARMS / (1 if requirement.holds(value.mean) else verdicts)
    result["verdict"] = requirement.verdict(value, confidence)
    result["mean"] = value.mean
    result["interval"] = value.interval(confidence)
    result["confidence"] = confidence
    result["reported_by"] = reading.reported_by
    if result["verdict"] == UNDECIDED:
        enough = (n for n in MORE_EPISODES if requirement.verdict(_repeated(value, n), confidence) != UNDECIDED)
        result["episodes_needed"] = next((episodes * times for times in enough), None)
    return result


def _repeated(value: Estimate, times: int) -> Estimate:
    """What so many times the episodes would give, if they went alike."""
    return value._replace(variance=value.variance / times, freedom=value.freedom * times, trials=value.trials * times)
