import os
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest

from paceline_envs.errors import EnvStopped, PacelineError
from paceline_envs.options import EnvOptions
from paceline_envs.scenes.player import write_build
from paceline_envs.unity.env import UnityEnv
from paceline_envs.unity.launch import find_build, player_arguments
from support.unity_game import next_request, zero_actions

shell_scripts = pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script as the build")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return str(write_build(tmp_path_factory.mktemp("a build é")))


def launched(path, *args, **options):
    return closing(UnityEnv(EnvOptions(path=str(path), args=args, port=0, **options)))


def play(env, requests):
    env.reset()
    seen = []
    for _ in range(requests):
        seen += (request := next_request(env))
        env.send([zero_actions(steps) for steps in request])
    return seen


def script(folder, body):
    path = folder / "game.sh"
    path.write_text(f"#!/bin/sh\n{body}\n", encoding="utf-8")
    path.chmod(0o755)
    return path


def all_end(processes):
    for _ in range(300):
        running = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                running += [process] if process.status() != psutil.STATUS_ZOMBIE else []
        if not running:
            return True
        psutil.wait_procs(running, 0.1)
    return False


@pytest.mark.parametrize(
    ("platform", "files", "given", "found"),
    [
        ("linux", ["My.Game.x86_64", "My.Game.x86"], "My.Game", "My.Game.x86_64"),
        ("linux", ["Game"], "Game.exe", "Game"),
        ("linux", ["a.app.b/Game.x86_64"], "a.app.b/Game.x86_64", "a.app.b/Game.x86_64"),
        ("linux", ["Out/Game.x86_64", "Out/UnityPlayer.so"], "Out", "Out/Game.x86_64"),
        (
            "darwin",
            ["Game.app/Contents/MacOS/A", "Game.app/Contents/MacOS/Game"],
            "Game",
            "Game.app/Contents/MacOS/Game",
        ),
        ("darwin", ["Game.app/Contents/MacOS/Product"], "Game.app", "Game.app/Contents/MacOS/Product"),
        ("win32", ["Game.exe"], "Game.x86_64", "Game.exe"),
        ("win32", ["[1]/UnityCrashHandler64.exe", "[1]/Zoo.exe"], "[1]", "[1]/Zoo.exe"),
    ],
)
def test_finding_a_build(tmp_path, platform, files, given, found):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    assert find_build(tmp_path / given, platform) == tmp_path / found
    with pytest.raises(PacelineError, match=r"no build for this system.*Missing"):
        find_build(tmp_path / "Missing", platform)


def test_arguments_come_in_unitys_order_and_the_users_log_file_wins():
    options = EnvOptions(no_graphics=True, log_file="a.log", args=("--level", "2 3"))
    expected = ["-nographics", "-batchmode", "--mlagents-port", "7", "-logFile", os.path.abspath("a.log")]
    assert player_arguments(options, 7) == [*expected, "--level", "2 3"]
    options = EnvOptions(log_file="a.log", args=("-LOGFILE", "b"))
    assert player_arguments(options, 7) == ["--mlagents-port", "7", "-LOGFILE", "b"]


def test_a_ragged_game_with_several_behaviours_plays_and_quits(build):
    with launched(build, "--scene", "ball,duel,camera", "--ragged") as env:
        seen = play(env, 160)
        assert "Scene/Return" in {statistic.name for statistic in env.take_statistics()}
    assert {(steps.behavior, steps.team) for steps in seen} == {("Ball", 0), ("Duel", 0), ("Duel", 1), ("Camera", 0)}
    assert env.player.exit_status == 0
    env.close()


@pytest.mark.parametrize(("fault", "clean", "words"), [("crash", False, "exit status"), ("quit", True, "quit")])
def test_a_running_build_that_ends(build, fault, clean, words):
    with launched(build, f"--{fault}-at", "3") as env, pytest.raises(EnvStopped, match=words) as stop:
        play(env, 5)
    assert stop.value.clean == clean


def test_a_hung_build_is_reported_and_killed(build):
    with launched(build, "--hang-at", "3") as env:
        play(env, 2)
        env._options = EnvOptions(timeout_wait=0.3)
        with pytest.raises(EnvStopped, match="silent"):
            next_request(env)
    assert env.player.exit_status not in (None, 0)


def test_a_1x_build_is_refused_and_ended(build):
    with launched(build, "--protocol", "1.0.0", "--package", "1.0.8") as env, pytest.raises(PacelineError) as refusal:
        play(env, 1)
    assert type(refusal.value) is PacelineError
    assert "2.0 or later" in str(refusal.value)
    assert env.player.exit_status is not None


@shell_scripts
def test_a_build_that_cannot_start_shows_its_status_log_and_output(tmp_path):
    path = script(tmp_path, 'seq 5000 > "$4"; echo no display >> "$4"; seq 100000; echo libfoo is missing >&2; exit 7')
    with launched(path, log_file=str(tmp_path / "Player.log")) as env, pytest.raises(PacelineError) as failure:
        play(env, 1)
    assert type(failure.value) is PacelineError
    assert all(words in str(failure.value) for words in ("exit status 7", "no display", "libfoo is missing"))
    assert len(str(failure.value)) < 1500


@shell_scripts
def test_a_build_that_never_connects(tmp_path):
    with launched(script(tmp_path, "sleep 600"), timeout_wait=0.2) as env:
        with pytest.raises(PacelineError, match="did not connect") as failure:
            play(env, 1)
        family = psutil.Process(env.player.pid).children(recursive=True)
    assert type(failure.value) is PacelineError
    assert all_end(family)


@shell_scripts
def test_a_build_without_its_run_bit(tmp_path):
    path = script(tmp_path, "")
    path.chmod(0o644)
    with pytest.raises(PacelineError, match=r"chmod \+x"):
        launched(path)


@shell_scripts
def test_localhost_is_exempt_from_the_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "studio.example")
    monkeypatch.delenv("no_grpc_proxy", raising=False)
    expected = "localhost,127.0.0.1,studio.example"
    path = script(tmp_path, 'echo "$no_proxy $no_grpc_proxy"; exit 1')
    with launched(path) as env, pytest.raises(PacelineError, match=f"{expected} {expected}"):
        play(env, 1)


OWNER = """
import sys
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions
env = open_env(EnvOptions(path=sys.argv[1], port=0, args=("--hang-at", "2")))
while env.receive(1) is None:
    pass
if sys.argv[2] == "killed":
    env.reset()
print("playing", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("ending", ["killed", "without closing"])
def test_a_player_ends_with_its_owner(build, ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER, build, ending], **pipes) as owner:
        try:
            assert owner.stdout.readline().strip() == b"playing"
            family = psutil.Process(owner.pid).children(recursive=True)
            if ending == "killed":
                owner.kill()
            owner.communicate(timeout=20)
        finally:
            owner.kill()
    assert family
    assert all_end(family)
