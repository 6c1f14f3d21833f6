"""Public games, played as a new user would: `paceline init`, train what it wrote, then score the exported model.

    pip install minatar minigrid popgym lbforaging
    python -m benchmarks.games doorkey recall --seeds 1 2 3
    python -m benchmarks.games doorkey --mark 0.9 --recordings 10

Each line gives the score, the CPU seconds of the trainer and the game, and the training curve.
"""

import argparse
import json
import logging
import os
import tempfile
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

import paceline
from benchmarks.efficiency import exported_models
from benchmarks.public_games import BEHAVIOR, GAMES, Arrival, game_options, init_block, open_game, plain_block, score
from paceline.inference.playback import Policy
from paceline.inference.scoring import play
from paceline.monitoring.tags import GROUP_REWARD, REWARD
from paceline.settings.assignments import read_assignments
from paceline_envs.options import EnvOptions
from paceline_envs.unity.recordings import Recorder

POINTS = 20  # of the curve
MARK_INTERVAL = 1024  # steps between models, when a mark is looked for
TEACHER_SEED = 0


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def train(name: str, seed: int, block: dict[str, Any], keys: list[str], folder: Path, mark: float | None) -> Any:
    """With a mark, it stops at the first model that reaches it."""
    arrival = Arrival(name, mark) if mark else None
    tag = GROUP_REWARD if GAMES[name].grouped else REWARD
    curve: list[float] = []

    def is_done(progress: paceline.Progress) -> bool:
        if (reward := progress.statistics.get(tag)) is not None:
            curve.append(float(f"{reward:.3g}"))
        return arrival is not None and arrival.is_among(exported_models(folder))

    often = {"summary_freq": MARK_INTERVAL, "checkpoint_interval": MARK_INTERVAL, "keep_checkpoints": 0}
    game = game_options(name)
    config = {
        "behaviors": {BEHAVIOR: block | (often if arrival else {"summary_freq": block["max_steps"] // POINTS})},
        "env_settings": {"env_path": game.path, "env_args": list(game.args), "seed": seed},
        "checkpoint_settings": {"results_dir": str(folder), "run_id": name},
    }
    started = cpu_seconds()
    paceline.train(config, overrides=read_assignments(f"behaviors.{BEHAVIOR}.{key}" for key in keys), callback=is_done)
    if arrival:
        return {"steps_to_mark": arrival.step}
    spent = round(cpu_seconds() - started)
    return {"score": round(score(name, folder / name / f"{BEHAVIOR}.onnx"), 3), "cpu_seconds": spent, "curve": curve}


def record_teacher(name: str, episodes: int, mark: float | None, folder: Path) -> Path:
    """The teacher is trained with what `init` writes, and plays other levels than those that are scored."""
    train(name, TEACHER_SEED, init_block(name), [], folder, mark)
    recorder = Recorder(episodes)
    with closing(open_game(name, EnvOptions(seed=TEACHER_SEED))) as env:
        play(env, {BEHAVIOR: Policy(folder / name / f"{BEHAVIOR}.onnx", seed=0)}, episodes, on_step=recorder.add)
    recorder.save(folder / "teacher.demo")
    return folder / "teacher.demo"


def game_parser(description: str | None, games: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("games", nargs="+", choices=games, metavar="GAME", help=", ".join(games))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="each game has a run with each")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a key of the behaviour")
    return parser


def main() -> None:
    parser = game_parser(__doc__, GAMES)
    parser.add_argument("--plain", action="store_true", help="a config for ML-Agents, in place of init's")
    parser.add_argument("--mark", type=float, help="give the steps until a model reaches this score")
    parser.add_argument("--recordings", type=int, metavar="EPISODES", help="learn also from so many of a teacher's")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in options.games:
        with tempfile.TemporaryDirectory() as scratch:
            block = plain_block(name) if options.plain else init_block(name)
            if options.recordings:
                demo = record_teacher(name, options.recordings, options.mark, Path(scratch, "teacher"))
                block["behavioral_cloning"] = {"demo_path": str(demo), "use_rewards": True}
            for seed in options.seeds:
                result = train(name, seed, block, options.set, Path(scratch, str(seed)), options.mark)
                print(json.dumps({"game": name, "seed": seed, **result}), flush=True)


if __name__ == "__main__":
    main()
