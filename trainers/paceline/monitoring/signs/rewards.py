"""Signs in the reward, and in how the objective follows it."""

import math

import numpy as np

from paceline.monitoring import tags
from paceline.monitoring.signs.evidence import Evidence, WarningSign, noise, smoothed

LARGE, SMALL = 100.0, 1e-4
MOST_LISTED = 20


def never_seen(seen: Evidence) -> WarningSign | None:
    largest, signals = seen.values(tags.LARGEST_REWARD), seen.setting("reward_signals") or {}
    if not len(largest) or largest.any() or not seen.setting("reward_signals", "extrinsic", "strength"):
        return None
    # Someone who has added an aid knows that the reward is rare.
    is_aided = len(signals) > 1 or seen.setting("behavioral_cloning")
    if not (seen.has_seen(1_000_000, 0.95) if is_aided else seen.has_seen(50_000)):
        return None
    return WarningSign(
        "No reward has been seen",
        f"It was 0 in all of {seen.watched:,} steps. Check that AddReward() is reached. If success is rare, add a "
        "curriculum, demonstrations or curiosity.",
        [seen.picture(tags.LARGEST_REWARD)],
    )


def out_of_scale(seen: Evidence) -> WarningSign | None:
    strength = abs(seen.setting("reward_signals", "extrinsic", "strength") or 0) if seen.watched else 0
    largest = seen.values(tags.LARGEST_REWARD).max(initial=0) * strength
    if largest > LARGE and not seen.setting("hyperparameters", "normalize_values"):
        fix = (
            "Scale them to about -1..1 in the game or with reward_signals.extrinsic.strength, or add recipe: efficient."
        )
    elif 0 < largest < SMALL and seen.has_seen(100_000):
        fix = "Scale them to about -1..1 in the game or with reward_signals.extrinsic.strength."
    else:
        return None
    advice = f"The largest for one step is {largest:.3g}. {fix}"
    return WarningSign("Rewards are far from unit scale", advice, [seen.picture(tags.LARGEST_REWARD)])


def never_varies(seen: Evidence) -> WarningSign | None:
    rewards = [seen.values(tag) for tag in (tags.REWARD, tags.GROUP_REWARD) if tag in seen.curves]
    if not rewards or any(len(values) < 3 or np.ptp(values) > 1e-6 * abs(values[0]) for values in rewards):
        return None
    level = seen.values(seen.reward_tag)[0]
    is_no_reward = not level and (seen.watched is not None or "no_reward" in (seen.setting("ignore_warnings") or ()))
    if is_no_reward or not seen.from_scratch or not seen.has_seen(100_000):
        return None
    return WarningSign(
        "The reward never varies",
        f"It is {level:.4g} whatever the agent does, so there is nothing to learn from. Check that AddReward() is "
        "reached. If success is rare, add a curriculum or curiosity.",
        [seen.picture(seen.reward_tag)],
    )


def objective_missing(seen: Evidence) -> WarningSign | None:
    statistic, _ = seen.objective
    names = sorted(seen.curves if seen.game_statistics is None else seen.game_statistics)
    # A game may report it only as an episode ends.
    has_waited = seen.has_seen(10_000) and (seen.watched is None or seen.episodes >= 20 or seen.has_seen(200_000, 0.9))
    if not statistic or statistic in names or not names + list(seen.curves) or not has_waited:
        return None
    names = [name for name in names if not name.startswith(tags.OWN_GROUPS)] if seen.game_statistics is None else names
    listed = ", ".join(f"'{name}'" for name in names[:MOST_LISTED]) or "none"
    return WarningSign(
        f"The objective '{statistic}' has not arrived",
        f"The statistics that the game has reported are: {listed}. Use one of those names, or report it with "
        "Academy.Instance.StatsRecorder.Add().",
        [seen.picture(seen.reward_tag)],
    )


def objective_falls(seen: Evidence) -> WarningSign | None:
    statistic, sign = seen.objective
    if not statistic or len(seen.steps(seen.reward_tag)) < 6:
        return None
    steps, current = seen.steps(statistic), seen.steps(statistic) >= seen.lesson_began
    goals = sign * seen.values(statistic)[current]
    if len(goals) < 6:
        return None
    rewards = np.interp(steps[current], seen.steps(seen.reward_tag), seen.values(seen.reward_tag))
    span = min(10, max(3, len(goals) // 5))
    goal, reward = smoothed(goals, span), smoothed(rewards, span)
    best, errors = int(goal.argmax()), math.sqrt(2 / span)
    fallen = goal[best] - goal[-1] > max(5 * noise(goals) * errors, 0.15 * abs(goal[best]), np.ptp(goal) / 3)
    if not fallen or reward[-1] - reward[best] <= max(3 * noise(rewards) * errors, 0.01 * abs(reward[best])):
        return None
    return WarningSign(
        f"The reward is rising while {statistic} gets worse",
        f"Since step {steps[current][best]:,} the reward has gone from {reward[best]:.4g} to {reward[-1]:.4g}, and "
        f"{statistic} from {sign * goal[best]:.4g} to {sign * goal[-1]:.4g}. The agent has found a way to earn reward "
        "without doing what you want. Watch it play, and lower or remove the reward that it farms.",
        [seen.picture(seen.reward_tag), seen.picture(statistic)],
    )
