"""Players and workers that crash, hang, quit or never start."""

import re

import pytest

from paceline_envs.scenes.player import write_build
from support.cued_player import Build
from support.small_runs import BALL, config, exported_last, lessons, posix_only
from support.trainer import Trainer, free_port, is_running, train, wait_until

ANY_PORT = "--base-port", 0


@posix_only
def test_each_fault_restarts_that_player_alone_with_its_settings_and_lesson(tmp_path):
    build = Build(tmp_path)
    flags = "--env", build.path, *ANY_PORT, "--num-envs", 2, "--num-areas", 2, "--time-scale", 7, "--seed", 40
    limits = "--restarts-rate-limit-n", -1, "--timeout-wait", 8
    with Trainer(tmp_path, config() | lessons(1000), *flags, *limits, "--env-args", "--step-ms", 20) as trainer:
        bystander, victim = sorted([build.next_game(), build.next_game()], key=lambda game: game.news()["seed"])
        trainer.wait_for("is in lesson 'L1'")
        faults = {
            r"ended with exit status -9 \(SIGKILL\)": lambda game: game.process.kill(),
            "The game quit": lambda game: game.cue("quit"),
            "Its worker process ended with status -9": lambda game: game.process.parent().kill(),
            "has been silent for 8 seconds": lambda game: game.process.suspend(),
        }
        for message, fault in faults.items():
            old = victim.process
            fault(victim)
            bystander.wait_for_play(1000)
            trainer.wait_for(f"Restarting environment 1\\. .*{message}")
            victim = build.next_game()
            victim.wait_for_play(100)
            news = victim.news()
            assert (news["seed"], news["num_areas"], news["time_scale"], news["first_gravity"]) == (41, 2, 7, 6)
            assert not is_running(old)
        output = trainer.stop()
    assert output.count("Restarting") == len(faults)
    assert bystander.values() == [5, 6]
    assert bystander.news()["longest_wait"] < 8


@pytest.mark.parametrize(
    "fault, limits, status, limit",
    [
        ("--crash-at", [], 1, "--restarts-rate-limit-n 1 in 600 s"),
        ("--quit-at", ["--max-lifetime-restarts", 0], 0, "--max-lifetime-restarts 0"),
    ],
)
def test_past_the_limits_the_run_saves_and_ends(tmp_path, fault, limits, status, limit):
    flags = "--env", write_build(tmp_path / "build"), *ANY_PORT, "--restarts-rate-limit-period-s", 600, *limits
    output = train(tmp_path, config(), *flags, "--env-args", fault, 100, status=status)
    assert f"Environment 0 has stopped more often than {limit} allows" in output
    assert output.count("Restarting") == (0 if limits else 1)
    assert exported_last(tmp_path)["step"] > 0


@posix_only
def test_a_player_that_cannot_start_is_reported_with_its_status_and_log(tmp_path):
    build = tmp_path / "Broken.x86_64"
    build.write_text('#!/bin/sh\necho "No display was found" > "$4"\nexit 7\n', encoding="utf-8")
    build.chmod(0o755)
    output = train(tmp_path, config(), "--env", build, *ANY_PORT, "--timeout-wait", 10**6, status=1)
    assert "ended with exit status 7 before it connected" in output
    assert re.search(r"Player-0\.log:\s+No display was found", output)
    assert "Restarting" not in output


def test_a_worker_that_cannot_start_is_not_started_for_ever(tmp_path):
    hook = "import os, sys\nif sys.argv[0] == '-c' and 'worker_process' in str(sys.orig_argv):\n    os._exit(5)\n"
    (tmp_path / "sitecustomize.py").write_text(hook, encoding="utf-8")
    flags = "--attach", 1, "--base-port", free_port(), "--restarts-rate-limit-period-s", 600
    output = train(tmp_path, config(), *flags, status=1, env={"PYTHONPATH": str(tmp_path)})
    assert re.search("stopped more often .* Its worker process ended with status 5", output)


@pytest.mark.slow
def test_text_printed_as_python_starts_does_not_disturb_a_worker(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', end='', flush=True)\n", encoding="utf-8")
    train(tmp_path, config(max_steps=1000), *BALL, env={"PYTHONPATH": str(tmp_path)})
    assert exported_last(tmp_path)["step"] > 1000


@posix_only
def test_a_hung_player_ends_with_a_killed_trainer_and_the_resumed_run_starts_in_its_lesson(tmp_path):
    build, settings = Build(tmp_path), config() | lessons(1500, 3000, 4500, 10**6)
    with Trainer(tmp_path, settings, "--env", build.path, *ANY_PORT) as trainer:
        first = build.next_game()
        wait_until(lambda: 8 in first.values())
        first.process.suspend()
        trainer.kill()
        trainer.wait_for_family()
    assert first.news()["first_gravity"] == 5
    assert first.values() == [5, 6, 7, 8]

    with Trainer(tmp_path, settings, "--env", build.path, *ANY_PORT, "--resume") as trainer:
        trainer.wait_for("is in lesson 'L3'")
        second = build.next_game()
        second.wait_for_play()
        trainer.stop()
    assert second.news()["first_gravity"] == 8
    assert second.values() == [8]
