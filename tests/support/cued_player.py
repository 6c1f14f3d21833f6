"""The stand-in player, able to go wrong on cue and to say what it has seen while it still runs."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import grpc
import numpy as np
import psutil

from paceline_envs.scenes import player
from paceline_envs.scenes.solo import Ball
from paceline_envs.specs import SensorSpec
from support.trainer import wait_until

COMMAND = [sys.executable, "-m", "support.cued_player"]


class WiderBall(Ball):
    sensors = (*Ball.sensors, SensorSpec("Added", (8,)))

    def observe(self):
        return super().observe() * 2


class CuedPlayer(player.ScenePlayer):
    """Keeps `<pid>.json` up to date in the report folder, and obeys a word written to `<pid>.cue`."""

    def __init__(self, options):
        super().__init__(options)
        self.news, self.cue = (options.report / f"{os.getpid()}.{suffix}" for suffix in ("json", "cue"))
        self.word = ""

    def connect(self):
        super().connect()
        scene = self.stages[0].scene
        observe, advance = scene.observe, scene.advance

        def spoiled_observe():
            observations = observe()
            if self.word in ("nan_observation", "endless_nan"):
                observations[0][0, 0] = np.nan
            elif self.word == "huge":
                observations[0][:] = 9e14
            return observations

        def spoiled_advance(continuous, discrete):
            rewards, finished = advance(continuous, discrete)
            rewards[0] = {"infinite_reward": np.inf, "huge": 9e14}.get(self.word, rewards[0])
            return rewards, finished

        scene.observe, scene.advance = spoiled_observe, spoiled_advance

    def step(self, due):
        stepped = super().step(due)
        if self.word != "endless_nan":
            self.word = ""
        return stepped

    def send(self, entries, deciding, side_channel):
        answered = super().send(entries, deciding, side_channel)
        stage = self.stages[0]
        if "first_actions" not in self.log:
            self.log["first_observations"] = stage.scene.observe()[0].tolist()
            self.log["first_actions"] = stage.continuous.tolist()
            self.log["first_gravity"] = round(10 * float(getattr(stage.scene, "pull", np.zeros((1, 1)))[0, 0]), 3)
        if self.log["exchanges"] % 10 == 1:
            self.tell()
            with suppress(FileNotFoundError):
                self.word = self.cue.read_text(encoding="utf-8")
                self.cue.unlink()
        if self.word == "quit":
            self.exchange(None, status=400)
        return answered

    def tell(self):
        news = {key: value for key, value in self.log.items() if key != "episodes"} | {"port": self.options.port}
        with suppress(PermissionError):  # on Windows, while the test is reading it
            _publish(self.news, json.dumps(news))


class Game:
    """A test's handle on one running player."""

    def __init__(self, folder, pid):
        self.folder, self.pid = folder, pid

    @property
    def process(self):
        return psutil.Process(self.pid)

    def news(self):
        def read():
            with suppress(OSError):
                return json.loads((self.folder / f"{self.pid}.json").read_text(encoding="utf-8"))

        return wait_until(read, lambda: "The player has not been answered.")

    def values(self):
        """The parameter values that it has been sent, in order."""
        return [value for _, _, value in self.news()["parameters"]]

    def wait_for_play(self, decisions=500):
        goal = self.news()["decisions"] + decisions
        wait_until(lambda: self.news()["decisions"] >= goal, lambda: "The player is not being answered.")

    def cue(self, word):
        """quit, nan_observation, endless_nan, infinite_reward or huge."""
        _publish(self.folder / f"{self.pid}.cue", word)


class Build:
    """A build for the trainer to launch. Its launcher is a shell script, so it is not for Windows."""

    def __init__(self, folder):
        self.folder, self.path, self.met = folder / "players", folder / "Cued.x86_64", set()
        self.folder.mkdir()
        command = shlex.join([*COMMAND, "--report", str(self.folder), "--step-ms", "2"])
        self.path.write_text(f'#!/bin/sh\nOPENBLAS_NUM_THREADS=1 exec {command} "$@"\n', encoding="utf-8")
        self.path.chmod(0o755)

    def next_game(self):
        """Wait for a player that has been answered, and that no earlier call returned."""
        found = wait_until(lambda: {int(path.stem) for path in self.folder.glob("*.json")} - self.met)
        self.met.add(pid := found.pop())
        return Game(self.folder, pid)


class Editor(Game):
    """Loads now and connects at `play`, so that a busy machine cannot make it miss a short --timeout-wait."""

    def __init__(self, folder, port, *flags):
        self.popen = subprocess.Popen(
            [*COMMAND, "--report", str(folder), "--mlagents-port", str(port), "--step-ms", "2", "--editor", *flags],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        super().__init__(folder, self.popen.pid)

    def __enter__(self):
        self.pid = int(self.popen.stdout.readline())  # on Windows, the process that we started is only a launcher
        return self

    def __exit__(self, *_):
        self.popen.kill()
        self.popen.communicate()

    def play(self):
        self.popen.stdin.write(b"\n")
        self.popen.stdin.flush()


def _publish(path, text):
    path.with_suffix(f".{path.suffix[1:]}-partial").write_text(text, encoding="utf-8")
    path.with_suffix(f".{path.suffix[1:]}-partial").replace(path)


if __name__ == "__main__":
    if "--editor" in sys.argv:
        print(os.getpid(), flush=True)
        sys.stdin.readline() or sys.exit()
    options = player.read_options()
    if "--more-observations" in sys.argv:
        options.scenes = [WiderBall]
    cued = CuedPlayer(options)
    try:
        with suppress(grpc.RpcError):
            cued.play()
    finally:
        cued.tell()
