"""What a model from before the game grew is shown, and what becomes of its actions."""

import numpy as np
import pytest

from paceline.inference.playback import Decision
from paceline.settings import MovedSettings
from paceline.studies.scoring.older_models import OlderPolicy
from paceline_envs.errors import PacelineError
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec

OLD = BehaviorSpec(
    (
        SensorSpec("Debug", (2,), role="training"),
        SensorSpec("StackingSensor_size2_VectorSensor_size2", (4,)),
        SensorSpec("Foes", (1, 2), "entities"),
        SensorSpec("Camera", (1, 2, 2), "image"),
    ),
    ActionSpec(1, (2,)),
)


class Witness:
    name = "old.onnx"
    memory_size = 0
    shapes = tuple(sensor.shape for sensor in OLD.sensors)
    actions = OLD.actions

    def act(self, observations, allowed, memory):
        self.seen = observations
        self.allowed = allowed
        return Decision(np.float32([[0.5], [-0.5]]), np.array([[1], [1]]), memory)


def grown(side=2):
    sensors = (
        SensorSpec("Camera", (2, side, side), "image"),
        SensorSpec("Compass", (1,)),
        SensorSpec("Foes", (2, 3), "entities"),
        SensorSpec("StackingSensor_size2_VectorSensor_size3", (6,)),
    )
    return BehaviorSpec(sensors, ActionSpec(2, (3, 2)))


def test_it_sees_what_it_saw_and_acts_within_todays_masks():
    model = Witness()
    moved = MovedSettings(observations={"VectorSensor": ["0", "2"]}, continuous_actions=["1"])
    policy = OlderPolicy(model, OLD, grown(), moved)
    policy.check("Bot", grown())
    shapes = [sensor.shape for sensor in grown().sensors]
    observations = [np.stack([np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)] * 2) for shape in shapes]
    decision = policy.act(observations, np.array([[1, 1, 1, 1, 1], [0, 0, 1, 0, 1]], bool))
    assert [each[0].tolist() for each in model.seen] == [[0, 0], [0, 2, 3, 5], [[0, 1]], [[[0, 1], [2, 3]]]]
    assert model.seen[3].dtype == np.uint8 and model.allowed.tolist() == [[True, True], [False, False]]
    assert decision.continuous.tolist() == [[0, 0.5], [0, -0.5]] and decision.discrete.tolist() == [[1, 0], [2, 1]]


@pytest.mark.parametrize(
    "spec, lost",
    [
        (grown(side=3), "the resolution of 'Camera'"),
        (BehaviorSpec(grown().sensors[1:], OLD.actions), "sensor 'Camera'"),
        (BehaviorSpec(OLD.sensors, ActionSpec(0, (2,))), "old continuous action 0"),
    ],
)
def test_a_game_that_lost_something_is_refused(spec, lost):
    with pytest.raises(PacelineError, match=lost):
        OlderPolicy(Witness(), OLD, spec, MovedSettings())
