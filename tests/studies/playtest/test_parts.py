import numpy as np
import pytest

from paceline.data.playthrough import OpenPlaythrough, step_rows
from paceline.data.rays import ray_layout
from paceline.inference.scoring import Entrant
from paceline.report.maps import MapGrid
from paceline.studies.playtest import places
from paceline.studies.playtest.actions import ActionTally
from paceline.studies.playtest.discoveries import Discoveries
from paceline.studies.playtest.places import MapChoice, PointSample
from paceline.studies.playtest.repetition import RepetitionFinder
from paceline.studies.playtest.summary import PlaySummary
from paceline.studies.playtest.watching import EpisodeWatcher
from paceline_envs.adapters.common import idle_actions
from paceline_envs.env import Actions, Steps
from paceline_envs.errors import PacelineError
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec
from paceline_envs.unity.demos import load_demonstrations

SPEC = BehaviorSpec((SensorSpec("View", (2,)),), ActionSpec(1, (3,)))


def episode_of(seen, continuous=None, choices=None, allowed=None, most_bytes=10**6):
    """Row i brings a reward of i."""
    count = len(seen)
    actions = Actions(np.array(continuous or [0] * count)[:, None], np.array(choices or [0] * count)[:, None])
    episode = OpenPlaythrough("Bot", 0, SPEC, most_bytes)
    for index, row in enumerate(step_rows(np.arange(count), None, np.array(seen), actions, allowed, 3)):
        episode.add(row, [np.float32(seen)], index)
    return episode.finish("ended")


def test_a_demo_holds_the_episode(tmp_path):
    allowed = np.array([[1, 1, 0], [1, 1, 1], [1, 1, 1]])
    episode = episode_of([[1, 2], [3, 4], [5, 6]], [0.5, -1, 0], [1, 2, 0], allowed)
    (tmp_path / "a.demo").write_bytes(episode.to_demo("a"))
    demos = load_demonstrations(tmp_path / "a.demo")
    assert demos.observations[0].tolist() == [[1, 2], [3, 4]]
    assert (demos.continuous.tolist(), demos.discrete.tolist()) == ([[0.5], [-1]], [[1], [2]])
    assert (demos.rewards.tolist(), demos.done.tolist()) == ([1, 2], [False, True])
    assert demos.allowed.tolist() == allowed[:2].tolist()


def test_a_long_episode_keeps_every_reward_its_end_and_frames_from_all_along():
    episode = episode_of(np.arange(5000)[:, None] * [1, 1], most_bytes=100 * 8)
    assert episode.total == sum(range(5000))
    assert episode.observations[0][:, 0].tolist() == episode.frames.tolist()
    assert len(episode.frames) <= 100 and episode.unbroken >= 50
    assert episode.frames[0] == 0 and np.diff(episode.frames).max() < 5000 / 8


def test_actions_by_hand():
    tally = ActionTally(SPEC.actions)
    allowed = np.array([[1, 1, 0]] * 3 + [[1, 1, 1]] * 2)
    tally.add(episode_of(np.zeros((5, 2)), [1, -1, 1, 0, 9], [0, 0, 1, 0, 2], allowed))  # the last row has no action
    ((taken, masked),) = tally.branches()
    assert (taken.tolist(), masked.tolist()) == ([0.75, 0.25, 0], [0, 0, 0.75])
    ((histogram, *figures),) = tally.continuous()
    assert histogram[[0, 10, 20]].tolist() == [1, 1, 2]
    assert figures == pytest.approx([0.25, (0.75 - 0.25**2) ** 0.5, 5 / 3, 0.75])


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (lambda t: t / 40, None),
        (lambda t: np.minimum(t, 30) / 10, ("stuck", 0)),
        (lambda t: 5 + t % 2 / 2, ("loop", 2)),
        (lambda t: 3 * np.sin(2 * np.pi * t / 15), ("loop", 15)),
    ],
)
def test_repetition_is_seen_through_noise(path, expected):
    """Beside a clock, which never repeats."""
    rng = np.random.default_rng(0)
    clock = np.arange(200.0)
    finder = RepetitionFinder(has_map=False)
    for _ in range(5):
        finder.measure(episode_of(np.column_stack([rng.normal(0, 0.5, 200).cumsum(), clock])))
    found = finder.find(episode_of(np.column_stack([path(clock) + rng.normal(0, 0.02, 200), clock])))
    assert (found and (found.kind, found.period)) == expected


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [3, 1, 0, 2, 4]])
def test_rays_are_recognised_in_either_order(order):
    rng = np.random.default_rng(0)
    rays = np.zeros((50, 5, 4))
    rays[:, order, 3] = (rng.random((50, 1)) + np.arange(5) / 10).clip(0.1, 1)
    rays[..., 2] = rays[..., 3] == 1
    rays[..., 1] = 1 - rays[..., 2]
    stacked = np.hstack([np.zeros((50, 20)), rays.reshape(50, 20)])
    assert ray_layout(SensorSpec("StackingSensor_size2_Front", (40,)), stacked) == (4, order)
    assert ray_layout(SensorSpec("RayLike", (20,)), rng.random((50, 20))) is None
    assert ray_layout(SensorSpec("Board", (9,)), np.eye(9)) is None


def test_the_first_episodes_to_begin_are_watched_and_a_group_counts_once():
    episodes = []
    watcher = EpisodeWatcher(Entrant("Bot", None, None, 2), 100, None, episodes.append)

    def show(ids, done, groups):
        done = np.array(done, bool)
        seen = [np.zeros((len(ids), 2), np.float32)]
        steps = Steps("Bot", 0, SPEC, np.array(ids), seen, np.float32(ids), done, done & False, None, np.array(groups))
        watcher.add(steps, idle_actions(steps))

    show([7], [0], [0])
    watcher.forget()
    show([1, 2, 3, 4], [0, 0, 0, 0], [5, 5, 0, 0])
    show([4, 4, 3, 3, 1, 2], [1, 0, 0, 1, 0, 1], [0, 0, 0, 0, 5, 5])
    show([2, 4, 1], [0, 1, 1], [5, 0, 5])
    show([2], [1], [5])
    assert [(each.rewards[0], each.decisions) for each in episodes] == [(2, 1), (3, 2), (1, 2)]


def test_trips_that_fan_out_beyond_one_point_show_a_way_out_and_a_corner_does_not():
    rng = np.random.default_rng(0)
    normal = PlaySummary(SPEC, has_map=True)
    normal.add(episode_of(rng.uniform(-6, 6, (2000, 2))))
    found = Discoveries(normal)
    for end in (30, 30), (35, 4), (25, -20), (11, 30):
        start = rng.uniform(-6, 6, 2)
        found.add(episode_of(np.vstack([np.linspace(start, (10, 4), 40), np.linspace((10, 4), end, 60)])))
        found.add(episode_of(np.vstack([np.linspace(start, (0, -10), 40), np.linspace((0, -10), (-10, -10), 20)])))
    hole, corner = found.places()
    assert hole.is_odd and hole.way == pytest.approx([10, 4], abs=0.5)
    assert not corner.is_odd and corner.farthest == pytest.approx([-10, -10], abs=1)
    assert [(each.name, each.episodes) for each in found.readings()] == [("View value 0", 3), ("View value 1", 3)]


def test_a_sample_of_places_stays_small_and_keeps_their_weight(monkeypatch):
    monkeypatch.setattr(places, "MOST_POINTS", 2000)
    sample = PointSample()
    for index in range(100):
        sample.add(np.full((500, 2), index // 75), 2.0)
    points = sample.points()
    assert len(points) <= 2000
    assert MapGrid.around(points[:, :2]).heat(points)[[1, 2], [1, 2]] == pytest.approx([75_000, 25_000], rel=0.15)


def test_a_map_reads_the_newest_frame_of_a_stacked_sensor():
    spec = BehaviorSpec((*SPEC.sensors, SensorSpec("StackingSensor_size2_a:b", (6,))), SPEC.actions)
    assert MapChoice.parse("a:b: 2, 0").axes_by_behavior({"Bot": spec, "Other": SPEC}) == {"Bot": (1, [5, 3])}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("View", "as in Debug:0,1"),
        ("View:0,-1", "as in Debug:0,1"),
        ("View:1,1", "one index twice"),
        ("View:0,2", "has 2 values"),
        ("Veiw:0,1", "Did you mean 'View'"),
    ],
)
def test_a_wrong_map_is_explained(text, message):
    with pytest.raises(PacelineError, match=message):
        MapChoice.parse(text).axes_by_behavior({"Bot": SPEC})
