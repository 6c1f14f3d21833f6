"""Rules that span several keys, and old keys that stand for newer ones."""

import os
import re
from typing import Any

from paceline.settings import behavior, parameters, run, tuning, values
from paceline.settings.hyperparameters import OnPolicyHyperparameters, SACHyperparameters
from paceline.settings.limits import LimitSettings
from paceline.settings.names import folder_name_fault, nearest, package_fault
from paceline.settings.problems import Block, Problems, shorten


def check_block(settings: Any, block: Block, problems: Problems) -> None:
    """`settings` has just been read from `block`."""

    def error(key: str, message: str, *inputs: str) -> None:
        if not any(name in block and problems.within(block.at(name)) for name in (key, *inputs)):
            problems.error(block.at(key), message)

    def warn(key: str, message: str) -> None:
        problems.warn(block.at(key), message)

    match settings:
        case OnPolicyHyperparameters() | SACHyperparameters() if settings.batch_size > settings.buffer_size:
            message = f"batch_size ({settings.batch_size}) must be at most buffer_size ({settings.buffer_size})."
            error("batch_size", message, "buffer_size")
        case behavior.MemorySettings() if settings.memory_size % 2:
            error("memory_size", f"Must be even, but is {settings.memory_size}.")
        case behavior.NetworkSettings(hidden_units=list() as widths):
            if "num_layers" in block and settings.num_layers != len(widths):
                warn("num_layers", f"This is ignored, because hidden_units lists {len(widths)} layers.")
            settings.num_layers = len(widths)
        case behavior.CuriositySettings() | behavior.GAILSettings() | behavior.RNDSettings() if settings.encoding_size:
            warn("encoding_size", "This key is deprecated. Set the signal's network_settings.hidden_units instead.")
            if not block.get("network_settings"):
                settings.network_settings.hidden_units = settings.encoding_size
        case behavior.OwnSignalSettings() if not _is_plain(settings.options):
            error("options", "These are saved with the run, so they can be only numbers, text, lists and blocks.")
        case behavior.ObjectiveSettings(statistic=None, lower_is_better=True):
            error("lower_is_better", "This needs the key 'statistic'. A higher reward is always better.")
        case LimitSettings() if not problems.within(block.place):
            for mistake in settings.faults():
                problems.error(block.place, mistake)
        case behavior.MovedSettings():
            lists = [(block.inner("observations").at(name), each) for name, each in settings.observations.items()]
            lists += [(block.at(key), getattr(settings, key) or []) for key in ("continuous_actions", "branches")]
            for place, items in lists:
                try:
                    values.to_indices(items)
                except ValueError as mistake:
                    problems.error(place, str(mistake))
        case behavior.SelfPlaySettings() if not 0 <= settings.play_against_latest_model_ratio <= 1:
            warn("play_against_latest_model_ratio", "This is a chance, so it should be 0 to 1.")
        case behavior.SelfPlaySettings() if "play_against_fixed_ratio" in block and not settings.fixed_opponents:
            if settings.play_against_fixed_ratio != behavior.SelfPlaySettings().play_against_fixed_ratio:
                error("play_against_fixed_ratio", "This needs fixed_opponents to play against.", "fixed_opponents")
        case parameters.UniformParameters() if settings.min_value > settings.max_value:
            error("min_value", f"min_value must be at most max_value ({settings.max_value}).", "max_value")
        case parameters.MultiRangeParameters(intervals=pairs):
            if not pairs or any(len(pair) != 2 or pair[0] > pair[1] for pair in pairs):
                error("intervals", "Expected pairs of lowest and highest value, as in [[1, 2], [5, 8]].")
        case parameters.CompletionCriteria():
            if settings.measure == "progress" and not 0 <= settings.threshold <= 1:
                error("threshold", f"Progress is 0 to 1, but the threshold is {settings.threshold}.")
            if settings.measure == "statistic" and not settings.statistic:
                error("measure", "Add the key 'statistic', with the name under which the game reports it.")
            if settings.measure != "statistic" and settings.statistic:
                error("statistic", "This needs `measure: statistic`.", "measure")
        case tuning.RangeSettings(choices=None):
            if settings.low is None or settings.high is None:
                error("low", "A range needs both 'low' and 'high'.", "high")
            elif settings.low >= settings.high:
                error("low", f"low must be below high ({settings.high:g}).", "high")
            elif settings.log and settings.low <= 0:
                error("low", "With `log: true` this must be above 0.")
        case tuning.RangeSettings() if settings.low is not None or settings.high is not None:
            error("choices", "Give either choices, or low and high.")
        case run.TorchSettings(device=str() as device):
            settings.device = device.strip().lower()
            if not re.fullmatch(r"(cpu|cuda|mps|xpu)(:\d{1,3})?", settings.device):
                error("device", f"Expected cpu, cuda, cuda:N, mps or xpu, but found '{shorten(device)}'.")
        case run.CheckpointSettings():
            # A run id may have several parts, as in `walker/first`.
            for part in re.split(r"[/\\]", settings.run_id.removeprefix("./").rstrip("/\\")):
                if fault := folder_name_fault(part, windows=os.name == "nt"):
                    error(
                        "run_id", f"A run id names a folder inside results_dir, and '{shorten(part)}' cannot: {fault}."
                    )
        case run.EnvSettings():
            if settings.attach and settings.env_path:
                error("attach", "This waits for players that you start, so it cannot go with env_path (--env).")
            elif settings.num_envs not in (1, settings.attach) and not settings.env_path:
                error("num_envs", "The Editor is one environment. For more, name a build with --env.", "env_path")
            if settings.base_port + max(settings.num_envs, settings.attach) > 2**16:
                error("base_port", "The last player's port would be above 65535.")
            if settings.unity_package and (fault := package_fault(settings.unity_package)):
                error("unity_package", fault)
            if settings.in_process and settings.ray:
                error("in_process", "This cannot go with ray (--ray).")
        case behavior.BehaviorSettings():
            _check_behavior(settings, block, problems)
        case parameters.ParameterSettings() if isinstance(block.get("curriculum"), list):
            _check_lessons(settings, block, problems)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)


def _check_behavior(settings: behavior.BehaviorSettings, block: Block, problems: Problems) -> None:
    memory = settings.network_settings.memory
    batch_size = getattr(settings.hyperparameters, "batch_size", None)
    if memory and batch_size and memory.sequence_length > batch_size:
        place = block.inner("network_settings").inner("memory").at("sequence_length")
        problems.error(place, f"sequence_length ({memory.sequence_length}) must be at most batch_size ({batch_size}).")
    if settings.even_checkpoints and settings.keep_checkpoints <= 0:
        problems.warn(block.at("even_checkpoints"), "This is ignored, because keep_checkpoints is not above 0.")
    if settings.traits.replays and "novelty" in settings.reward_signals:
        message = "This needs whole episodes, and SAC replays single steps. Use trainer_type ppo, or curiosity instead."
        problems.error(block.inner("reward_signals").at("novelty"), message)
    if settings.traits.replays and settings.behavioral_cloning and settings.behavioral_cloning.use_rewards:
        message = "SAC can unlearn the recordings once they are no longer copied. Use trainer_type ppo, or delete this."
        problems.error(block.inner("behavioral_cloning").at("use_rewards"), message)
    if settings.traits.groups and settings.reward_signals.keys() - {"extrinsic"}:
        problems.warn(block.at("reward_signals"), "POCA is designed for extrinsic alone. Other signals may mislead it.")


def _check_lessons(settings: parameters.ParameterSettings, block: Block, problems: Problems) -> None:
    if not block["curriculum"]:
        problems.error(block.at("curriculum"), "A curriculum needs at least one lesson.")
    for lesson, written in zip(settings.curriculum, block["curriculum"]):
        if lesson is not settings.curriculum[-1]:
            if written.get("completion_criteria") is None:
                problems.error(written.place, "Every lesson but the last needs the key 'completion_criteria'.")
        elif lesson.completion_criteria:
            problems.warn(written.at("completion_criteria"), "This is ignored, because the last lesson never ends.")


def check_names(settings: run.RunSettings, document: Block, problems: Problems) -> None:
    """Behaviour names must be usable as folders, and lessons must wait for something that can happen."""
    for name in settings.behaviors:
        place = document.inner("behaviors").at(name)
        if "?team=" in name:
            problems.warn(place, "This never matches. Write the Behavior Name without '?team='.")
        elif fault := folder_name_fault(name, windows=os.name == "nt"):
            problems.error(place, f"A behaviour's name is also its folder's, and this one cannot be: {fault}.")
    rivals = {name: each for name, each in settings.behaviors.items() if each.self_play}
    for name, each in rivals.items() if len(rivals) == 1 else ():  # of several, one that finishes gives up its turn
        if each.self_play and each.self_play.team_change > each.max_steps and not each.self_play.learn_from_both_sides:
            written = document.inner("behaviors").inner(name).over(document.inner("default_settings"))
            problems.warn(
                written.inner("self_play").at("team_change"), "team_change is past max_steps: only one team learns."
            )
    for name, parameter in settings.environment_parameters.items():
        lessons = document.inner("environment_parameters").inner(name).get("curriculum")
        for lesson, written in zip(parameter.curriculum[:-1], lessons if isinstance(lessons, list) else ()):
            if not (criteria := lesson.completion_criteria) or not criteria.behavior:
                continue
            place = written.inner("completion_criteria").at("behavior")
            measured = settings.behaviors.get(criteria.behavior, settings.default_settings)
            if measured is None and settings.behaviors:
                meant = nearest(criteria.behavior, settings.behaviors)
                problems.warn(
                    place, f"No such behaviour is listed, so the lesson never ends. The nearest is '{meant}'."
                )
            elif measured and criteria.measure == "elo" and not measured.self_play:
                problems.warn(place, "This behaviour has no self_play and so no rating: the lesson never ends.")
