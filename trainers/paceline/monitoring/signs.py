"""Plain warning signs in a behaviour's curves, each with what to try."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from paceline.monitoring import tags
from paceline.monitoring.curves import Curves


class WarningSign(NamedTuple):
    title: str
    advice: str


def finite_values(curves: Curves, tag: str) -> np.ndarray:
    return np.array([point.value for point in curves.get(tag, ()) if math.isfinite(point.value)])


def score_tag(curves: Curves) -> str:
    """Teams are often rewarded only as a group."""
    return tags.GROUP_REWARD if finite_values(curves, tags.GROUP_REWARD).any() else tags.REWARD


def warning_signs(curves: Curves, settings: dict[str, Any]) -> Iterator[WarningSign]:
    summaries = sorted({point.step for points in curves.values() for point in points})
    rewards = [finite_values(curves, tag) for tag in (tags.REWARD, tags.GROUP_REWARD) if tag in curves]
    last_end = curves[tags.REWARD][-1].step if tags.REWARD in curves else None
    # Long episodes leave gaps in the reward, so a gap counts only once it is most of the run.
    if summaries and (last_end is None or sum(step > last_end for step in summaries) > max(4, len(summaries) / 2)):
        yield WarningSign(
            "No episode ends" + (f" after step {last_end:,}" if last_end else ""),
            "Set Max Step on the agent or call EndEpisode(). Until an episode ends there is no reward to plot, "
            "and a stuck agent stays stuck.",
        )
    if rewards and all(len(values) >= 3 and np.ptp(values) <= 1e-6 * abs(values[0]) for values in rewards):
        yield WarningSign(
            "The reward never varies",
            f"It is {finite_values(curves, score_tag(curves))[0]:.4g} at every summary, so there is nothing to learn "
            "from. Check that AddReward() is reached. If success is rare, add a curriculum or curiosity.",
        )

    entropy = finite_values(curves, tags.ENTROPY)
    # SAC steers its entropy to a low target on purpose.
    if len(entropy) and settings.get("trainer_type") != "sac" and entropy[-1] < max(0.02, 0.05 * entropy.max()):
        yield WarningSign(
            "Entropy collapsed",
            f"It ends at {entropy[-1]:.3g}, so the agent has all but stopped exploring. That is fine if the task is "
            "solved. If not, raise beta or lower learning_rate.",
        )

    largest = finite_values(curves, tags.LARGEST_INPUT)
    if len(largest) and (largest.max() > 10 or largest.max() < 0.01):
        yield WarningSign(
            "Inputs are far from unit scale",
            f"The largest observation is about {largest.max():.3g}. Set normalize: true under network_settings, "
            "or scale the observations to about -1..1 in the game.",
        )

    watched = (tag for tag in curves if tag.startswith("Losses/") or tag == tags.REWARD)
    if broken := [tag for tag in watched if len(finite_values(curves, tag)) < len(curves[tag])]:
        yield WarningSign(
            "Some values are not numbers",
            f"{broken[0]} holds NaN or infinity. Look for a division by zero in the game's rewards and "
            "observations, then try a lower learning_rate.",
        )

    # Harder lessons and better opponents lower the reward with nothing amiss.
    lessons = any(tag.startswith(tags.LESSON_PREFIX) and finite_values(curves, tag).any() for tag in curves)
    if not lessons and tags.RATING not in curves:
        yield from _lost_ground(finite_values(curves, score_tag(curves)))


def _lost_ground(rewards: np.ndarray) -> Iterator[WarningSign]:
    if len(rewards) < 8:
        return
    window = max(2, len(rewards) // 10)
    means = np.convolve(rewards, np.ones(window) / window, "valid")
    noise = np.median(np.abs(np.diff(rewards)))
    if means.max() - means[-1] > max(np.ptp(means) / 2, 4 * noise, 0.05 * abs(means.max())):
        yield WarningSign(
            "The reward fell from its best",
            f"It reached {means.max():.4g} and ends at {means[-1]:.4g}. An earlier checkpoint may play better. "
            "Try a lower learning_rate or a larger buffer_size.",
        )
