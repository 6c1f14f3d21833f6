"""Findings that set play against play: a second model's or build's against the first's, and exploring against both."""

from collections.abc import Iterator

import numpy as np

from paceline.inference.estimates import Estimate, weighted_sum
from paceline.report.maps import MapGrid, range_text
from paceline.report.playtest import DIES, GOES, STUCK
from paceline.studies.playtest.discoveries import Discoveries
from paceline.studies.playtest.findings import HOT_SPOT_CELLS, Remark, how_many, listed, place_text
from paceline.studies.playtest.session import BehaviorPlay
from paceline.studies.playtest.summary import ENDINGS
from paceline.studies.scoring.verdicts import FALSE_ALARMS

RETURN = "the return"


def differences(first: BehaviorPlay, second: BehaviorPlay, labels: tuple[str, str]) -> Iterator[Remark]:
    """Only those beyond luck. The chance of a false alarm is shared among all the measures."""
    before, after = _measures(first), _measures(second)
    names = [name for name in before if name in after]
    confidence = 1 - FALSE_ALARMS / len(names)
    changed = [name for name in names if _differ(before[name], after[name], confidence)]
    changes = [f"{name} from {before[name].mean:.3g} to {after[name].mean:.3g}" for name in changed]
    text = f"What changes: {listed(changes)}." if changed else "No measure differs by more than luck."
    if RETURN in changed:
        is_less = after[RETURN].mean < before[RETURN].mean
        title = f"{labels[1]} earns {'less' if is_less else 'more'} than {labels[0]}"
    else:
        is_less = False
        title = f"{labels[1]} plays {'differently from' if changed else 'much like'} {labels[0]}"
    yield Remark("difference", title, text, is_less, "typical" if changed else None)
    if first.summary.has_map and second.summary.has_map:
        yield from _new_trouble_spots(first, second, labels)


def _measures(play: BehaviorPlay) -> dict[str, Estimate]:
    episodes = play.summary.episodes
    measures = {} if play.is_mirror_match else {RETURN: Estimate.of(play.returns)}
    measures |= {name: each.value for name, each in play.score.statistics.items()}
    measures["the length"] = Estimate.of(play.lengths)
    for ending in ENDINGS:
        measures[f"'{ending}'"] = Estimate.of([each.ending == ending for each in episodes])
    return measures


def _differ(before: Estimate, after: Estimate, confidence: float) -> bool:
    interval = weighted_sum([after, before], [1, -1]).interval(confidence)
    is_rounding = np.isclose(before.mean, after.mean, rtol=1e-5)
    return bool(interval and not interval[0] <= 0 <= interval[1] and not is_rounding)


def _new_trouble_spots(first: BehaviorPlay, second: BehaviorPlay, labels: tuple[str, str]) -> Iterator[Remark]:
    summaries = first.summary, second.summary
    grid = MapGrid.around(np.concatenate([each.layers[GOES].points()[:, :2] for each in summaries]), HOT_SPOT_CELLS)
    for name, verb in (DIES, "dies"), (STUCK, "gets stuck"):
        shares = [grid.heat(each.layers[name].points()) / len(each.episodes) for each in summaries]
        cell = np.unravel_index((shares[1] - shares[0]).argmax(), shares[0].shape)
        before, after = (
            Estimate.of_rate(min(share[cell], 1) * len(each.episodes), len(each.episodes))
            for share, each in zip(shares, summaries)
        )
        if after.mean > before.mean and _differ(before, after, 1 - FALSE_ALARMS / np.count_nonzero(shares[1])):
            place = grid.low + grid.cell * (np.array(cell) + 0.5)
            text = f"It does so in {after.mean:.0%} of episodes, against {before.mean:.0%} for {labels[0]}."
            yield Remark("new_hot_spot", f"{labels[1]} {verb} more near {place_text(place)}", text, True, place=place)


def discoveries(found: Discoveries) -> Iterator[Remark]:
    places = found.places()
    readings = found.readings()
    for number, place in enumerate(places, 1):
        if not place.is_odd:
            continue
        text = "That is far from anywhere that the model goes"
        if place.way is not None:
            way = place_text(place.way)
            text += f". The trips there pass through {way}. If it should not get out, look for a hole there"
        title = f"Exploring reached {place_text(place.farthest)}"
        yield Remark("odd_place", title, f"{text}.", True, f"far-{number}" if place.episode else None, place.mark)
    if near := [place_text(place.farthest) for place in places if not place.is_odd]:
        yield Remark(
            "other_places", "There are places where the model never goes", f"Exploring reached {listed(near)}."
        )
    if readings:
        sentences = [
            f"{each.name} was {range_text(each.explored)}, and in the model's play {range_text(each.normal)}."
            for each in readings[:3]
        ]
        yield Remark(
            "odd_reading", "Exploring met readings outside anything normal", " ".join(sentences), True, "reading"
        )
    if found.spoiled:
        text = f"It did so in {how_many(found.spoiled, found.episodes)}. The page shows such values as 0."
        yield Remark("not_finite", "Exploring made the game send NaN or infinity", text, True, "explored-nan")
    if not (places or readings or found.spoiled):
        text = f"Its {found.episodes:,} episodes stayed near the model's own play. More --explore-steps may find more."
        yield Remark("explored", "Exploring found nothing odd", text)
