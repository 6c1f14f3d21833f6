"""NaN, infinity, and numbers so large that a gradient overflows."""

import numpy as np
import onnx
import onnx.numpy_helper
import torch

from support.cued_player import Editor
from support.small_runs import config, exported_last
from support.trainer import Trainer, free_port


def tensors(tree):
    if isinstance(tree, dict | list | tuple):
        return [tensor for part in (tree.values() if isinstance(tree, dict) else tree) for tensor in tensors(part)]
    return [tree] if isinstance(tree, torch.Tensor) else []


def assert_finite(folder, output):
    state = exported_last(folder)
    assert "Not saving" not in output
    assert all(tensor.isfinite().all() for tensor in tensors(state["algorithm"]))
    weights = onnx.load(folder / "results" / "ppo" / "Ball.onnx").graph.initializer
    assert all(np.isfinite(onnx.numpy_helper.to_array(weight)).all() for weight in weights)
    assert "nan" not in output.partition("Ball. Step: ")[2].split("Use --resume")[0].replace("NaN", "")


def test_bad_numbers_drop_an_episode_and_endless_ones_stop_the_run(tmp_path):
    port = free_port()
    with Editor(tmp_path, port) as game, Trainer(tmp_path, config(), "--attach", 1, "--base-port", port) as trainer:
        trainer.wait_for("Listening on port")
        game.play()
        for word, source in ("nan_observation", "sensor 'VectorSensor_size8'"), ("infinite_reward", "its reward"):
            game.cue(word)
            trainer.wait_for(f"WARNING.*Behavior 'Ball' sent NaN.* in {source}.* episode is dropped")
            game.wait_for_play(2000)  # the player ends at the first action that is not valid
        game.cue("endless_nan")
        output = trainer.finish(1)
    assert "in sensor 'VectorSensor_size8', and it keeps happening" in output
    assert "skipped" not in output
    assert_finite(tmp_path, output)


def test_a_gradient_that_overflows_is_skipped(tmp_path):
    port, settings = free_port(), config(network_settings={"normalize": False}) | {"torch_settings": {}}
    with Editor(tmp_path, port) as game, Trainer(tmp_path, settings, "--attach", 1, "--base-port", port) as trainer:
        trainer.wait_for("Listening on port")
        game.play()
        game.cue("huge")
        trainer.wait_for(r"Ball has skipped \d+ gradient steps that were not finite")
        game.wait_for_play(3000)
        output = trainer.stop()
    assert_finite(tmp_path, output)
    assert exported_last(tmp_path)["algorithm"]["optimizer"]["step"] > 8
