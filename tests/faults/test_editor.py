"""Pausing, stopping and pressing Play."""

import time

import pytest

from paceline_envs.options import EDITOR_PORT
from support.cued_player import Editor
from support.small_runs import config, exported_last, lessons
from support.trainer import Trainer, free_port, port_is_free, train, wait_until

WAIT = 5


def test_pause_stop_play_again_crash_and_walk_away(tmp_path):
    port = free_port()
    flags = "--attach", 1, "--base-port", port, "--timeout-wait", WAIT
    with (
        Editor(tmp_path, port) as first,
        Editor(tmp_path, port) as second,
        Editor(tmp_path, port) as third,
        Trainer(tmp_path, config() | lessons(1000), *flags) as trainer,
    ):
        trainer.wait_for("Listening on port")
        first.play()
        trainer.wait_for("is in lesson 'L1'")
        first.process.suspend()
        time.sleep(WAIT + 3)  # the pause is the fault
        first.process.resume()
        first.wait_for_play()
        assert trainer.output.count("Listening on port") == 1

        first.cue("quit")
        trainer.wait_for(f"The game was stopped. Waiting {WAIT} s")
        trainer.wait_for("Listening on port")
        second.play()
        first_step = exported_last_step(trainer, tmp_path, saves=1)
        assert first_step > 1000
        assert second.news()["first_gravity"] == 6
        assert second.news()["time_scale"] == 20

        second.wait_for_play(1000)
        second.process.kill()
        trainer.wait_for(f"Waiting {WAIT} s")
        trainer.wait_for("Listening on port")
        third.play()
        assert exported_last_step(trainer, tmp_path, saves=2) > first_step

        third.wait_for_play()
        third.cue("quit")
        assert "The game was not started again" in trainer.finish()
    assert exported_last(tmp_path)["step"] > first_step + 500


def exported_last_step(trainer, folder, saves):
    wait_until(lambda: trainer.output.count("Copied ") >= saves)
    return exported_last(folder)["step"]


def test_the_editors_own_port_and_a_scene_edited_between_plays(tmp_path):
    if not port_is_free(EDITOR_PORT):
        pytest.skip("the Editor's port is taken")
    with (
        Editor(tmp_path, EDITOR_PORT) as first,
        Editor(tmp_path, EDITOR_PORT, "--more-observations") as edited,
        Trainer(tmp_path, config()) as trainer,
    ):
        trainer.wait_for("Listening on port 5004. Start training by pressing the Play button in the Unity Editor.")
        first.play()
        first.wait_for_play()
        first.cue("quit")
        trainer.wait_for("Listening on port 5004")
        edited.play()
        output = trainer.finish(1)
    assert "Behavior 'Ball' had observations [8]" in output
    assert "now has observations [8], [8]" in output
    assert exported_last(tmp_path)["step"] > 0


@pytest.mark.slow
def test_nobody_presses_play(tmp_path):
    output = train(tmp_path, config(), "--attach", 1, "--base-port", free_port(), "--timeout-wait", 1, status=1)
    assert "No game connected" in output
    assert "Press Play" in output
