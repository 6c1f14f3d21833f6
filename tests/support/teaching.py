"""Made-up steps and recordings of them."""

import numpy as np
import torch

from paceline.rewards.signal import Transitions
from paceline_envs.env import Actions, Steps
from paceline_envs.unity.recordings import Recorder


def write_demo(path, spec, episodes, returns=None, paid="rewards"):
    """An episode is a list of decisions (observations, continuous, discrete). Its return comes at its end."""
    recorder = Recorder(len(episodes))
    for episode, total in zip(episodes, returns or [0] * len(episodes)):
        for index, (observations, continuous, discrete) in enumerate([*episode, episode[-1]]):
            done = np.array([index == len(episode)])
            rows = [np.asarray(each, sensor.dtype)[None] for sensor, each in zip(spec.sensors, observations)]
            steps = Steps("Pupil", 0, spec, np.zeros(1, int), rows, np.zeros(1, np.float32), done, np.zeros(1, bool))
            steps = steps._replace(**{paid: np.float32(total) * done})
            recorder.add(steps, Actions(np.array([continuous], np.float32), np.array([discrete], int)))
    recorder.save(path)
    return str(path)


def random_observations(spec, rows):
    shapes = [((rows, *sensor.shape), sensor.as_bytes) for sensor in spec.sensors]
    return tuple((torch.rand(shape) * 255).byte() if as_bytes else torch.rand(shape) for shape, as_bytes in shapes)


def random_demo(path, spec, episodes=2, length=5):
    def decision():
        observations = [each[0].numpy() for each in random_observations(spec, 1)]
        discrete = [int(torch.randint(size, ())) for size in spec.actions.branches]
        return observations, torch.rand(spec.actions.continuous).tolist(), discrete

    return write_demo(path, spec, [[decision() for _ in range(length)] for _ in range(episodes)])


def random_steps(spec, rows):
    one_hots = [torch.eye(size)[torch.randint(size, (rows,))] for size in spec.actions.branches]
    return Transitions(
        observations=random_observations(spec, rows),
        actions=torch.cat([torch.randn(rows, spec.actions.continuous), *one_hots], 1),
        rewards=torch.rand(rows),
        done=torch.zeros(rows),
        next_observations=random_observations(spec, rows),
        mask=torch.ones(rows),
    )


def optimizer_steps(state, path=""):
    if "exp_avg" in state:
        yield path, state["step"]
    for name, part in state.items():
        if isinstance(part, dict):
            yield from optimizer_steps(part, f"{path}/{name}")
