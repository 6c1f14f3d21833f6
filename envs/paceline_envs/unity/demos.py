"""Demonstrations: what a teacher saw, and what it did next."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from paceline_envs.env import Steps
from paceline_envs.errors import PacelineError
from paceline_envs.specs import ActionSpec, BehaviorSpec, plain_name, stacked_frames
from paceline_envs.unity import limits
from paceline_envs.unity.behaviors import StepsDecoder, read_action_spec
from paceline_envs.unity.recordings import RECORDED_HERE, Recording, read_recording
from paceline_envs.unity.sensors import ImageLayout

logger = logging.getLogger(__name__)

_COLUMNS = ("continuous", "discrete", "rewards", "done", "interrupted", "first")


@dataclass(frozen=True)
class Demonstrations:
    """One row per decision, in order: an observation, the action that answered it, and what followed.

    To train on them, use `load_demonstrations(path).fitted_to(spec)`.
    """

    source: Path
    behavior: str
    spec: BehaviorSpec
    observations: Sequence[np.ndarray]  # per sensor, [rows, *shape] of its dtype
    continuous: np.ndarray  # float32 [rows, continuous], as the game received them
    discrete: np.ndarray  # int64 [rows, branches]
    rewards: np.ndarray  # float32, with the group's
    done: np.ndarray  # bool: the action ended its episode
    interrupted: np.ndarray  # bool: done because time ran out
    first: np.ndarray  # bool: the row does not follow on from the one before
    branches_known: bool = True  # files leave out actuator components; then `spec` has only the choices seen
    allowed: np.ndarray | None = None  # bool [rows, the game's choices]; None if the game never masked any

    def __len__(self) -> int:
        return len(self.rewards)

    def masks(self) -> np.ndarray:
        """bool [rows, choices], true where the game allowed the choice. The branches must be known."""
        return np.ones((len(self), self.spec.actions.choices), bool) if self.allowed is None else self.allowed

    def taken(self) -> np.ndarray:
        """bool [rows, choices], a one-hot for each branch. The branches must be known.

        Unity does not hold a player to the mask. No policy can repeat a forbidden choice, so its branch is blank.
        """
        taken = np.zeros((len(self), self.spec.actions.choices), bool)
        offsets = np.cumsum((0, *self.spec.actions.branches))[:-1]
        np.put_along_axis(taken, self.discrete + offsets, True, 1)
        return cast(np.ndarray, taken & self.masks())

    def check_fits(self, spec: BehaviorSpec) -> None:
        """Raise unless these can teach a behaviour with that spec."""
        if not self._fits(spec) or not self._masks_fit(spec.actions.choices):
            raise PacelineError(
                f"The demonstrations in {self.source} do not fit the behaviour. They have {self._shapes()}. "
                f"The behaviour has {spec.describe()}. Record them again with the agent as it is now."
            )
        if misreading := self._misreading(spec):
            raise PacelineError(
                f"The demonstrations in {self.source} have the behaviour's sizes, but {misreading}. Record them again "
                "with the agent as it is now."
            )
        if not len(self):
            raise PacelineError(f"The demonstrations in {self.source} hold no complete step. Record a longer one.")

    def fitted_to(self, spec: BehaviorSpec) -> "Demonstrations":
        """Checked against `spec`, and with its types: a camera may have been compressed in only one of the two."""
        demos = self._with_blank_training_sensors(spec)
        demos.check_fits(spec)
        return replace(demos._converted(spec), branches_known=True)

    def _with_blank_training_sensors(self, spec: BehaviorSpec) -> "Demonstrations":
        """Nothing that imitates reads a training sensor, so one that was added or changed spoils no recording."""
        training = {index: sensor for index, sensor in enumerate(spec.sensors) if sensor.role == "training"}
        names = {plain_name(sensor.name) for sensor in training.values()}
        pairs = [pair for pair in zip(self.spec.sensors, self.observations) if plain_name(pair[0].name) not in names]
        if self._fits(spec) or len(pairs) + len(training) != len(spec.sensors):
            return self
        for index, sensor in training.items():
            pairs.insert(index, (sensor, np.zeros((len(self), *sensor.shape), sensor.dtype)))
        sensors, observations = zip(*pairs)
        return replace(self, spec=replace(self.spec, sensors=sensors), observations=observations)

    def with_blank_actions(self, actions: ActionSpec) -> "Demonstrations":
        continuous = np.zeros((len(self), actions.continuous), np.float32)
        discrete = np.zeros((len(self), len(actions.branches)), np.int64)
        spec = replace(self.spec, actions=actions)
        return replace(self, spec=spec, continuous=continuous, discrete=discrete, branches_known=True, allowed=None)

    def doubts(self, behavior: str, spec: BehaviorSpec) -> list[str]:
        """Signs that they are of another agent, which a change of name would explain as well."""
        pairs = [(f"the behaviour '{self.behavior}', not '{behavior}'", self.behavior, behavior)]
        for own, other in zip(self._with_blank_training_sensors(spec).spec.sensors, spec.sensors):
            pairs.append(
                (
                    f"the sensor '{own.name}' where the game has '{other.name}'",
                    plain_name(own.name),
                    plain_name(other.name),
                )
            )
        return [doubt for doubt, one, other in pairs if one not in other and other not in one]

    def _shapes(self) -> str:
        if self.allowed is None or self.branches_known:
            return self.spec.describe()
        return f"{self.spec.describe()} or larger, with {self.allowed.shape[1]} choices in all"

    def _misreading(self, spec: BehaviorSpec) -> str | None:
        """How equal sizes still hold other values. Old recordings name no sensors."""
        own, other = ([sensor.name for sensor in each.sensors] for each in (self.spec, spec))
        if own != other and sorted(own) == sorted(other):
            return (
                f"their sensors are in the order {', '.join(own)}, and the behaviour's in the order {', '.join(other)}"
            )
        for one, two in zip(own, other):
            if one and two and stacked_frames(one) != stacked_frames(two):
                return f"their sensor '{one}' stacks another number of frames than the behaviour's '{two}'"
        return None

    def _fits(self, spec: BehaviorSpec) -> bool:
        own = self.spec.actions
        other = spec.actions
        within = len(own.branches) == len(other.branches) and all(map(int.__le__, own.branches, other.branches))
        return (
            [sensor.shape for sensor in self.spec.sensors] == [sensor.shape for sensor in spec.sensors]
            and own.continuous == other.continuous
            and (own.branches == other.branches if self.branches_known else within)
        )

    def _masks_fit(self, choices: int) -> bool:
        return self.allowed is None or self.allowed.shape[1] == choices

    def _converted(self, spec: BehaviorSpec) -> "Demonstrations":
        observations = list(self.observations)
        for index, (sensor, values) in enumerate(zip(spec.sensors, observations)):
            if values.dtype != sensor.dtype:
                scaled = np.rint(values.clip(0, 1) * 255) if sensor.as_bytes else values / np.float32(255)
                observations[index] = scaled.astype(sensor.dtype)
        return replace(self, spec=spec, observations=observations)


def load_demonstrations(
    path: str | os.PathLike[str], float_image_order: str = "auto", with_actions: bool = True
) -> Demonstrations:
    """A `.demo` file, or all of a folder's in order of name. Without their actions, any fault in those is no matter."""
    path = Path(path)
    loaded = (_load_file(file, float_image_order, with_actions) for file in demo_files(path))
    parts = [part for part in loaded if part is not None]
    if not parts:
        raise PacelineError(f"{path} holds no records. Record the demonstration again.")
    if len(parts) == 1:
        return replace(parts[0], source=path)
    actions, branches_known = shared_actions(parts)
    spec = replace(parts[0].spec, actions=actions)
    choices = masked_choices(parts)
    for part in parts:
        if not part._fits(spec) or not part._masks_fit(actions.choices if branches_known else choices):
            raise PacelineError(
                f"{part.source} has {part._shapes()}, but {parts[0].source} has {parts[0]._shapes()}. "
                "Keep only one behaviour's demonstrations in a folder."
            )
        if misreading := part._misreading(spec):
            raise PacelineError(
                f"{part.source} differs from {parts[0].source}: {misreading}. Keep only one kind in a folder."
            )
        if doubts := part.doubts(parts[0].behavior, spec):
            logger.warning("%s lies beside %s, but is of %s.", part.source, parts[0].source.name, doubts[0])
    observations = [np.concatenate(each) for each in zip(*(part._converted(spec).observations for part in parts))]
    columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS}
    if choices:
        masks = [np.ones((len(part), choices), bool) if part.allowed is None else part.allowed for part in parts]
        columns["allowed"] = np.concatenate(masks)
    return replace(
        parts[0], source=path, spec=spec, observations=observations, branches_known=branches_known, **columns
    )


def shared_actions(parts: Sequence[Demonstrations]) -> tuple[ActionSpec, bool]:
    """The actions of several recordings of one behaviour, and whether the sizes of its branches are certain."""
    if known := [part.spec.actions for part in parts if part.branches_known]:
        return known[0], True
    seen = tuple(map(max, zip(*(part.spec.actions.branches for part in parts))))
    return replace(parts[0].spec.actions, branches=seen), sum(seen) == masked_choices(parts)


def masked_choices(parts: Sequence[Demonstrations]) -> int:
    """The width of the recordings' masks, or 0 if they have none."""
    return next((part.allowed.shape[1] for part in parts if part.allowed is not None), 0)


def demo_files(path: Path) -> list[Path]:
    try:
        files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".demo") if path.is_dir() else [path]
    except OSError as error:
        raise PacelineError(f"Cannot read the demonstrations in {path}: {error}") from error
    if not files or not os.path.isfile(files[0]):
        raise PacelineError(
            f"There is no demonstration at {os.path.abspath(path)}. Give a .demo file or a folder that holds some."
        )
    return files


def decode_records(recording: Recording, float_image_order: str = "auto") -> Steps:
    """Every record's observations, mask, reward and flags, as they stand in the file."""
    entries = [record.info for record in recording.records]
    # Masks also cover the branches that the file leaves out, so they are read as one branch of their own width.
    widths = {len(entry.forbidden) for entry in entries if entry.forbidden and not entry.done}
    if len(widths) > 1:
        raise PacelineError("Its action masks are not all of one size.")
    masked = ActionSpec(branches=tuple(widths))

    def decode(some: Sequence[Any], channels_last: bool) -> Steps:
        layout = ImageLayout(floats_channels_last=channels_last)
        return StepsDecoder(recording.brain.name, masked, some[0], layout, limits.DEMO_DECODED_BYTES).decode(some)

    if RECORDED_HERE in recording.brain.notes or float_image_order != "auto":
        return decode(entries, float_image_order == "hwc" and RECORDED_HERE not in recording.brain.notes)
    # A file does not name its package, on which the order of float images depends. The wrong order scrambles them.
    sample = entries[:: len(entries) // 32 + 1]
    return decode(entries, _roughness(decode(sample, True)) <= _roughness(decode(sample, False)))


def decode_actions(records: Sequence[Any], declared: ActionSpec) -> tuple[np.ndarray, np.ndarray]:
    """The records' continuous and discrete actions, from the new fields or the old."""
    continuous = []
    discrete = []
    for action in (record.action for record in records):
        old = [] if action.continuous or action.discrete else action.deprecated[:]
        continuous.append(action.continuous[:] or (old if declared.continuous else []))
        discrete.append(action.discrete[:] or ([] if declared.continuous else old))
    widths = set(zip(map(len, continuous), map(len, discrete))) or {(declared.continuous, len(declared.branches))}
    if len(widths) > 1:
        raise PacelineError("Its actions are not all of one size.")
    count, branches = widths.pop()
    choices = np.array(discrete, np.float64).reshape(len(records), branches)
    _check_choices(choices, declared.branches if branches == len(declared.branches) else None)
    return np.array(continuous, np.float32).reshape(len(records), count), choices.astype(np.int64)


def _check_choices(choices: np.ndarray, branches: tuple[int, ...] | None) -> None:
    for index, column in enumerate(choices.T):
        size = branches[index] if branches else limits.ACTION_VALUES
        outside = column[~((column >= 0) & (column < size))]
        if len(outside):
            sizes = f" {list(branches)}" if branches else ""
            raise PacelineError(
                f"It has actions outside its branches{sizes}: branch {index} holds the choice {outside[0]:g}, and "
                f"{len(outside):,} steps in all hold one that this branch lacks. Choices count from 0, and stay below "
                "the branch's size. Mend the agent's Heuristic or that size, and record again."
            )


def _branches(declared: ActionSpec, discrete: np.ndarray, choices: int) -> tuple[tuple[int, ...], bool]:
    """Their sizes, and whether those are certain. `choices` is the width of the masks, or 0."""
    is_declared = discrete.shape[1] == len(declared.branches)
    branches = declared.branches if is_declared else tuple((discrete.max(0, initial=0) + 1).tolist())
    if choices and (choices < sum(branches) or (is_declared and choices != sum(branches))):
        raise PacelineError(f"Its action masks cover {choices} choices, which does not fit branches {list(branches)}.")
    if choices and len(branches) == 1:
        return (choices,), True
    return branches, is_declared or choices == sum(branches)


def _load_file(path: Path, float_image_order: str, with_actions: bool) -> Demonstrations | None:
    try:
        with path.open("rb") as file:
            recording = read_recording(file)
        return _pair(path, recording, float_image_order, with_actions) if recording.records else None
    except (PacelineError, OSError, MemoryError) as error:
        raise PacelineError(f"Cannot read the demonstration {path}. {str(error) or 'It is too large.'}") from error


def _pair(path: Path, recording: Recording, float_image_order: str, with_actions: bool) -> Demonstrations:
    if not with_actions:
        for record in recording.records:
            record.info.ClearField("forbidden")
    steps = decode_records(recording, float_image_order)
    declared = read_action_spec(recording.brain)
    rows = np.flatnonzero(~steps.done[:-1] & (steps.ids[:-1] == steps.ids[1:]))
    # The action that answered a record is in the next one. Files converted from Unity's first format have it in the
    # same one, and show that by a last record without any.
    ahead = 1 if recording.records[-1].action.ByteSize() else 0
    if with_actions:
        continuous, discrete = decode_actions([recording.records[row + ahead] for row in rows], declared)
    else:
        continuous = np.zeros((len(rows), 0), np.float32)
        discrete = np.zeros((len(rows), 0), np.int64)
        declared = ActionSpec()
    choices = steps.spec.actions.choices if discrete.size else 0
    branches, branches_known = _branches(declared, discrete, choices)
    rewards = steps.total_rewards
    finite = np.isfinite(continuous).all(1) & np.isfinite(rewards[rows + 1])
    for values in (values for values in steps.observations if values.dtype != np.uint8):
        finite &= np.isfinite(values).all(tuple(range(1, values.ndim)))[rows]
    if not finite.all():
        logger.warning("Skipping %d steps of %s that hold NaN or infinity.", np.count_nonzero(~finite), path)
    rows = rows[finite]
    return Demonstrations(
        source=path,
        behavior=steps.behavior,
        spec=BehaviorSpec(steps.spec.sensors, ActionSpec(continuous.shape[1], branches)),
        observations=[values[rows] for values in steps.observations],
        continuous=continuous[finite],
        discrete=discrete[finite],
        rewards=rewards[rows + 1],
        done=steps.done[rows + 1],
        interrupted=steps.interrupted[rows + 1],
        first=np.diff(rows, prepend=-2) > 1,
        branches_known=branches_known,
        allowed=steps.allowed[rows] if choices and steps.allowed is not None else None,
    )


def _roughness(steps: Steps) -> float:
    """How much neighbouring pixels of the float images differ."""
    images = [values for values in steps.observations if values.ndim == 4 and values.dtype != np.uint8]
    bounded = [np.nan_to_num(values, posinf=0, neginf=0).astype(np.float64) for values in images]
    return float(sum(np.abs(np.diff(values, axis=axis)).sum() for values in bounded for axis in (2, 3)))
