"""Recording a model's play as a demonstration, and summarising one."""

import logging
from pathlib import Path

import numpy as np

from paceline.inference.scoring import look, play
from paceline.studies.scoring.playing import PlaySettings
from paceline_envs.errors import EnvStopped, PacelineError
from paceline_envs.unity.demos import Demonstrations
from paceline_envs.unity.recordings import Recorder

logger = logging.getLogger(__name__)


def record(model: Path, settings: PlaySettings, path: Path, force: bool = False) -> None:
    if path.suffix != ".demo" or path.is_dir():
        raise PacelineError(f"{path} is not the name of a .demo file. Give the file to write, such as teacher.demo.")
    if path.exists() and not force:
        raise PacelineError(f"{path} already exists. Choose another name, or replace it with --force.")
    models = settings.models(model)
    settings, only = settings.as_trained([models]), settings.behavior
    if not models.is_lone_file and only not in models.models and (only or len(models.models) > 1):
        raise PacelineError(f"{model} has models for {', '.join(models.models)}. Choose one with --behavior.")
    episodes = settings.episodes
    limit = settings.step_limit
    recorder = Recorder(episodes, limit)
    with settings.game() as env:
        others = settings.policies(models, look(env) if models.is_lone_file else {}, only)
        name = only or next(iter(others))
        teacher = others.pop(name)
        try:
            play(env, {name: teacher}, episodes, others=others, step_limit=limit, on_step=recorder.add)
        except (KeyboardInterrupt, EnvStopped):
            if recorder.is_empty:
                raise
            logger.info("Play ended early. Saving what was recorded.")
    recorder.save(path)


def describe(demos: Demonstrations) -> str:
    lines = [f"{demos.source}: {len(demos):,} steps of {demos.behavior}", f"  {demos.spec.describe()}"]
    if not len(demos):
        return "\n".join(lines)
    starts = np.flatnonzero(demos.first)
    returns = np.add.reduceat(demos.rewards.astype(np.float64), starts)
    lines.append(
        f"  Episodes: {len(starts):,} ({np.count_nonzero(demos.done):,} finished), "
        f"{len(demos) / len(starts):.1f} steps on average"
    )
    lines.append(f"  Return: mean {returns.mean():.3f}, from {returns.min():.3f} to {returns.max():.3f}")
    for index, values in enumerate(demos.continuous.T):
        lines.append(f"  Continuous {index}: mean {values.mean():.3f}, from {values.min():.3f} to {values.max():.3f}")
    for index in range(len(demos.spec.actions.branches)):
        lines += _describe_branch(demos, index)
    if demos.allowed is not None and not demos.branches_known:
        lines.append(f"  Its masks cover {demos.allowed.shape[1]} choices, so some branches are larger than this.")
    if np.abs(demos.continuous).max(initial=0) > 1:
        lines.append("  Some continuous actions are outside -1..1, which a policy cannot reach. Scale the heuristic's.")
    return "\n".join(lines)


def _describe_branch(demos: Demonstrations, index: int) -> list[str]:
    column = demos.discrete[:, index]
    start = sum(demos.spec.actions.branches[:index])
    masks = demos.allowed if demos.branches_known else None
    shares = []
    forbidden = 0
    for choice, count in zip(*np.unique(column, return_counts=True)):
        share = f"{choice}: {count / len(demos):.0%}"
        if masks is not None and not (allowed := masks[:, start + choice]).all():
            taken = column == choice
            forbidden += int(np.count_nonzero(taken & ~allowed))
            share += f" ({taken[allowed].mean():.0%} when allowed)" if allowed.any() else " (never allowed)"
        shares.append(share)
    lines = [f"  Branch {index}: {', '.join(shares)}"]
    if forbidden:
        lines.append(f"    {forbidden:,} steps take a choice that was masked. No policy can, so it is not imitated.")
    return lines
