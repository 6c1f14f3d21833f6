"""Gymnasium spaces as a behaviour's sensors and actions."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from paceline_envs.adapters.common import Row
from paceline_envs.env import Actions, Steps
from paceline_envs.errors import PacelineError
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec

Path = tuple[Any, ...]  # the keys and indices that lead to one part of a Dict or Tuple
MASK: Path = ("action_mask",)  # where PettingZoo environments put it, by convention


class Spaces:
    """Converts between a list of agents' values in an observation and an action space, and arrays."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self._action_space = action_space
        self._action_parts = [part for _, part in _parts(action_space)]
        self._branches = [_branches(part) for part in self._action_parts]
        continuous = sum(int(np.prod(part.shape)) for part in self._action_parts if isinstance(part, spaces.Box))
        actions = ActionSpec(continuous, sum(self._branches, ()))
        self._scales = [_scale(part) if isinstance(part, spaces.Box) else None for part in self._action_parts]
        parts = dict(_parts(observation_space))
        self._masked = len(parts) > 1 and MASK in parts and parts[MASK].shape == (actions.choices,)
        self._sensors = {
            path: _sensor(".".join(map(str, path)) or "observation", part)
            for path, part in parts.items()
            if not (self._masked and path == MASK)
        }
        self.spec = BehaviorSpec(tuple(sensor for sensor, _ in self._sensors.values()), actions)

    def steps(self, behavior: str, rows: Sequence[Row]) -> Steps:
        ids, values, rewards, done, interrupted = zip(*rows)
        return Steps(
            behavior,
            0,
            self.spec,
            np.array(ids, np.int64),
            [convert(_pick(values, path)) for path, (_, convert) in self._sensors.items()],
            np.array(rewards, np.float32),
            np.array(done, bool),
            np.array(interrupted, bool),
            np.array(_pick(values, MASK), bool) if self._masked else None,
        )

    def actions(self, actions: Actions) -> Sequence[Any]:
        """Each agent's action, with continuous values stretched from -1..1 to the space's bounds."""
        (continuous, discrete), columns = actions, []
        for part, branches, scale in zip(self._action_parts, self._branches, self._scales):
            if scale is None:
                values, discrete = discrete[:, : len(branches)], discrete[:, len(branches) :]
                values = values.reshape(len(values), *part.shape) + getattr(part, "start", 0)
            else:
                middle, reach = scale
                values, continuous = continuous[:, : middle.size], continuous[:, middle.size :]
                values = middle + reach * values.reshape(len(values), *part.shape)
                values = np.minimum(np.maximum(values, part.low), part.high)
            columns.append(values.tolist() if isinstance(part, spaces.Discrete) else values.astype(part.dtype))
        if self._action_parts[0] is self._action_space:
            return columns[0]
        return [_assemble(self._action_space, iter(row)) for row in zip(*columns)]


def _parts(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(part, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise PacelineError(f"The space {space} has no fixed size. Wrap the environment to give a Box in its place.")


def _assemble(space: Space[Any], values: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, values) for part in space)
    return next(values)


def _pick(values: Sequence[Any], path: Path) -> Sequence[Any]:
    return [functools.reduce(operator.getitem, path, value) for value in values] if path else values


def _branches(space: Any) -> tuple[int, ...]:
    if isinstance(space, spaces.Box):
        return ()
    if isinstance(space, spaces.MultiBinary):
        return (2,) * int(np.prod(space.shape))
    return tuple(np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist())


def _scale(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The middle and half-width of each dimension. One without two bounds is left at -1..1."""
    bounded = space.bounded_below & space.bounded_above
    low, high = np.where(bounded, space.low, -1.0) / 2, np.where(bounded, space.high, 1.0) / 2
    return np.asarray(high + low), np.asarray(high - low)


def _sensor(name: str, space: Any) -> tuple[SensorSpec, Callable[[Sequence[Any]], np.ndarray]]:
    """A sensor, and the function that stacks a list of the space's values for it."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = _branches(space)
        offsets = np.cumsum((0, *sizes[:-1])) - np.ravel(space.start)

        def one_hot(values: Sequence[Any]) -> np.ndarray:
            rows = np.zeros((len(values), sum(sizes)), np.float32)
            np.put_along_axis(rows, np.reshape(values, (len(values), -1)).astype(np.int64) + offsets, 1, 1)
            return rows

        return SensorSpec(name, (sum(sizes),)), one_hot
    shape = space.shape
    as_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8 and bool((space.high == 255).all())
    if as_bytes and len(shape) == 2:
        shape = (1, *shape)
    if len(shape) != 3 or sorted(shape)[1] < 5:  # no convolution fits a side below 5
        size = int(np.prod(shape))
        return SensorSpec(name, (size,)), lambda values: np.array(values, np.float32).reshape(-1, size)
    order = (0, 3, 1, 2) if shape[2] < shape[0] or shape[0] == shape[1] != shape[2] else (0, 1, 2, 3)
    sensor = SensorSpec(name, tuple(shape[axis - 1] for axis in order[1:]), "image", as_bytes=as_bytes)
    return sensor, lambda values: np.array(values, sensor.dtype).reshape(-1, *shape).transpose(order).copy()
