"""Fills the attrs classes from Blocks. A faulty key is noted and takes its default, so that reading goes on."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

import attrs
import cattrs
import yaml

from paceline.settings import behavior, parameters, retired, run, tuning, values
from paceline.settings.checks import check_block
from paceline.settings.fields import about, keys_of
from paceline.settings.hyperparameters import HYPERPARAMETERS
from paceline.settings.names import nearest
from paceline.settings.plugins import ClassName, class_name, plugin_names
from paceline.settings.problems import SINGLE_KEYS, Block, Place, Problems, located
from paceline.settings.recipes import RECIPES, fit_to_buffer
from paceline.settings.requirements import resolve
from paceline_envs.errors import PacelineError

MAX_KEYS_READ = 100_000  # default_settings counts once for each behaviour

# One name needs no brackets.
LISTS_OF_NAMES = (
    "lesson",
    "reward_terms",
    "ignore_warnings",
    "keep",
    "writers",
    "callbacks",
    "fixed_opponents",
    "training_sensors",
)

# ML-Agents ignores unknown keys in these blocks, so configs that have some must keep working.
LENIENT = (
    behavior.NetworkSettings,
    behavior.MemorySettings,
    behavior.SelfPlaySettings,
    behavior.CloningSettings,
    parameters.CompletionCriteria,
    parameters.SamplerSettings,
    run.TorchSettings,
)
# Where a key belongs, for one that is found elsewhere.
HOMES = {
    "at the top level": run.RunSettings,
    "directly under a behaviour's name": behavior.BehaviorSettings,
    **{f"under the hyperparameters of {name}": block for name, block in HYPERPARAMETERS.items()},
    "under network_settings": behavior.NetworkSettings,
    "under network_settings.memory": behavior.MemorySettings,
    "under a reward signal": behavior.RewardSignalSettings,
    "under self_play": behavior.SelfPlaySettings,
    "under env_settings": run.EnvSettings,
    "under engine_settings": run.EngineSettings,
    "under checkpoint_settings": run.CheckpointSettings,
}


class BlockReader:
    def __init__(self, problems: Problems, imports: bool = True) -> None:
        self.problems = problems
        self.imports = imports
        self.keys_read = 0
        self.converter = cattrs.Converter(detailed_validation=False)
        by_predicate = self.converter.register_structure_hook_func
        by_type = self.converter.register_structure_hook
        by_predicate(attrs.has, self.block)
        by_predicate(_has_origin(list), self.list_of)
        by_predicate(_has_origin(dict), lambda value, kind: self.named(value, get_args(kind)[1]))
        by_predicate(_has_origin(Literal), lambda value, kind: _literal(value, get_args(kind)))
        by_predicate(lambda kind: kind is Any, lambda value, _: _untyped(value))
        by_predicate(lambda kind: kind is ClassName, lambda value, _: class_name(value))
        by_type(int, lambda value, _: values.to_int(value))
        by_type(float, lambda value, _: values.to_float(value))
        by_type(bool, lambda value, _: values.to_bool(value))
        by_type(str, lambda value, _: values.to_text(value))
        by_type(int | list[int], self.widths)
        by_predicate(lambda kind: kind == run.TrackerName | ClassName, lambda value, _: _writer(value))
        by_type(parameters.SamplerSettings, self.sampler)
        by_type(behavior.ObjectiveSettings, self.objective)
        by_type(tuning.RangeSettings, self.range)

    def read(self, block: Block, key: str, kind: Any) -> Any:
        """The value of one key, or NOTHING if it is at fault."""
        self.keys_read += 1
        if self.keys_read > MAX_KEYS_READ:
            self.problems.stop(block.place, f"With default_settings applied, a config may set {MAX_KEYS_READ:,} keys.")
        try:
            return self.converter.structure(block[key], kind)
        except (ValueError, TypeError) as error:
            self.problems.error(block.at(key), str(error))
            return attrs.NOTHING

    def block(self, value: Any, kind: type, given: Mapping[str, Any] | None = None) -> Any:
        """An instance of `kind`. `given` has the keys that the caller has read already."""
        block = _as_block(value)
        fields = keys_of(kind)
        found = dict(given or {})
        for key in block:
            if key not in fields:
                self.unknown(block, key, kind)
            elif key not in found:
                found[key] = self.field(block, fields[key])
        for key, field in fields.items():
            if about(field).required and key not in block:
                self.problems.error(block.place, f"The key '{key}' is missing.")
        found = {key: value for key, value in found.items() if value is not attrs.NOTHING}
        if any(field.default is attrs.NOTHING and key not in found for key, field in fields.items()):
            self.problems.finish()  # a plug-in's key without a default is missing or at fault
        settings = kind(**found)
        check_block(settings, block, self.problems)
        return settings

    def field(self, block: Block, field: "attrs.Attribute[Any]") -> Any:
        key = field.name
        kind = field.type or Any
        details = about(field)
        if type(None) in get_args(kind) and block[key] in (None, "None", "none", ""):
            return None
        has_no_keys = attrs.has(kind) or get_origin(kind) is dict  # all of a block's lines may be commented out
        if block[key] is None and (has_no_keys or kind is bool or details.follows) and not details.required:
            return attrs.NOTHING
        if key in LISTS_OF_NAMES and isinstance(block[key], str | type):
            block[key] = [block[key]]
        value = self.read(block, key, kind)
        try:
            for number in value if isinstance(value, list) else [value]:
                if isinstance(number, int | float) and not details.admits(number):
                    raise ValueError(f"Must be {details.range}, but is {number}.")
            if details.path and isinstance(value, list):
                return [values.to_local_path(item) for item in value]
            return values.to_local_path(value) if details.path and isinstance(value, str) else value
        except ValueError as error:
            self.problems.error(block.at(key), str(error))
            return attrs.NOTHING

    def unknown(self, block: Block, key: str, kind: type) -> None:
        place = block.at(key)
        hint = f"The nearest valid key is '{nearest(key, keys_of(kind))}'."
        if (
            kind is behavior.NetworkSettings
            and ".reward_signals." in place.path
            and key in keys_of(behavior.GAILSettings)
        ):
            hint += f" '{key}' belongs directly under the reward signal."
        elif home := next((home for home, other in HOMES.items() if key in keys_of(other)), None):
            hint += f" '{key}' belongs {home}."
        elif kind is run.RunSettings and "trainer_type" in block.inner(key):
            hint += " A behaviour belongs under 'behaviors'."
        if kind in HYPERPARAMETERS.values() and key in retired.UPGRADE_STEPS:
            self.problems.error(place, f"This key has been removed. {retired.UPGRADE_STEPS[key]}")
        elif kind is behavior.BehaviorSettings and key == "framework":
            self.problems.warn(place, "This key is ignored: training always uses PyTorch.")
        elif kind in LENIENT and place.file not in SINGLE_KEYS:
            self.problems.warn(place, f"This unknown key is ignored. {hint}")
        else:
            self.problems.error(place, f"Unknown key. {hint}")

    def list_of(self, value: Any, kind: Any) -> list[Any]:
        if not isinstance(value, list):
            raise ValueError(
                f"Expected a list, as in [a, b] or lines that begin with '- ', not {values.describe(value)}."
            )
        return [self.converter.structure(item, get_args(kind)[0]) for item in value]

    def widths(self, value: Any, _: Any) -> int | list[int]:
        return self.list_of(value, list[int]) if isinstance(value, list) and value else values.to_int(value)

    def named(self, value: Any, kind: Any) -> dict[str, Any]:
        """A block whose keys are names that the user chooses."""
        block = _as_block(value)
        if kind is behavior.RewardSignalSettings:
            return self.reward_signals(block)
        if kind is parameters.ParameterSettings:
            block = _as_curricula(block)
        found = {name: self.read(block, name, kind) for name in block}
        return {name: value for name, value in found.items() if value is not attrs.NOTHING}

    def reward_signals(self, block: Block) -> dict[str, Any]:
        signals = {}
        for key in block:
            name = key.lower()
            kind = behavior.REWARD_SIGNALS.get(name, behavior.OwnSignalSettings)
            if kind is behavior.OwnSignalSettings and "type" not in block.inner(key):
                self.problems.error(
                    block.at(key),
                    f"Unknown reward signal. The nearest valid key is '{nearest(key, behavior.REWARD_SIGNALS)}'. "
                    "One of your own has a name, and under it `type: module:Class`.",
                )
            elif name in signals:
                self.problems.error(block.at(key), f"This duplicates '{name}'. Spell both in lower case.")
            else:
                signals[name] = self.read(block, key, kind)
        if not block:
            raise ValueError("There must be at least one reward signal, even if only `extrinsic: {strength: 0}`.")
        return {name: signal for name, signal in signals.items() if signal is not attrs.NOTHING}

    def objective(self, value: Any, kind: type) -> Any:
        return self.block(value, kind) if isinstance(value, Block) else kind(statistic=values.to_text(value))

    def range(self, value: Any, kind: type) -> Any:
        """A plain list is the choices."""
        if not isinstance(value, Block | list):
            raise ValueError(
                f"Expected choices such as [64, 128], or {{low: 1, high: 5}}, not {values.describe(value)}."
            )
        if (value if isinstance(value, list) else value.get("choices")) == []:
            raise ValueError("Expected at least one choice, such as [64, 128].")
        return self.block(value, kind) if isinstance(value, Block) else kind(choices=_untyped(value))

    def sampler(self, value: Any, kind: type) -> Any:
        if value is None or isinstance(value, list):
            raise ValueError(f"Expected a number or a sampler (`sampler_type`), but found {values.describe(value)}.")
        if not isinstance(value, Block):
            truth = values.TRUTHS.get(values.to_word(value))  # the game reads true as 1
            return parameters.SamplerSettings.constant(values.to_float(value) if truth is None else float(truth))
        name: Any = self.field(value, keys_of(kind)["sampler_type"]) if "sampler_type" in value else attrs.NOTHING
        readable = name is not attrs.NOTHING and "sampler_parameters" in value
        numbers = self.read(value, "sampler_parameters", parameters.SAMPLERS[name]) if readable else attrs.NOTHING
        return self.block(value, kind, {"sampler_type": name, "sampler_parameters": numbers})

    def behavior(self, written: Block, defaults: Block | None) -> Any:
        """What was written for the behaviour beats what was written as default_settings, which beats the recipe."""
        is_stored = retired.is_from_earlier_release(written)
        if is_stored:
            written = retired.upgraded(written)
        if defaults is not None and retired.is_from_earlier_release(defaults):
            defaults = retired.upgraded(defaults)
        block = _without_emptied(written)
        if defaults is not None:
            block = block.over(_without_emptied(defaults))
            if block.get("reward_signals") and not defaults.get("reward_signals"):
                block = block.over(located({"reward_signals": {"extrinsic": {}}}, Place()))
        elif written.get("hyperparameters") and "trainer_type" not in written and _is_in_file(written):
            self.problems.error(written.place, "Add the key 'trainer_type', to say whose hyperparameters these are.")

        if not self.imports and not _is_built_in(block.get("trainer_type", "ppo")):
            return self.behavior_unimported(block)
        try:
            name = self.trainer_type(block.get("trainer_type", "ppo"))
            kind = behavior.hyperparameters_of(name)
        except (ValueError, PacelineError) as error:
            self.problems.error(block.at("trainer_type"), str(error))
            return self.block(
                block,
                behavior.BehaviorSettings,
                {"trainer_type": "ppo", "hyperparameters": attrs.NOTHING, "recipe": None},
            )
        recipes = self.recipes(block, name)
        chosen = frozenset(block.inner("hyperparameters"))
        own_layers = block.inner("network_settings")
        for recipe in reversed(recipes):
            block = block.over(located(RECIPES[recipe].get(name, {}), block.at("recipe")))
        recipe_layers = frozenset(block.inner("network_settings").keys() - own_layers.keys())
        if "num_layers" in recipe_layers and (
            own_layers.get("backbone") or isinstance(own_layers.get("hidden_units"), list)
        ):
            layers = block.inner("network_settings")
            block["network_settings"] = layers.only(layers.keys() - {"num_layers"})
            recipe_layers -= {"num_layers"}
        if yielding := set(_in_the_way(block)) - chosen:
            merged = block.inner("hyperparameters")
            block["hyperparameters"] = merged.only(merged.keys() - yielding)
        if isinstance(block.get("hyperparameters"), Block | None):
            # The defaults may have been written for another algorithm.
            wanted = keys_of(kind).keys() | written.inner("hyperparameters").keys()
            if name in HYPERPARAMETERS:
                wanted |= retired.UPGRADE_STEPS.keys()
            block["hyperparameters"] = block.inner("hyperparameters").only(wanted)
        given = {
            "trainer_type": name,
            "recipe": recipes if len(recipes) > 1 else next(iter(recipes), None),
            "hyperparameters": self.read(block, "hyperparameters", kind),
            "written": frozenset() if is_stored else chosen,
            "recipe_layers": recipe_layers,
        }
        fit_to_buffer(given["hyperparameters"], chosen)
        settings = self.block(block, behavior.BehaviorSettings, given)
        for key, problem in resolve(settings).items():
            self.problems.error(block.inner("hyperparameters").at(key), problem)
        return settings

    def behavior_unimported(self, block: Block) -> Any:
        """Only the algorithm's own code knows its hyperparameters, so they stay a dict."""
        given = {"hyperparameters": _untyped(block.inner("hyperparameters")), "recipe": None}
        return self.block(block, behavior.BehaviorSettings, given)

    def recipes(self, block: Block, trainer_type: str) -> list[str]:
        value = block.get("recipe")
        if value in (None, "None", "none", ""):
            return []
        try:
            names = [values.to_choice(each, RECIPES) for each in (value if isinstance(value, list) else [value])]
        except ValueError as error:
            self.problems.error(block.at("recipe"), f"{error} Several go in brackets, as in [efficient, camera].")
            return []
        for name in names:
            if trainer_type not in RECIPES[name]:
                self.problems.warn(block.at("recipe"), f"The recipe {name} sets nothing for {trainer_type}.")
        return names

    def trainer_type(self, value: Any) -> str:
        if _names_a_class(value):
            return class_name(value)
        name = values.to_word(value)
        return name if name in HYPERPARAMETERS else values.to_choice(value, [*HYPERPARAMETERS, *plugin_names()])


def _without_emptied(behavior: Block) -> Block:
    """A block whose lines are all commented out must not hide those of default_settings or a recipe."""
    emptied = {key for key in ("hyperparameters", "network_settings", "reward_signals") if behavior.get(key) is None}
    return behavior.only(behavior.keys() - emptied)


def _in_the_way(block: Block) -> Iterator[str]:
    """Hyperparameters that rule out another key's value. A recipe's then give way to the default."""
    own = block.inner("hyperparameters")
    memory = block.inner("network_settings").inner("memory")
    with suppress(KeyError, ValueError):  # a bad value is reported where it is read
        if values.to_int(own["batch_size"]) > values.to_int(own["buffer_size"]):
            yield "buffer_size"
    with suppress(KeyError, ValueError):
        if values.to_int(memory["sequence_length"]) > values.to_int(own["batch_size"]):
            yield "batch_size"
    for key in "critic_layer_norm", "normalize_critic_inputs":
        with suppress(KeyError, ValueError):
            if values.to_bool(own[key]) and "shared_critic" in own:
                yield "shared_critic"


def _is_built_in(trainer_type: Any) -> bool:
    return isinstance(trainer_type, str) and values.to_word(trainer_type) in HYPERPARAMETERS


def _names_a_class(value: Any) -> bool:
    """Or was meant to, as with `my_file.MyClass`."""
    return isinstance(value, type) or (isinstance(value, str) and re.search(r":|\.[A-Z]", value) is not None)


def _writer(value: Any) -> str:
    if _names_a_class(value):
        return class_name(value)
    try:
        return values.to_choice(value, get_args(run.TrackerName))
    except ValueError as error:
        raise ValueError(f"{error} TensorBoard is always on, and a writer of your own is module:Class.") from None


def _has_origin(origin: object) -> Callable[[object], bool]:
    return lambda kind: get_origin(kind) is origin


def _as_block(value: Any) -> Block:
    if not isinstance(value, Block):
        raise ValueError(f"Expected indented `key: value` lines, or {{}}, but found {values.describe(value)}.")
    return value


def _is_in_file(behavior: Block) -> bool:
    return bool(behavior.place.file) and behavior.at("hyperparameters").file not in SINGLE_KEYS


def _as_curricula(block: Block) -> Block:
    """A plain number or sampler is a curriculum of one lesson, named after the parameter."""
    curricula = Block(block.place)
    for name, value in block.items():
        is_sampler = not isinstance(value, Block) or value.keys() & keys_of(parameters.SamplerSettings).keys()
        if is_sampler and "curriculum" not in block.inner(name):
            lesson = Block(block.at(name))
            lesson.update(name=name, value=value)
            value = located({"curriculum": [lesson]}, block.at(name))
        curricula.put(name, value, block.at(name))
    return curricula


def _literal(value: Any, choices: tuple[Any, ...]) -> Any:
    by_text = {str(choice): choice for choice in choices}
    return by_text[values.to_choice(value, by_text)]


def _untyped(value: Any) -> Any:
    """For a plug-in's field without a type, YAML's own rules decide."""
    if isinstance(value, dict):
        return {key: _untyped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_untyped(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"-?\d+\.?\d*[eE][-+]?\d+", value):  # which YAML 1.1 takes for text
        return float(value)
    return yaml.safe_load(value) if isinstance(value, str) and value.replace(".", "").lstrip("-").isalnum() else value
