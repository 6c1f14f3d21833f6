import logging
import sys

import attrs
import pytest
import torch

from paceline.acceleration import cores, device, gpu_problems
from paceline.acceleration.backend import Backend
from paceline.acceleration.device import choose_threads, find_device
from paceline.settings import BehaviorSettings, NetworkSettings, PPOHyperparameters, RunSettings, TorchSettings
from paceline_envs.errors import PacelineError
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec

SPEC = BehaviorSpec((SensorSpec("vector", (200,)),), ActionSpec(2))
SMALL = BehaviorSettings(hyperparameters=PPOHyperparameters(batch_size=64))
LARGE = BehaviorSettings(
    hyperparameters=PPOHyperparameters(batch_size=2048),
    network_settings=NetworkSettings(hidden_units=512, num_layers=3),
)


@pytest.fixture
def gpus(monkeypatch):
    def install(count):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.delattr(torch, "xpu", raising=False)  # as in torch 2.2
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpu_problems.warn_of_idle_card.cache_clear()
    install(0)
    return install


@pytest.mark.parametrize("name", ["cuda", "cuda:1", "mps", "xpu"])
def test_an_absent_device_is_an_error_with_a_fix(gpus, name):
    with pytest.raises(PacelineError, match=f"'{name}'.*--torch-device cpu"):
        find_device(name)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:x", "cuda:²", "meta"])
def test_an_unknown_device_is_an_error(name):
    with pytest.raises(PacelineError, match="is not a device"):
        find_device(name)


@pytest.mark.parametrize(
    ("maker", "settings", "bfloat16", "is_recorded"),
    [
        ("GenuineIntel", LARGE, False, False),
        ("GenuineIntel", LARGE, True, True),
        ("GenuineIntel", SMALL, False, True),
        ("GenuineIntel", attrs.evolve(LARGE, trainer_type="poca"), False, True),
        ("AuthenticAMD", LARGE, False, True),
    ],
)
def test_a_huge_dense_step_is_left_to_torch_where_that_is_faster(monkeypatch, maker, settings, bfloat16, is_recorded):
    monkeypatch.setattr(device, "_cpu_description", lambda: maker)
    monkeypatch.setattr(device, "bfloat16_is_faster", lambda: bfloat16)
    assert Backend.choose(TorchSettings(device="cpu"), SPEC, settings, 1).capture == is_recorded


def test_gpus_are_chosen_by_number(gpus):
    gpus(2)
    assert [str(find_device(name)) for name in ("cuda", "cuda:1", "cpu")] == ["cuda:0", "cuda:1", "cpu"]
    with pytest.raises(PacelineError, match="cuda:0, cuda:1"):
        find_device("cuda:2")


def test_beside_a_gpu_only_large_networks_use_it_unasked(gpus, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("paceline"), "propagate", True)
    caplog.set_level(logging.INFO, "paceline.acceleration")
    assert Backend.choose(TorchSettings(), SPEC, LARGE, 1).device.type == "cpu"
    gpus(1)
    assert Backend.choose(TorchSettings(), SPEC, SMALL, 1).device.type == "cpu"
    assert "learns on the CPU" in caplog.text
    assert Backend.choose(TorchSettings(), SPEC, LARGE, 1).device.type == "cuda"
    assert Backend.choose(TorchSettings(device="cuda"), SPEC, SMALL, 1).device.type == "cuda"


@pytest.mark.parametrize(("cuda", "fix"), [(None, "pip uninstall torch"), ("12.1", "update its driver")])
def test_a_card_that_torch_cannot_use_is_named_once_if_it_would_help(gpus, caplog, monkeypatch, cuda, fix):
    monkeypatch.setattr(logging.getLogger("paceline"), "propagate", True)
    monkeypatch.setattr(gpu_problems, "nvidia_card", lambda: "RTX 3060")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    Backend.choose(TorchSettings(), SPEC, SMALL, 1)
    Backend.choose(TorchSettings(device="cpu"), SPEC, LARGE, 1)
    assert "RTX 3060" not in caplog.text
    for _ in range(2):
        assert Backend.choose(TorchSettings(), SPEC, LARGE, 1).device.type == "cpu"
    assert caplog.text.count("RTX 3060") == caplog.text.count(fix) == 1

    gpu_problems.warn_of_idle_card.cache_clear()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    Backend.choose(TorchSettings(), SPEC, LARGE, 1)
    assert caplog.text.count("RTX 3060") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for nvidia-smi is a shell script")
@pytest.mark.parametrize(
    ("script", "card"),
    [(None, None), ("echo No devices were found; exit 6", None), ("echo RTX 3060; echo GTX 970", "RTX 3060")],
)
def test_the_driver_names_the_card(tmp_path, monkeypatch, script, card):
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        (tmp_path / "nvidia-smi").chmod(0o755)
    assert gpu_problems.nvidia_card() == card


@pytest.mark.parametrize(
    ("text", "kind", "advice"),
    [
        ("CUDA error: out of memory", PacelineError, "batch_size"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", PacelineError, "batch_size"),
        ("Invalid buffer size: 14.06 GB", PacelineError, "batch_size"),
        ("CUDA error: no kernel image is available for execution on the device", PacelineError, "does not support"),
        ("CUDA error: device-side assert triggered", RuntimeError, "device-side"),
    ],
)
def test_only_a_gpus_known_errors_become_advice(text, kind, advice):
    with pytest.raises(kind, match=advice), gpu_problems.gpu_errors_explained(RunSettings()):
        raise RuntimeError(text)


def test_a_torch_that_cannot_read_this_numpy_is_an_error_with_a_fix(monkeypatch):
    def refuse(tensor):
        raise RuntimeError("Numpy is not available")

    device.check_numpy()
    monkeypatch.setattr(torch.Tensor, "numpy", refuse)
    with pytest.raises(PacelineError, match="numpy<2"):
        device.check_numpy()


def test_settings_beat_the_rules(gpus, monkeypatch):
    monkeypatch.setattr("paceline.acceleration.backend.available_cores", lambda: 2)
    monkeypatch.setattr(device, "bfloat16_is_faster", lambda: True)
    assert Backend.choose(TorchSettings(), SPEC, SMALL, 1).threads == 1
    backend = Backend.choose(TorchSettings(), SPEC, LARGE, 1)
    assert (backend.threads, backend.bfloat16, backend.capture) == (2, True, True)
    backend = Backend.choose(TorchSettings(threads=3, reduced_precision=False, capture=False), SPEC, LARGE, 1)
    assert (backend.threads, backend.bfloat16, backend.capture) == (3, False, False)


@pytest.mark.parametrize(("reduced_precision", "rounded"), [(True, True), (False, False)])
def test_turning_capture_off_keeps_reduced_precision(gpus, monkeypatch, reduced_precision, rounded):
    monkeypatch.setattr(device, "bfloat16_is_faster", lambda: True)
    settings = BehaviorSettings(network_settings=NetworkSettings(normalize=True))
    backend = Backend.choose(TorchSettings(capture=False, reduced_precision=reduced_precision), SPEC, settings, 1)
    layer = torch.nn.Linear(256, 256)
    (outputs,) = backend.forward_pass(lambda rows: (layer(rows),))(torch.ones(1024, 256))
    assert torch.equal(outputs, outputs.bfloat16().float()) == rounded


def test_the_work_of_a_step_by_hand():
    # 200 x 512 + 2 x 512 x 512 per row, for 2,048 rows, two networks and three passes.
    assert Backend.step_work(SPEC, LARGE) == 7_700_742_144


@pytest.mark.parametrize(
    ("work", "available", "workers", "threads"),
    [(1e7, 16, 1, 1), (1e9, 2, 1, 1), (1e9, 8, 5, 3), (1e9, 16, 1, 4), (8e9, 1, 1, 1), (8e9, 2, 4, 2), (8e9, 8, 1, 7)],
)
def test_threads_fit_the_work_and_the_free_cores(work, available, workers, threads):
    assert choose_threads(int(work), available, workers) == threads


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
    ],
)
def test_cores_respect_affinity_and_a_container_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(cores.psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setattr(cores.psutil.Process, "cpu_affinity", lambda process: list(range(6)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="ascii")
    assert cores.available_cores(tmp_path) == expected


@pytest.mark.parametrize(("before", "after"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")])
def test_threads_sleep_unless_the_user_says_otherwise(monkeypatch, before, after):
    monkeypatch.setattr(cores.os, "environ", environment := dict(before))
    with cores.loading_torch(owns_process=False):
        pass
    assert environment["OMP_WAIT_POLICY"] == after


def test_convolutions_repeat_on_a_gpu_that_was_chosen_by_size(gpus, monkeypatch):
    gpus(1)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    assert Backend.choose(TorchSettings(), SPEC, LARGE, 1).device.type == "cuda"
    assert torch.backends.cudnn.deterministic
