import logging

import pytest
import torch

from paceline.acceleration import cores, device
from paceline.acceleration.device import choose_threads, choose_tuning, find_device
from paceline.settings import BehaviorSettings, NetworkSettings, PPOHyperparameters, TorchSettings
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


def test_gpus_are_chosen_by_number(gpus):
    gpus(2)
    assert [str(find_device(name)) for name in ("cuda", "cuda:1", "cpu")] == ["cuda:0", "cuda:1", "cpu"]
    with pytest.raises(PacelineError, match="cuda:0, cuda:1"):
        find_device("cuda:2")


def test_beside_a_gpu_only_large_networks_use_it_unasked(gpus, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("paceline"), "propagate", True)
    caplog.set_level(logging.INFO, "paceline.acceleration")
    assert choose_tuning(TorchSettings(), SPEC, LARGE, 1).device.type == "cpu"
    gpus(1)
    assert choose_tuning(TorchSettings(), SPEC, SMALL, 1).device.type == "cpu"
    assert "learns on the CPU" in caplog.text
    assert choose_tuning(TorchSettings(), SPEC, LARGE, 1).device.type == "cuda"
    assert choose_tuning(TorchSettings(device="cuda"), SPEC, SMALL, 1).device.type == "cuda"


def test_settings_beat_the_rules(gpus, monkeypatch):
    monkeypatch.setattr(device, "available_cores", lambda: 2)
    monkeypatch.setattr(device, "cpu_has_bfloat16", lambda: True)
    assert choose_tuning(TorchSettings(), SPEC, SMALL, 1).threads == 1
    tuning = choose_tuning(TorchSettings(), SPEC, LARGE, 1)
    assert (tuning.threads, tuning.bfloat16, tuning.capture) == (2, True, True)
    tuning = choose_tuning(TorchSettings(threads=3, reduced_precision=False, capture=False), SPEC, LARGE, 1)
    assert (tuning.threads, tuning.bfloat16, tuning.capture) == (3, False, False)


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
