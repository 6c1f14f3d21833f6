"""What a play-test finds and costs.

python benchmarks/playtests.py [hole] [pages] [keeping]
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import paceline
from paceline.inference.scoring import play
from paceline.run.episode_keeping import EpisodeKeeper
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import run_in_page  # noqa: E402
from support.lane_game import LANE, driver, linear_model  # noqa: E402

MAP = "Position:0,2"


def falls(model: str, game: EnvOptions) -> int:
    heights = []

    def note(steps, actions):
        heights.extend(steps.observations[0][steps.done, 1])

    play(open_env(game), {"Yard": paceline.load_policy(model, seed=0)}, 10_000, on_step=note)
    return sum(height < 0 for height in heights)


def hole() -> None:
    """The hole is at (10, 4)."""
    for seed in 1, 2, 3:
        run = f"yard-{seed}"
        paceline.train(
            ROOT / "config/yard.yaml", overrides={"env_settings.seed": seed, "checkpoint_settings.run_id": run}
        )
        game = EnvOptions("builtin:yard", seed=seed)
        print(f"seed {seed}: the model falls out in {falls(f'results/{run}/Yard.onnx', game)} of 10,000 episodes")
        for width in 1, 0:
            result = paceline.playtest(run, env=game, map=MAP, explore=True, parameters={"hole": width})
            warnings = [f"{each['title']}. {each['text']}" for each in result["findings"] if each["is_warning"]]
            print(f"seed {seed}, a hole {width} wide:", *warnings or ["no warning"], sep="\n  ", flush=True)


def pages() -> None:
    walker = linear_model(Path("walker.onnx"), [[20, 0], [0, 20]], [0, 0], [(3,), (2,)], reads=1)
    waiter = driver(Path(), "waits", [(3,), (3, 84, 84)])
    cameras = EnvOptions(LANE, ("camera=84", "longest=3000", "lava=-1"))
    tests = {
        "10,000 episodes": lambda: paceline.playtest(walker, env="builtin:yard", episodes=10_000, map=MAP),
        "3,000 steps of 84x84 noise": lambda: paceline.playtest(waiter, env=cameras, episodes=8, map="Debug:0,1"),
    }
    for name, test in tests.items():
        page = test()["page"]
        milliseconds = run_in_page(page, "document.body.getBoundingClientRect(); return performance.now();")
        print(f"{name}: {page.stat().st_size / 1e6:.2f} MB, open in {milliseconds / 1000:.2f} s", flush=True)


def keeping() -> None:
    spent = []

    def timed(method):
        def call(*arguments):
            started = time.thread_time()
            method(*arguments)
            spent.append(time.thread_time() - started)

        return call

    observe = patch.object(EpisodeKeeper, "observe", timed(EpisodeKeeper.observe))
    save = patch.object(EpisodeKeeper, "save", timed(EpisodeKeeper.save))
    for name, steps in ("ball", 100_000), ("rays", 100_000), ("walker", 40_000), ("camera", 15_000):
        overrides = {f"behaviors.{name.title()}.max_steps": steps, "checkpoint_settings.run_id": name}
        spent.clear()
        started = time.process_time()
        with observe, save:
            paceline.train(ROOT / f"config/{name}.yaml", overrides=overrides | {"env_settings.seed": 1})
        print(f"{name}: {sum(spent) / (time.process_time() - started):.2%} of the learner's time", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in hole, pages, keeping:
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part()
        os.chdir(ROOT)
