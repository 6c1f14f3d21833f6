from dataclasses import replace

import numpy as np
import pytest

from paceline.run.building import warn_of_dimmed_grids
from paceline_envs.errors import PacelineError
from support.unity_game import CHANNELS_FIRST, CHANNELS_LAST, agent, decode, observation, png


def red(value, height=4, width=4):
    return png(np.stack([np.full((height, width), plane, np.uint8) for plane in (value, 0, 0)]))


def seen(name, data, shape=(1, 4, 4), mapping=(), properties=CHANNELS_FIRST):
    return decode([agent(0, observation(shape, png=data, properties=properties, mapping=mapping, name=name))])


@pytest.mark.parametrize(
    ("name", "value"), [("GridSensor-OneHot", 255), ("Eyes-OneHot", 255), ("GridSensor-Count", 255), ("GridCamera", 85)]
)
def test_a_one_tag_grid_keeps_its_value_and_a_grey_camera_is_averaged(name, value):
    assert np.unique(seen(name, red(255)).observations[0]).tolist() == [value]


def test_a_stacked_one_too():
    steps = seen("StackingSensor_size2_Eyes-OneHot", red(30) + red(255), (2, 4, 4), (0, 0, 0, 1, 1, 1))
    assert steps.observations[0][0, :, 0, 0].tolist() == [30, 255]
    assert steps.spec.sensors[0].one_tag_grid


@pytest.mark.parametrize(("shape", "properties"), [((1, 6, 4), CHANNELS_FIRST), ((6, 4, 1), CHANNELS_LAST)])
def test_a_grid_that_is_not_square_is_explained(shape, properties):
    with pytest.raises(PacelineError, match=r"'Eyes-OneHot'.*not square.*Grid Size"):
        seen("Eyes-OneHot", red(255, 4, 6), shape, properties=properties)


def test_only_a_run_that_was_trained_on_a_third_is_warned(caplog):
    spec = seen("Eyes-OneHot", red(255)).spec
    old = spec.as_dict()
    del old["sensors"][0]["one_tag_grid"]
    warn_of_dimmed_grids(spec, {"spec": spec.as_dict()}, "Bot")
    warn_of_dimmed_grids(
        replace(spec, sensors=seen("Eyes-OneHot", red(9), (3, 4, 4)).spec.sensors), {"spec": old}, "Bot"
    )
    assert not caplog.messages
    for state in {"spec": old}, {"Policy": {}}:  # ours, and ML-Agents'
        warn_of_dimmed_grids(spec, state, "Bot")
    assert len(caplog.messages) == 2
    assert "a third of the values that its grid sensor 'Eyes-OneHot'" in caplog.messages[0]
