import pytest
import torch

from paceline.algorithms.imitation.rewarded_cloning import leads
from paceline.inference.playback import Policy
from paceline.inference.scoring import play
from paceline.run.launch import train
from paceline.settings.reader import read_settings
from paceline.workers.messages import NO_LESSON
from paceline_envs.errors import PacelineError
from support.lock_game import Lock
from support.teaching import write_demo
from support.trajectories import Script, build, experience_of, row, spec_with

SPEC = spec_with(0, (2,))


def pupil(tmp_path, returns, trainer_type="ppo", paid="rewards", **keys):
    """Recorded episode i takes the choice i, twice."""
    episodes = [[([[1]], [], [choice])] * 2 for choice in range(len(returns))]
    demo = write_demo(tmp_path / "a.demo", SPEC, episodes, returns, paid)
    cloning = {"demo_path": demo, "use_rewards": True, **keys}
    return build(trainer_type, SPEC, behavioral_cloning=cloning, hyperparameters={"learning_rate": 0.01})


def episodes(count, length, time_horizon=64):
    """Each returns its length."""
    script = Script(time_horizon, spec=SPEC)
    for _ in range(count):
        script.episode(length)
    return script


def gradient_steps(algorithm):
    return algorithm.cloning.state_dict()["optimizer"]["step"]


@pytest.mark.parametrize(
    ("own", "expected"), [(0, [1, 1, 0, 0]), (2, [0.5, 0, 0, 0]), (-4, [1, 1, 1, 0.5]), (9, [0] * 4)]
)
def test_leads_by_hand(own, expected):
    assert leads(torch.tensor([4.0, 1, 0, -2]), own).tolist() == pytest.approx(expected)


def test_a_new_policy_copies_all_until_its_own_returns_are_known(tmp_path):
    ppo = pupil(tmp_path, [8, 2])
    experience_of(ppo, episodes(16, 4, time_horizon=3))
    assert ppo.cloning.weights().tolist() == pytest.approx([0.75, 0.75, 0.5, 0.5])
    experience_of(ppo, episodes(16, 4))
    assert ppo.cloning.weights().tolist() == pytest.approx([0.5, 0.5, 0, 0])


def test_an_episode_whose_beginning_was_dropped_is_not_a_return(tmp_path):
    ppo = pupil(tmp_path, [8, 2])
    batch = episodes(2, 4).take()
    batch.info.lessons[0] = NO_LESSON
    ppo.process_trajectories(batch, 0, True)
    assert list(ppo.cloning.own_returns) == [4]


def test_only_the_better_episode_is_learned(tmp_path):
    ppo = pupil(tmp_path, [1, 8])
    experience_of(ppo, episodes(48, 2))
    ppo.cloning.update(0)
    assert gradient_steps(ppo) == 100 + 96 // 48
    assert ppo.actor([torch.ones(1, 1)], torch.ones(1, 2)).probabilities[0][0, 1] > 0.95


def test_it_stops_once_the_agent_is_as_good(tmp_path):
    ppo = pupil(tmp_path, [3, 4])
    experience_of(ppo, episodes(32, 4))
    ppo.cloning.update(0)
    assert gradient_steps(ppo) == 0


def test_a_trained_policy_is_left_alone_until_it_proves_worse(tmp_path):
    ppo = pupil(tmp_path, [8, 8])
    ppo.process_trajectories(Script(2, spec=SPEC).episode(3, end=None).take(), 0, True, step=5000)
    assert ppo.cloning.rate_at(5000) == 0
    ppo.process_trajectories(episodes(48, 4).take(), 0, True, step=5002)
    ppo.cloning.update(5194)
    assert gradient_steps(ppo) == 194 // 48


def test_written_counts_and_fading_act(tmp_path):
    ppo = pupil(tmp_path, [8, 8], num_epoch=5, steps=100, strength=0.5)
    experience_of(ppo, episodes(32, 4))
    ppo.cloning.update(75)
    assert gradient_steps(ppo) == 5
    assert ppo.cloning.optimizer.learning_rate == pytest.approx(0.01 * 0.5 * 0.5 * 0.25)


def test_both_sides_count_the_group_reward_and_not_the_mates(tmp_path):
    poca = pupil(tmp_path, [8, 2], "poca", paid="group_rewards")
    script = Script(grouped=True, spec=SPEC)
    for _ in range(16):
        script.request(row(0, 0, group=1), row(1, 0, group=1))
        script.request(*(row(agent, 0, 1.0, "done", group=1, group_reward=3.0) for agent in (0, 1)))
    experience_of(poca, script)
    assert poca.cloning.weights().tolist() == pytest.approx([0.5, 0.5, 0, 0])


def test_recordings_without_rewards_are_refused(tmp_path):
    with pytest.raises(PacelineError, match="earned no reward"):
        pupil(tmp_path, [0, 0])


def test_sac_refuses_it(tmp_path):
    with pytest.raises(PacelineError, match="SAC can unlearn"):
        pupil(tmp_path, [1, 1], "sac")


@pytest.mark.parametrize("trainer_type", ["ppo", "poca"])
def test_one_recorded_success_opens_the_lock_and_it_stays_open_after_a_resume(tmp_path, trainer_type):
    lock = Lock(None)
    rooms = [([torch.eye(16)[room].reshape(1, 4, 4).numpy()], [], [door]) for room, door in enumerate(lock.doors)]
    behavior = {
        "trainer_type": trainer_type,
        "recipe": ["efficient", "discrete", "grid"],
        "network_settings": {"vis_encode_type": "grid", "hidden_units": 32},
        "hyperparameters": {"learning_rate": 0.003},
        "behavioral_cloning": {
            "demo_path": write_demo(tmp_path / "a.demo", lock.spec, [rooms], [1]),
            "use_rewards": True,
        },
    }
    for max_steps, resume in (3000, False), (5000, True):
        config = {
            "behaviors": {"Lock": behavior | {"max_steps": max_steps}},
            "env_settings": {"env_path": "python:support.lock_game:Lock", "in_process": True, "seed": 1},
            "checkpoint_settings": {"results_dir": str(tmp_path), "run_id": "run", "resume": resume},
        }
        train(read_settings(config), owns_process=False)
        score = play(Lock(None), {"Lock": Policy(tmp_path / "run/Lock.onnx", seed=0)}, 40)["Lock"]
        assert sum(score.returns) >= 32
