"""From a config and the flags to RunSettings. A flag beats the file, which beats the default."""

import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from paceline.settings.assignments import assigned
from paceline.settings.behavior import RANDOM, SCRIPTED, BehaviorSettings
from paceline.settings.blocks import BlockReader
from paceline.settings.checks import check_names
from paceline.settings.document import check_limits, read_document
from paceline.settings.problems import Block, Place, Problems, located, shorten
from paceline.settings.run import EnvSettings, RunSettings
from paceline.settings.starting import choose_start
from paceline_envs.options import EDITOR_PORT

logger = logging.getLogger(__name__)

MAX_BEHAVIORS = 1000
PRE_1_0 = (
    "This config has the layout of ML-Agents before 1.0. To convert it:\n"
    "  - rename `default` to `default_settings`, and put the other blocks under `behaviors`\n"
    "  - rename `trainer` to `trainer_type`\n"
    "  - move batch_size, buffer_size, learning_rate, beta, epsilon, lambd and num_epoch under `hyperparameters`\n"
    "  - move normalize, hidden_units, num_layers and vis_encode_type under `network_settings`\n"
    "  - delete use_recurrent; if it was true, put sequence_length and memory_size under `network_settings.memory`\n"
    "  - move gamma under `reward_signals.extrinsic`\n"
    "Or run `paceline init` for a new config, and copy your values into it."
)


def read_settings(
    source: str | Path | Mapping[str, Any] | None,
    overrides: Mapping[str, Any] | None = None,
    *,
    require_files: bool = False,
    imports: bool = True,
) -> RunSettings:
    """Raises one PacelineError that lists every problem.

    `overrides` is nested like the file or has dotted keys, and may also hold `deterministic`. A missing file is a
    warning, or with `require_files` an error. Settings from a run's own files are read without `imports`: they can
    describe a run with any algorithm, but not train it, so the files that it learned from need not exist.
    """
    problems = Problems()
    is_file = isinstance(source, str | Path)
    written, flags = _written_and_flags(source, overrides, problems)
    document = _merged(written, flags)
    reader = BlockReader(problems, imports)
    settings: RunSettings = reader.block(document, RunSettings, _read_behaviors(document, reader))
    settings.source = str(source) if is_file else "the config" if settings.behaviors else None
    settings.deterministic = bool(flags.get("deterministic"))
    for behavior in (settings.default_settings, *settings.behaviors.values()):
        if behavior and settings.deterministic:
            behavior.network_settings.deterministic = True
    check_names(settings, document, problems)
    choose_start(settings, written.inner("checkpoint_settings"), flags.inner("checkpoint_settings"), problems)
    _check_editor_port(settings.env_settings, document, flags.inner("env_settings"), problems)
    for place, kind, path in _named_files(settings, document):
        if imports and path and not os.path.exists(path):
            report = problems.error if require_files and not settings.checkpoint_settings.inference else problems.warn
            report(place, f"There is no {kind} at '{shorten(path, 200)}'. The working folder is {Path.cwd()}.")
    problems.finish()
    _mention_pauses(settings, document)
    return settings


def read_config(source: str | Path | Mapping[str, Any] | None, overrides: Mapping[str, Any] | None) -> Block:
    """The keys as they were written, with the overrides in place. `read_settings` checks them."""
    return _merged(*_written_and_flags(source, overrides, Problems()))


def _merged(written: Block, flags: Block) -> Block:
    document = flags.only(flags.keys() - {"deterministic"}).over(written)
    if flags.inner("env_settings").get("attach") and "env_path" not in flags.inner("env_settings"):
        document["env_settings"].pop("env_path", None)
    if flags.inner("env_settings").get("env_path") and "attach" not in flags.inner("env_settings"):
        document["env_settings"].pop("attach", None)
    return document


def _written_and_flags(
    source: str | Path | Mapping[str, Any] | None, overrides: Mapping[str, Any] | None, problems: Problems
) -> tuple[Block, Block]:
    """The config with the overrides' dotted keys set in it, and the other overrides."""
    for given in source, overrides:
        check_limits(given, Place(), problems)
    written = (
        read_document(Path(source), problems) if isinstance(source, str | Path) else located(source or {}, Place())
    )
    _refuse_old_layout(written, problems)
    flags: Block = located(overrides or {}, Place())
    dotted = [key for key in flags if "." in key]
    for key in dotted:
        written = assigned(written, key, flags[key], flags.at(key), problems)
    flags = flags.only(flags.keys() - set(dotted))
    if overrides:
        check_limits(flags.over(written), Place(), problems)
    return written, flags


def _refuse_old_layout(document: Block, problems: Problems) -> None:
    for parent in (document, document.inner("behaviors")):
        for name in parent:
            block = parent.inner(name)
            is_flat = "batch_size" in block and not block.keys() & {"trainer_type", "hyperparameters"}
            if is_flat and ("trainer" in block or (parent is document and "behaviors" not in document)):
                problems.stop(parent.at(name), PRE_1_0)


def _read_behaviors(document: Block, reader: BlockReader) -> dict[str, Any]:
    problems = reader.problems
    listed = document.inner("behaviors")
    for key in ("default_settings", "behaviors"):
        if not isinstance(document.get(key), Block | None):
            problems.error(document.at(key), "Expected indented `key: value` lines, without dashes.")
    if len(listed) > MAX_BEHAVIORS:
        problems.stop(listed.place, f"A config may list {MAX_BEHAVIORS:,} behaviours.")
    defaults = document["default_settings"] if isinstance(document.get("default_settings"), Block) else None
    behaviors = {}
    for name, block in listed.items():
        if isinstance(block, Block):
            behaviors[name] = reader.behavior(block, defaults)
        else:
            problems.error(listed.at(name), "Indent the behaviour's settings under its name, or write {} for defaults.")
    default_settings = None if defaults is None else reader.behavior(defaults, defaults)
    return {"behaviors": behaviors, "default_settings": default_settings}


def _check_editor_port(env: EnvSettings, document: Block, flags: Block, problems: Problems) -> None:
    chosen = "base_port" in flags or env.base_port != EnvSettings().base_port  # saved configs spell out the default
    if chosen and env.base_port != EDITOR_PORT and not env.env_path and not env.attach:
        problems.warn(
            document.inner("env_settings").at("base_port"),
            f"This is ignored: the Editor connects to port {EDITOR_PORT}. If you have changed Editor Port in Unity's "
            "Project Settings > ML-Agents, add --attach 1 to listen there.",
        )


def _behaviors_as_written(settings: RunSettings, document: Block) -> Iterator[tuple[BehaviorSettings, Block]]:
    defaults = document.inner("default_settings")
    if settings.default_settings and not settings.behaviors:
        yield settings.default_settings, defaults
    for name, behavior in settings.behaviors.items():
        yield behavior, document["behaviors"][name].over(defaults)


def _named_files(settings: RunSettings, document: Block) -> Iterator[tuple[Place, str, str]]:
    for behavior, block in _behaviors_as_written(settings, document):
        if behavior.behavioral_cloning:
            yield block.inner("behavioral_cloning").at("demo_path"), "recording", behavior.behavioral_cloning.demo_path
        path = getattr(behavior.reward_signals.get("gail"), "demo_path", "")
        yield block.inner("reward_signals").inner("gail").at("demo_path"), "recording", path
        for path in getattr(behavior.self_play, "fixed_opponents", None) or ():
            if path not in (RANDOM, SCRIPTED):
                yield block.inner("self_play").at("fixed_opponents"), "model or run's folder", path


def _mention_pauses(settings: RunSettings, document: Block) -> None:
    for behavior, block in _behaviors_as_written(settings, document):
        if not behavior.threaded and block.at("threaded").line and not settings.checkpoint_settings.inference:
            place = block.at("threaded")._replace(path="")
            logger.info(f"{place}: `threaded: false` pauses the game for each update. Delete it to remove the pauses.")
            return
