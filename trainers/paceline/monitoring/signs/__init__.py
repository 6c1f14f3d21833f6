"""Warning signs: one set of rules, for the console while a run trains and for the report afterwards."""

from collections.abc import Iterator

from paceline.monitoring.signs import episodes, inputs, learning, rewards
from paceline.monitoring.signs.evidence import Evidence, Rule, WarningSign

RULES: dict[str, Rule] = {
    "input_scale": inputs.out_of_scale,
    "constant_inputs": inputs.never_changing,
    "normalizer": inputs.misfit_normalizer,
    "endless_episodes": episodes.endless,
    "instant_episodes": episodes.instant,
    "step_limit": episodes.cut_off,
    "one_team": episodes.one_team,
    "no_winner": episodes.no_winner,
    "no_reward": rewards.never_seen,
    "reward_scale": rewards.out_of_scale,
    "constant_reward": rewards.never_varies,
    "objective_missing": rewards.objective_missing,
    "objective_falls": rewards.objective_falls,
    "action_bounds": learning.at_bounds,
    "entropy": learning.entropy_gone,
    "critic": learning.blind_critic,
    "entropy_weight": learning.runaway_entropy_weight,
    "not_numbers": learning.not_numbers,
    "collapse": learning.collapse,
}


def warning_signs(evidence: Evidence, given: frozenset[str] = frozenset()) -> Iterator[tuple[str, WarningSign]]:
    """Each with its rule's name. Rules that are `given`, or that the config ignores, are skipped."""
    ignored = evidence.settings.get("ignore_warnings")
    for name, rule in RULES.items():
        if name not in given and not (isinstance(ignored, list) and name in ignored) and (sign := rule(evidence)):
            yield name, sign
