"""Time to a good agent: the seconds until an exported model first reaches the score that ML-Agents ends with.

    pip install minatar
    python -m benchmarks.wall_time /path/to/ML-Agents/mlagents-learn breakout invaders freeway

ML-Agents trains a config written as Unity's examples are, and Paceline what `paceline init` writes. Both meet a player
that is as slow as a typical game. Runs are unseeded, as users' are, and the clock starts with the command.
"""

import argparse
import json
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

from benchmarks.efficiency import exported_models
from benchmarks.public_games import BEHAVIOR, GAMES, Arrival, init_block, plain_block, score
from benchmarks.slow_player import write_build

UPSTREAM_MODELS = 50  # few, since its game waits for each export
OWN_MODELS = 250


def train(program: str, name: str, block: dict[str, Any], last_step: int, port: int, folder: Path) -> float:
    """Returns when the command was given. Nothing is scored meanwhile, which would disturb the clock."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"behaviors": {BEHAVIOR: block | {"keep_checkpoints": 1000}}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    command = [program, str(folder / "config.yaml"), f"--results-dir={folder}", f"--env={write_build(folder)}"]
    command += ["--force", f"--base-port={port}", "--env-args", "--scene", name, "--images", "float"]
    command += ["--package", "4.1.0"]  # under earlier ones, the two trainers read such images in different orders
    started = time.time()
    with (folder / "trainer.log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        while process.poll() is None:
            if last_step < block["max_steps"] and max(exported_models(folder), default=0) >= last_step:
                process.send_signal(signal.SIGINT)
                break
            time.sleep(1)
    if max(exported_models(folder), default=0) < last_step:
        raise SystemExit((folder / "trainer.log").read_text(encoding="utf-8")[-1500:])
    return started


def arrival_in(folder: Path, name: str, mark: float, started: float) -> dict[str, int] | None:
    models = exported_models(folder)
    arrival = Arrival(name, mark)
    arrival.is_among(models)
    if arrival.step is None:
        return None
    return {"steps": arrival.step, "seconds": round(models[arrival.step].stat().st_mtime - started)}


def upstream_result(name: str, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Its run takes long, so one that was kept is used again."""
    kept = folder / "result.json"
    if not kept.exists():
        steps = GAMES[name].training_steps
        block = plain_block(name) | {"checkpoint_interval": steps // UPSTREAM_MODELS}
        started = train(options.upstream, name, block, steps, options.base_port, folder)
        whole_run = round(time.time() - started)
        models = exported_models(folder)
        mark = score(name, models[max(models)])
        arrival = arrival_in(folder, name, mark, started) or {"steps": steps, "seconds": whole_run}
        result = {"game": name, "mark": round(mark, 2), "upstream": arrival, "its_whole_run": whole_run}
        kept.write_text(json.dumps(result), encoding="utf-8")
    return dict(json.loads(kept.read_text(encoding="utf-8")))


def race(name: str, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    result = upstream_result(name, options, folder / "upstream")
    steps = GAMES[name].training_steps
    block = init_block(name) | {"checkpoint_interval": steps // OWN_MODELS}
    ours = []
    for _ in range(options.repeats):
        run = Path(tempfile.mkdtemp(prefix="paceline-", dir=folder))
        started = train(options.paceline, name, block, round(options.share * steps), options.base_port, run)
        ours.append(arrival_in(run, name, result["mark"], started))
    return result | {"paceline": ours}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("upstream", help="the mlagents-learn of ML-Agents")
    parser.add_argument("games", nargs="+", choices=GAMES, metavar="GAME", help=", ".join(GAMES))
    parser.add_argument("--paceline", default=shutil.which("mlagents-learn"), help="its mlagents-learn")
    parser.add_argument("--repeats", type=int, default=3, help="runs of Paceline")
    parser.add_argument("--share", type=float, default=0.2, help="of the game's steps, after which Paceline is stopped")
    parser.add_argument("--base-port", type=int, default=15005)
    parser.add_argument("--keep", type=Path, help="keep the runs in this folder, and use ML-Agents' again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.games:
            print(json.dumps(race(name, options, Path(options.keep or scratch).resolve() / name)), flush=True)


if __name__ == "__main__":
    main()
