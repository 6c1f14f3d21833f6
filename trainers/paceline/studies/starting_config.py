"""A config that fits what a survey of the game has seen."""

import os
import re
from collections.abc import Mapping

import yaml

from paceline.report.charts import short
from paceline.settings.behavior import fitting_encoder
from paceline.settings.names import folder_name_fault
from paceline.settings.suggestions import suggested_recipes, suggested_target_kl, suggests_pooling
from paceline.studies.objectives import own_statistics, suggest_objective
from paceline.studies.survey import BehaviorSurvey
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions

SHORT_EPISODE = 64  # steps
MOST_LISTED = 20  # statistics


def starting_config(surveys: Mapping[str, BehaviorSurvey], options: EnvOptions) -> str:
    lines = ["# `mlagents-learn THIS_FILE --check` shows every setting, with the defaults filled in.", "behaviors:"]
    # Behaviours with one team each are opponents too if their teams differ, as a striker and a goalie are.
    lone_teams = {team for seen in surveys.values() if len(seen.teams) == 1 for team in seen.teams}
    for name, seen in sorted(surveys.items()):
        if fault := folder_name_fault(name, windows=os.name == "nt"):
            raise PacelineError(
                f"The Behavior Name {name!r} cannot name a folder: {fault}. Rename it in the game, and run this again."
            )
        has_opponent = len(seen.teams) > 1 or len(lone_teams) > 1
        block = _behavior(seen, has_opponent) + _objective(seen, own_statistics(surveys, name), has_opponent)
        lines += [f"  # {seen.spec.describe()}", f"  {_quoted(name)}:", *(f"    {line}" for line in block), ""]
    if options.path:
        lines += ["env_settings:", f"  env_path: {_quoted(options.path)}"]
        if options.args:
            lines.append(f"  env_args: [{', '.join(map(_quoted, options.args))}]")
    return "\n".join(lines).rstrip() + "\n"


def _behavior(seen: BehaviorSurvey, has_opponent: bool) -> list[str]:
    trainer_type = "poca" if seen.grouped else "ppo"
    recipes = suggested_recipes(seen.spec, trainer_type, has_opponent=has_opponent)
    lines = [
        "trainer_type: poca  # its agents are in groups" if seen.grouped else "trainer_type: ppo",
        "recipe:  # tuned defaults; any key written here beats them",
        *(f"  - {name}  # {reason}" for name, reason in recipes.items()),
    ]
    is_rare = seen.reward_is_rare and not has_opponent
    target_kl = suggested_target_kl(seen.spec, list(recipes))
    if target_kl or is_rare:
        lines.append("hyperparameters:")
    if target_kl:
        lines.append(f"  target_kl: {target_kl}  # the changes of its many actions add up")
    if is_rare:
        lines.append("  self_imitation: 0.3  # random play seldom earned a reward; this learns more from each success")
    lines += [
        f"max_steps: {5_000_000 if has_opponent or seen.grouped else 1_000_000}  # Ctrl-C stops sooner, and saves",
        "summary_freq: 10000  # steps between reports",
        "network_settings:",
    ]
    if seen.needs_normalizing:
        lines.append("  normalize: true  # some observations are far from the range -1 to 1")
    if "tactics" in recipes and seen.openings.hide_nothing:
        lines.append("  choice_cutoff: 0.5  # nothing seems hidden, so it need not bluff; else remove this")
    sides = [min(sensor.shape[1:]) for sensor in seen.spec.sensors if sensor.kind == "image"]
    if sides and recipes.keys().isdisjoint({"grid", "board"}):
        encoder = fitting_encoder(min(sides))
        lines.append(f"  vis_encode_type: {encoder}  # fits an image whose shorter side is {min(sides)}")
    if suggests_pooling(seen.spec, recipes, reward_is_hidden=is_rare and seen.few_episodes_gain):
        lines.append("  vis_encode_type: pooled  # what it learns at one place of its grid holds at the others")
    many_joints = seen.spec.actions.continuous > 8
    lines += [
        "  hidden_units: 256  # for its many actions" if many_joints else "  # hidden_units: 256  # for a hard task",
        "  # memory: {sequence_length: 64, memory_size: 128}  # if the agent must remember what it saw",
        "reward_signals:",
        "  extrinsic:",
    ]
    if is_rare and 0 < seen.time_limit <= SHORT_EPISODE:
        lines.append(f"    gamma: 0.95  # its episodes are cut off after {seen.time_limit} steps, so it must hurry")
    else:
        lines.append("    gamma: 0.99  # nearer 1 if rewards come long after the actions that earn them")
    if is_rare and seen.needs_exploring:
        lines.append("  novelty: {}  # random play seldom earned a reward; this pays for exploring until it does")
    lines.append("# behavioral_cloning: {demo_path: Demos, use_rewards: true}  # if you have recorded good play")
    return lines


def _objective(seen: BehaviorSurvey, names: list[str], has_opponent: bool) -> list[str]:
    lines = ["# In random play, the game reported:"] if names else []
    for name in names[:MOST_LISTED]:
        statistic = seen.statistics[name]
        when = "as some episodes ended" if statistic.comes_with_endings else "during play"
        if seen.every_episode_reports(name):
            when = "as each episode ended"
        values = dict.fromkeys(map(short, (statistic.lowest, statistic.highest)))
        lines.append(f"#   {_quoted(name)}: {' to '.join(values)}, {when}")
    if len(names) > MOST_LISTED:
        lines.append(f"#   and {len(names) - MOST_LISTED} more")
    suggestion = suggest_objective(seen, names, has_opponent)
    if suggestion is None:
        return [
            *lines,
            "# With an objective, warnings can tell when the reward rises but the agent does the wrong thing. As each",
            '# episode ends, call Academy.Instance.StatsRecorder.Add("Success", succeeded ? 1 : 0), and write:',
            "# objective: Success",
        ]
    value = _quoted(suggestion.statistic)
    if suggestion.lower_is_better:
        value = f"{{statistic: {value}, lower_is_better: true}}"
    if suggestion.is_sure:
        return [*lines, f"objective: {value}  # what you really want; warnings and the best model go by it"]
    return [*lines, f"# objective: {value}  # if this is what you really want; warnings and the best model go by it"]


def _quoted(text: str) -> str:
    style = None if re.fullmatch(r"\w[\w:/.-]*", text) else '"'
    return yaml.safe_dump(text, default_style=style, allow_unicode=True, width=10_000).split("\n")[0]
