"""Games that never ask, environments that hang, and scripts that forget to close."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from paceline_envs.unity.conversation import GOODBYE
from support import unity_game as game
from support.small_runs import config, exported_last, posix_only
from support.trainer import PATIENCE_SECONDS, train


@posix_only
def test_a_build_that_never_asks_is_explained_and_not_restarted(tmp_path):
    build = tmp_path / "game.sh"
    build.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m support.hanging "$@"\n', encoding="utf-8")
    build.chmod(0o755)
    output = train(tmp_path, config(), "--env", build, "--base-port", 0, "--timeout-wait", 8, status=1)
    warning, error = (line for line in output.splitlines() if "Behavior Type" in line and "Decision Requester" in line)
    assert warning.startswith("[WARNING]") and error.startswith("[ERROR]")
    assert "Restarting" not in output


@pytest.mark.parametrize("how", ["stepping", "starting", pytest.param("frozen", marks=posix_only)])
def test_a_hung_python_environment_is_restarted(tmp_path, how):
    flags = "--env", "python:support.hanging:open_game", "--env-args", f"how={how}", "marker=hung"
    output = train(tmp_path, config(max_steps=1000), "--timeout-wait", 4, *flags)
    (restart,) = (line for line in output.splitlines() if "Restarting environment 0" in line)
    assert "--timeout-wait" in restart
    assert exported_last(tmp_path)["step"] > 1000


FORGETFUL = """
import sys
from paceline_envs.options import EnvOptions
from paceline_envs.unity import env, server
from support import unity_game as game

if sys.argv[1] == "ThreadedServer":
    server.DirectServer = server.ThreadedServer
unity = env.UnityEnv(EnvOptions(port=0))
unity.reset()
print(unity.port, flush=True)
print(len(game.next_request(unity)))
"""


@pytest.mark.parametrize("kind", ["DirectServer", "ThreadedServer"])
def test_a_script_that_never_closes_its_game_still_ends(kind):
    """The game plays from this process: a gRPC client with a call under way can hang its own Python at exit."""
    command = [sys.executable, "-c", FORGETFUL, kind]
    decision = game.request({game.KEY: [game.agent(0, game.vector(1))]}, [game.brain()])
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE) as script:
        try:
            editor = game.Editor(int(script.stdout.readline()))
            with editor.channel:
                for request in (game.greeting(), game.message(), decision):
                    reply = editor.ask(request, timeout=PATIENCE_SECONDS).result()
                status = script.wait(PATIENCE_SECONDS)
        finally:
            script.kill()
        assert (status, script.stdout.read().strip()) == (0, b"1")
    assert reply == GOODBYE
