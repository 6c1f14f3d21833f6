"""Checks against `mlagents` 1.1.0, run in its own Python, which also has the oldest grpcio and protobuf we accept."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import paceline_envs
from paceline_envs.env import Actions
from paceline_envs.scenes.player import write_build
from paceline_envs.unity.recordings import Recorder
from support import unity_game as game
from support.unity_game import CHANNELS_FIRST, KEY, agent, brain, observation, png, request

pytestmark = pytest.mark.peer

DECODE = """
import numpy as np
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.rpc_utils import behavior_spec_from_proto, steps_from_proto

output, reply = UnityMessageProto.FromString(given[0]).unity_output, UnityMessageProto.FromString(given[1])
(key, listing), = output.rl_output.agentInfos.items()
spec = behavior_spec_from_proto(output.rl_initialization_output.brain_parameters[0], listing.value[0])
deciding, ending = steps_from_proto(listing.value, spec)
result = {
    "parts": [
        [np.array(each).tolist() for each in (part.agent_id, part.reward, part.group_id, part.group_reward, *part.obs)]
        for part in (deciding, ending)
    ],
    "forbidden": [mask.tolist() for mask in deciding.action_mask],
    "interrupted": ending.interrupted.tolist(),
    "actions": [
        (list(action.continuous_actions), list(action.discrete_actions))
        for action in reply.unity_input.rl_input.agent_actions[key].value
    ],
}
"""

READ_DEMO = """
from mlagents.trainers.buffer import BufferKey
from mlagents.trainers.demo_loader import demo_to_buffer
from mlagents.trainers.trajectory import ObsUtil

spec, buffer = demo_to_buffer(given, 1)
observations = ObsUtil.from_buffer(buffer, len(spec.observation_specs))
result = {
    "branches": spec.action_spec.discrete_branches,
    "observations": [[row.tolist() for row in rows] for rows in observations],
    "discrete": [list(row) for row in buffer[BufferKey.DISCRETE_ACTION]],
}
"""

SERVE = """
import numpy as np
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel
from paceline_envs.env import Actions
from paceline_envs.options import EnvOptions
from paceline_envs.unity import server
from paceline_envs.unity.env import UnityEnv

build, kind = given
server.DirectServer = getattr(server, kind)
statistics, port, result = StatsSideChannel(), 0, []
for _ in range(2):
    env = UnityEnv(EnvOptions(path=build, port=port, args=("--scene", "ball,camera", "--ragged")), [statistics])
    env.reset()
    behaviors, port = set(), env.port
    for _ in range(120):
        while (request := env.receive(1)) is None:
            pass
        behaviors.update(steps.behavior for steps in request)
        sizes = [((~steps.done).sum(), steps.spec.actions) for steps in request]
        env.send([Actions(np.zeros((n, a.continuous)), np.zeros((n, len(a.branches)), int)) for n, a in sizes])
    env.close()
    heard = "Scene/Return" in statistics.get_and_reset_stats()
    result.append((type(env._server).__name__, behaviors, heard, env.player.exit_status))
"""


@pytest.fixture
def peer(peer_python, tmp_path):
    def run(code, given):
        (tmp_path / "given").write_bytes(pickle.dumps(given))
        program = f"import pickle\ngiven = pickle.load(open('given', 'rb'))\n{code}"
        program += "with open('result', 'wb') as file: pickle.dump(result, file)"
        environment = os.environ | {"PYTHONPATH": str(Path(paceline_envs.__file__).parents[1])}
        subprocess.run([peer_python, "-B", "-c", program], cwd=tmp_path, env=environment, check=True, timeout=120)
        return pickle.loads((tmp_path / "result").read_bytes())

    return run


def random_sensors(random):
    pixels = random.integers(0, 256, (6, 4, 5), np.uint8)
    two_files = png(pixels[:3]) + png(pixels[3:])
    return [
        observation((7,), random.normal(size=7)),
        observation((3, 2), random.normal(size=6), properties=(4, 1)),
        observation((2, 4, 5), random.random(40), properties=CHANNELS_FIRST),
        observation((3, 4, 5), png=png(pixels[:3]), properties=CHANNELS_FIRST),
        observation((1, 4, 5), png=png(pixels[:3]), properties=CHANNELS_FIRST),
        observation((5, 4, 5), png=two_files, properties=CHANNELS_FIRST),
        observation((3, 4, 5), png=two_files, properties=CHANNELS_FIRST, mapping=(0, 0, 0, 1, 2, -1)),
    ]


def assert_same_observations(sensor, ours, theirs):
    # A mean of colour planes is rounded to a byte here.
    scale, tolerance = (255, 0.5001 / 255) if sensor.as_bytes else (1, 0)
    np.testing.assert_allclose(ours / scale, theirs, rtol=0, atol=tolerance)


def test_both_decoders_give_the_same_arrays(peer):
    random, agents = np.random.default_rng(0), []
    for id in range(0, 400, 10):
        done = id % 30 == 10
        extras = {"reward": random.normal() * (id % 20), "group": id % 3, "group_reward": id % 7}
        extras["forbidden"] = random.random(203) < 0.5 if id % 40 else ()
        agents.append(agent(id, *random_sensors(random), done=done, interrupted=done and id > 200, **extras))
    data, talk = request({KEY: agents}, [brain(KEY, 2, (3, 200))]), game.conversation("4.1.0")
    (steps,) = game.tell(talk, data)
    deciding = np.count_nonzero(~steps.done)
    actions = Actions(random.random((deciding, 2), np.float32), random.integers(0, (3, 200), (deciding, 2)))

    theirs = peer(DECODE, (data, talk.answer([actions])))
    for rows, part in zip((~steps.done, steps.done), theirs["parts"], strict=True):
        columns = steps.ids, steps.rewards, steps.group_ids, steps.group_rewards
        assert [column[rows].tolist() for column in columns] == part[:4]
        for sensor, values, expected in zip(steps.spec.sensors, steps.observations, part[4:], strict=True):
            assert_same_observations(sensor, values[rows], expected)
    np.testing.assert_array_equal(~steps.allowed[~steps.done], np.hstack(theirs["forbidden"]))
    assert steps.interrupted[steps.done].tolist() == theirs["interrupted"]
    assert theirs["actions"] == list(zip(actions.continuous.tolist(), actions.discrete.tolist()))


def test_its_reader_accepts_our_recordings(peer, tmp_path):
    random, recorder, seen = np.random.default_rng(0), Recorder(1), []
    for step in range(5):
        entry = agent(3, *random_sensors(random), done=step == 4, forbidden=(0, 0, 0, 0, 1))
        seen.append(game.decode([entry], 1, (5,), package="4.1.0"))
        recorder.add(seen[-1], Actions(np.zeros((1, 1)), np.array([[step]])))
    recorder.save(tmp_path / "ours.demo")
    theirs = peer(READ_DEMO, str(tmp_path / "ours.demo"))
    assert (theirs["branches"], theirs["discrete"]) == ((5,), [[0], [0], [1], [2]])
    for index, sensor in enumerate(seen[0].spec.sensors):
        ours = np.concatenate([steps.observations[index] for steps in seen[:-1]])
        assert_same_observations(sensor, ours, theirs["observations"][index])


@pytest.mark.parametrize("kind", ["DirectServer", "ThreadedServer"])
def test_the_bridge_runs_beside_it_and_takes_its_side_channels(peer, tmp_path, kind):
    assert peer(SERVE, (str(write_build(tmp_path)), kind)) == [(kind, {"Ball", "Camera"}, True, 0)] * 2
