"""Random behaviours, networks and inputs."""

import numpy as np
import onnxruntime
import torch

from paceline.networks.actor import Actor
from paceline.settings import MemorySettings, NetworkSettings
from paceline.settings.behavior import LEAST_IMAGE_SIDES
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec


def vector(size, goal=False):
    return SensorSpec("vector", (size,), goal=goal)


def image(*shape, as_bytes=False, goal=False):
    return SensorSpec("camera", shape, "image", goal, as_bytes)


def entities(count, size):
    return SensorSpec("buffer", (count, size), "entities")


def behavior(*sensors, continuous=0, branches=()):
    return BehaviorSpec(sensors, ActionSpec(continuous, branches))


def memory(size):
    return MemorySettings(sequence_length=4, memory_size=size)


def draw_actor(seed):
    """Any mix and order of sensors, actions and network settings."""
    rng = np.random.default_rng(seed)

    def number(low, high):
        return int(rng.integers(low, high + 1))

    def chance(share):
        return bool(rng.random() < share)

    encoder = list(LEAST_IMAGE_SIDES)[seed % len(LEAST_IMAGE_SIDES)]
    side = LEAST_IMAGE_SIDES[encoder]
    makers = [
        lambda: vector(number(1, 6), goal=chance(0.3)),
        lambda: image(number(1, 4), side + number(0, 9), side + number(0, 9), as_bytes=chance(0.5), goal=chance(0.2)),
        lambda: entities(number(1, 5), number(1, 4)),
    ]
    sensors = [makers[number(0, 2)]() for _ in range(number(1, 4))]
    branches = tuple(number(1, 4) for _ in range(number(0, 3)))
    spec = behavior(*sensors, continuous=number(0 if branches else 1, 3), branches=branches)
    settings = NetworkSettings(
        normalize=chance(0.5),
        hidden_units=[number(3, 20) for _ in range(number(1, 3))] if chance(0.5) else number(3, 20),
        num_layers=number(1, 3),
        vis_encode_type=encoder,
        goal_conditioning_type="hyper" if chance(0.8) else "none",
        memory=memory(2 * number(1, 6)) if chance(0.4) else None,
    )
    return random_actor(spec, settings, squashed=chance(0.4), seed=seed)


def random_actor(spec, settings, squashed=False, seed=0):
    """No bias is left at zero and no normaliser at rest, so that an omitted one shows."""
    torch.manual_seed(seed)
    actor = Actor(spec, settings, squashed)
    with torch.no_grad():
        for name, parameter in actor.named_parameters():
            parameter += torch.randn_like(parameter) * (0.3 if "bias" in name or "body" not in name else 0.02)
    actor.body.normalizers.update([rows * 2 + 1 for rows in observations(spec, 20)])
    return actor


def observations(spec, rows):
    made = []
    for sensor in spec.sensors:
        shape = (rows, *sensor.shape)
        if sensor.kind == "image":
            made.append(torch.randint(256, shape, dtype=torch.uint8) if sensor.as_bytes else torch.rand(shape))
        elif sensor.kind == "entities":
            made.append(torch.randn(shape) * (torch.rand(*shape[:2], 1) < 0.6))
        else:
            made.append(torch.randn(shape))
    return made


def masks(spec, rows):
    """Each branch keeps at least one choice."""
    draws = torch.rand(rows, spec.actions.choices).split(list(spec.actions.branches), 1) if spec.actions.choices else []
    return torch.cat([torch.zeros(rows, 0), *((part > 0.4) | (part == part.amax(1, True)) for part in draws)], 1)


def unity_feed(observed, allowed, remembered):
    feed = {f"obs_{i}": rows / 255 if rows.dtype == torch.uint8 else rows for i, rows in enumerate(observed)}
    return feed | {"action_masks": allowed, "recurrent_in": remembered.unsqueeze(1)}


def run_model(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(model, options)
    values = session.run(None, {each.name: feed[each.name].numpy() for each in session.get_inputs()})
    return {each.name: torch.from_numpy(value) for each, value in zip(session.get_outputs(), values)}
