"""Which of a game's statistics says what its developer really wants, going by its name and by when it is sent."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from paceline.studies.survey import BehaviorSurvey

SUCCESS = re.compile(r"success(ful)?|succeeded|wins?|won|victory|finish(ed)?|completed?|solved|reached|goals?|cleared")
FAILURE = re.compile(r"crash(e[ds])?|died|dead|deaths?|fail(ed|ures?)?|collided|collisions?|fell|falls?|lost")
SCORE = re.compile(r"score|points|progress|collected|delivered|kills")
NEUTRAL = re.compile(r"rate|ratio|is|has|episode|level|lap|race|task|agent")


class SuggestedObjective(NamedTuple):
    statistic: str
    lower_is_better: bool = False
    is_sure: bool = False  # enough to act on unasked, since a wrong objective would keep the wrong best model


def own_statistics(surveys: Mapping[str, BehaviorSurvey], behavior: str) -> list[str]:
    """Unity does not say whose a statistic is. One that comes only with another behaviour's endings is that one's."""
    owned = {name for seen in surveys.values() for name, each in seen.statistics.items() if each.comes_with_endings}
    own = surveys[behavior].statistics
    return sorted(name for name, each in own.items() if each.comes_with_endings or name not in owned)


def suggest_objective(seen: BehaviorSurvey, names: Sequence[str], has_opponent: bool) -> SuggestedObjective | None:
    """Success is preferred to a score, and that to few failures, which standing still achieves too."""
    candidates = [name for name in names if _can_judge(seen, name)]
    candidates.sort(key=lambda name: not seen.every_episode_reports(name))
    for kind in SUCCESS, SCORE, FAILURE:
        if found := [name for name in candidates if _is_named(name, kind)]:
            name = found[0]
            statistic = seen.statistics[name]
            is_outcome = statistic.is_yes_or_no and not statistic.is_summed and seen.every_episode_reports(name)
            # Against itself, a side wins about half of its games however well it plays.
            is_sure = kind is SUCCESS and is_outcome and len(found) == 1 and not has_opponent
            return SuggestedObjective(name, kind is FAILURE, is_sure)
    return None


def _can_judge(seen: BehaviorSurvey, name: str) -> bool:
    """A reward's term cannot check the reward, and a 1 that is sent only on success has a mean of 1 in any play."""
    statistic = seen.statistics[name]
    is_event = statistic.lowest == statistic.highest == 1 and not statistic.is_summed
    return not name.lower().startswith(("reward/", "rewards/")) and (not is_event or seen.every_episode_reports(name))


def _is_named(name: str, kind: re.Pattern[str]) -> bool:
    """By every word after its category, so that `Distance to goal` and `Not finished` are not taken for success."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rpartition("/")[2])
    words = [word for word in re.findall(r"[^\W_]+", spaced.lower()) if not NEUTRAL.fullmatch(word)]
    return bool(words) and all(map(kind.fullmatch, words))
