"""Whole trainings on pretend GPUs."""

import re
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from torch.nn import functional

from paceline.acceleration.backend import Backend
from paceline.acceleration.step import GradientStep
from paceline.algorithms.parts.value_estimator import block_rows
from paceline.algorithms.ppo import PPO
from paceline.run.launch import train
from paceline.settings.reader import read_settings
from paceline.storage.archive import read_checkpoint
from paceline.tensor_trees import leaves
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions
from support import small_envs
from support.pretend_gpu import on_gpu, pretend_gpu
from support.teaching import optimizer_steps, random_demo

# Each has a kernel for MPS in torch 2.2.1 and in 2.13. To add one, run this file's tests on both.
MPS_OPERATORS = set(Path(__file__).with_name("mps_operators.txt").read_text(encoding="utf-8").split())
SMALL = {"hidden_units": 8, "num_layers": 1, "normalize": True}
MEMORY = {"memory": {"sequence_length": 2, "memory_size": 4}}


def run(folder, device, behavior, max_steps, resume=False, sensors=("vector", "image")):
    """Trains, and returns the checkpoint."""
    game = "Group" if behavior["trainer_type"] == "poca" else "Simple"
    pacing = {"steps_per_update": 24} if behavior["trainer_type"] == "sac" else {"num_epoch": 1}
    hyperparameters = {"batch_size": 16, "buffer_size": 32, **pacing, **behavior.get("hyperparameters", {})}
    common = {"hyperparameters": hyperparameters, "max_steps": max_steps, "time_horizon": 8}
    is_board = behavior.get("network_settings", {}).get("vis_encode_type") == "match3"  # which never shrinks an image
    image = [3, 6, 6] if is_board else [3, 20, 20]
    config = {
        "behaviors": {"Small": {"network_settings": SMALL} | behavior | common},
        "env_settings": {
            "env_path": f"python:support.small_envs:{game}",
            "env_args": ["continuous=1", "branches=1", "stride=0.8", f"sensors=[{','.join(sensors)}]", f"{image=}"],
            "in_process": True,
            "seed": 1,
        },
        "torch_settings": {"device": device, "capture": False},
        "checkpoint_settings": {"results_dir": str(folder), "run_id": "run", "resume": resume},
    }
    train(read_settings(config), owns_process=False)
    return read_checkpoint(folder / "run/Small/checkpoint.pt")


def steps_taken(checkpoint):
    return dict(optimizer_steps(checkpoint["algorithm"]))


def with_teachers(folder, trainer_type):
    spec = small_envs.Simple(EnvOptions(), 1, 1, sensors=("vector", "image")).spec
    demo = {"demo_path": random_demo(folder / "expert.demo", spec)}
    signals = {name: {"network_settings": SMALL} for name in ("curiosity", "rnd", "gail")}
    signals["gail"] |= demo | {"use_actions": True, "use_vail": True}
    return {
        "trainer_type": trainer_type,
        "hyperparameters": {"save_replay_buffer": True} if trainer_type == "sac" else {},
        "network_settings": SMALL | MEMORY,
        "reward_signals": {"extrinsic": {}, **signals},
        "behavioral_cloning": demo | {"num_epoch": 1},
    }


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("trainer_type", ["ppo", "sac", "poca"])
def test_memory_images_and_every_teacher_train_and_resume(tmp_path, trainer_type, kind):
    behavior = with_teachers(tmp_path, trainer_type)
    with pretend_gpu(kind) as gpu:
        first = run(tmp_path, kind, behavior, 48)
        second = run(tmp_path, kind, behavior, first["step"] + 48, resume=True)
    before, after = steps_taken(first), steps_taken(second)
    assert len(before) >= 5 and all(0 < before[name] < after[name] for name in before), (before, after)
    assert "convolution_backward" in gpu.operators
    assert kind != "mps" or gpu.operators - MPS_OPERATORS == set()


@pytest.mark.parametrize(
    ("trainer_type", "encoder", "hyperparameters"),
    [
        ("ppo", "resnet", {"normalize_values": True, "critic_layer_norm": True, "image_entropy_floor": 0.5}),
        ("ppo", "fully_connected", {"shared_critic": True, "max_gradient_norm": 0.5, "target_kl": 0.02}),
        ("sac", "match3", {"normalize_values": True, "critic_layer_norm": True, "n_step": 3}),
    ],
)
def test_other_networks_train_on_mps_and_resume_on_the_cpu(tmp_path, trainer_type, encoder, hyperparameters):
    network, sensors = SMALL | {"vis_encode_type": encoder}, ("vector", "image", "entities", "goal")
    behavior = {"trainer_type": trainer_type, "network_settings": network, "hyperparameters": hyperparameters}
    with pretend_gpu("mps") as gpu:
        first = run(tmp_path, "mps", behavior, 48, sensors=sensors)
    second = run(tmp_path, "cpu", behavior, first["step"] + 48, resume=True, sensors=sensors)
    assert 0 < min(steps_taken(first).values()) < min(steps_taken(second).values())
    assert gpu.operators - MPS_OPERATORS == set()


def test_gail_with_a_resnet_trains_on_mps(tmp_path):
    spec = small_envs.Simple(EnvOptions(), 1, 1, sensors=("vector", "image")).spec
    network = SMALL | {"vis_encode_type": "resnet"}
    gail = {"demo_path": random_demo(tmp_path / "expert.demo", spec), "network_settings": network}
    with pretend_gpu("mps") as gpu:
        saved = run(tmp_path, "mps:0", {"trainer_type": "ppo", "reward_signals": {"gail": gail}}, 48)
    assert min(steps_taken(saved).values()) > 0
    assert "max_pool2d_with_indices_backward" in gpu.operators and gpu.operators - MPS_OPERATORS == set()


def test_frames_go_to_a_gpu_once_and_through_it_in_large_blocks(tmp_path, monkeypatch):
    sent, blocks, send, estimate = [], [], Backend.to_device, PPO.estimate

    def watched_send(backend, batch):
        sent.extend(each.numel() for each in leaves(batch) if each.dim() == 4)
        return send(backend, batch)

    def watched_estimate(ppo, rows, index, memory):
        blocks.append(block_rows(rows))
        return estimate(ppo, rows, index, memory)

    monkeypatch.setattr(Backend, "to_device", watched_send)
    monkeypatch.setattr(PPO, "estimate", watched_estimate)
    with pretend_gpu("cuda"):
        saved = run(tmp_path, "cuda", {"trainer_type": "ppo"}, 48)
    assert min(steps_taken(saved).values()) > 0
    assert set(sent) == {0}  # only the update's own buffer holds frames there
    assert min(blocks) > 1024


def test_the_installed_torch_has_each_listed_operator_for_mps():
    source = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(source.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    functions = {entry["func"].partition("(")[0]: entry for entry in entries}

    def has_kernel(name):
        entry = functions[name]
        if re.search(r"\bMPS\b|Composite", " ".join(entry.get("dispatch", ()))):
            return True
        if "structured_delegate" in entry:
            return has_kernel(entry["structured_delegate"])
        return "dispatch" not in entry and "ufunc_inner_loop" not in entry  # it is made of other operators

    assert not has_kernel("_cudnn_rnn")
    assert [name for name in sorted(MPS_OPERATORS) if not has_kernel(name)] == []


def test_the_pretence_refuses_what_a_gpu_would():
    with pretend_gpu("mps"):
        here, there = torch.ones(2), torch.ones(2, device="mps")
        assert on_gpu(there[torch.tensor([0])] * here[0]) and not on_gpu(there.cpu())
        for mistake in lambda: here + there, lambda: here[there.long()], lambda: here[0].add_(there[0]):
            with pytest.raises(RuntimeError, match="two devices"):
                mistake()
        images = torch.ones(1, 2, 3, 3, device="mps")
        with pytest.raises(RuntimeError, match="twice"):
            functional.max_pool2d(images, 2)
        with pytest.raises(RuntimeError, match="channels-last"):
            functional.conv2d(images.contiguous(memory_format=torch.channels_last), images)
        for mistake in there.numpy, there.double:
            with pytest.raises(TypeError):
                mistake()


@pytest.mark.parametrize(("kind", "trainer_type"), [("cuda", "ppo"), ("mps", "sac")])
def test_a_gpu_that_fills_up_and_stays_full_gets_a_save_and_advice(tmp_path, monkeypatch, kind, trainer_type):
    def step_and_fill(step, batch, take=GradientStep.__call__):
        take(step, batch)
        gpu.full = True

    behavior = {"trainer_type": trainer_type, "network_settings": SMALL | MEMORY}
    with pretend_gpu(kind) as gpu, monkeypatch.context() as patch:
        patch.setattr(GradientStep, "__call__", step_and_fill)
        with pytest.raises(PacelineError, match=r"GPU ran out of memory.*batch_size.*--resume") as refusal:
            run(tmp_path, kind, behavior, 10**6)
    assert ("buffer_size" in str(refusal.value)) == (trainer_type == "ppo")  # SAC's is in main memory
    saved = read_checkpoint(tmp_path / "run/Small/checkpoint.pt")
    assert set(steps_taken(saved).values()) == {1}
    assert (tmp_path / "run/Small.onnx").read_bytes() == saved["model"].numpy().tobytes()
    resumed = run(tmp_path, "cpu", behavior | {"hyperparameters": {"batch_size": 8}}, saved["step"] + 48, resume=True)
    assert min(steps_taken(resumed).values()) > 1


def test_a_gpu_that_is_full_from_the_start_leaves_the_run_as_it_was(tmp_path):
    behavior, checkpoint = {"trainer_type": "ppo"}, tmp_path / "run/Small/checkpoint.pt"
    step = run(tmp_path, "cpu", behavior, 48)["step"]
    with pretend_gpu("cuda") as gpu, pytest.raises(PacelineError, match=r"GPU ran out of memory.*hidden_units"):
        gpu.full = True
        run(tmp_path, "cuda", behavior, 10**6, resume=True)
    assert read_checkpoint(checkpoint)["step"] == step
