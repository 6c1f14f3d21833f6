"""Where a behaviour learns, and on how many threads."""

import itertools
import logging
import math
import platform
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import torch

from paceline.acceleration.gpu_problems import warn_of_idle_card
from paceline.acceleration.helpers import Helpers
from paceline.settings import BehaviorSettings
from paceline_envs.errors import PacelineError
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

ACCELERATORS = ("cuda", "mps", "xpu")
# Sizes of a gradient step, in multiply-adds. A core does about 10^8 a millisecond.
WORK_PER_THREAD = 250_000_000
WORK_FOR_A_GPU = 500_000_000
WORK_THAT_KEEPS_GAMES_WAITING = 2_000_000_000
WORK_FOR_PLAIN_TORCH = 3_000_000_000
MOST_THREADS = 16
# Roughly, multiply-adds per number in an image and per entity.
IMAGE_WORK = {
    "simple": 100,
    "nature_cnn": 350,
    "match3": 5000,
    "resnet": 2000,
    "grid": 400,
    "pooled": 2500,
    "board": 2000,
    "lines": 1200,
    "fully_connected": 128,
}
ENTITY_WORK = 5 * 128 * 128


@dataclass(frozen=True)
class Tuning:
    """What the kernels and the recorder may do. By default, networks run in full precision on one thread."""

    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)
    capture: bool = True
    bfloat16: bool = False
    normalized: bool = False  # observations are near zero, where bfloat16 can tell them apart
    onednn: bool = False
    has_own_modules: bool = False  # they may do what cannot be recorded, which is no fault
    threads: int = 1  # that share each large kernel. The count changes the rounding, so it is fixed for a run
    helpers: Helpers = field(default_factory=Helpers, compare=False, repr=False)


def check_numpy() -> None:
    """Torch 2.2, and 2.3 on Windows, load beside numpy 2 but cannot exchange arrays with it. Pip allows the pair."""
    try:
        torch.empty(0).numpy()
    except RuntimeError as error:
        raise PacelineError(
            f'torch {torch.__version__} cannot work with this numpy. Run `pip install "numpy<2"`, or upgrade torch.'
        ) from error


def step_work(spec: BehaviorSpec, settings: BehaviorSettings) -> int:
    """About how many multiply-adds a gradient step takes."""
    network = settings.network_settings
    per_row = sum(a * b for a, b in itertools.pairwise(network.widths))
    for sensor in spec.sensors:
        if sensor.kind == "entities":
            per_row += sensor.shape[0] * ENTITY_WORK
        else:
            encoder = "resnet" if network.encoders else network.vis_encode_type  # a guess for the user's own
            per_number = IMAGE_WORK[encoder] if sensor.kind == "image" else network.widths[0]
            per_row += math.prod(sensor.shape) * per_number
    passes = 3  # forward, and backward to the inputs and to the weights
    return per_row * getattr(settings.hyperparameters, "batch_size", 1) * settings.traits.network_passes * passes


def choose_threads(work: int, cores: int, workers: int) -> int:
    """A worker and its game take turns on one core, which they give up when they must wait for the learner."""
    free = cores - workers
    if work >= WORK_THAT_KEEPS_GAMES_WAITING:
        free = max(free, cores // 2 + 1)
    return max(1, min(free, work // WORK_PER_THREAD, MOST_THREADS))


def find_device(name: str) -> torch.device:
    kind, colon, number = name.partition(":")
    if kind not in ("cpu", *ACCELERATORS) or (colon and not (number.isascii() and number.isdigit())):
        raise PacelineError(f"'{name}' is not a device. Give --torch-device one of cpu, cuda, cuda:N, mps or xpu.")
    if kind == "cpu":
        return torch.device("cpu")
    count = _device_count(kind)
    if count == 0:
        raise PacelineError(
            f"The device '{name}' was asked for, but torch {torch.__version__} finds no {kind} device. Install a build "
            f"of torch for {kind} (https://pytorch.org/get-started) and its driver, or use --torch-device cpu."
        )
    if int(number or 0) >= count:
        known = ", ".join(f"{kind}:{index}" for index in range(count))
        raise PacelineError(f"There is no device '{name}'. Give --torch-device one of {known}.")
    return torch.device(kind, int(number or 0))


def _device_count(kind: str) -> int:
    if kind == "mps":
        return int(torch.backends.mps.is_available())
    backend = getattr(torch, kind, None)  # xpu came with torch 2.3
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a driver that is too old, which our callers report
        return backend.device_count() if backend and backend.is_available() else 0


def best_device(work: int) -> torch.device:
    if not _device_count("cuda"):
        if work >= WORK_FOR_A_GPU:
            warn_of_idle_card(str(torch.__version__), torch.version.cuda)
        return torch.device("cpu")
    if work >= WORK_FOR_A_GPU:
        logger.info("Learning on the GPU (cuda:0).")
        return torch.device("cuda", 0)
    logger.info("This network is small, so it learns on the CPU. To use the GPU anyway, pass --torch-device cuda.")
    return torch.device("cpu")


def cpu_has_bfloat16() -> bool:
    """In hardware: oneDNN also offers an emulation, which is slower than floats."""
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return torch.backends.mkldnn.is_available() and has_instructions()


def bfloat16_is_faster() -> bool:
    """Intel's cores need AMX for that. Without it they multiply bfloat16 at half the rate of floats."""
    has_amx = getattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    return cpu_has_bfloat16() and (has_amx() or not _cpu_is_intel())


def plain_torch_is_fastest(spec: BehaviorSpec, settings: BehaviorSettings) -> bool:
    """In floats, Intel's cores multiply huge matrices faster in torch's MKL than in a recorded step's ONNX Runtime.

    The steps of SAC, POCA, memory and attention gain more, from the work that a recording drops.
    """
    has_entities = any(sensor.kind == "entities" for sensor in spec.sensors)
    traits = settings.traits
    is_dense = not (traits.replays or traits.groups or settings.network_settings.memory or has_entities)
    return is_dense and step_work(spec, settings) >= WORK_FOR_PLAIN_TORCH and _cpu_is_intel()


def _cpu_is_intel() -> bool:
    return "GenuineIntel" in _cpu_description()


def _cpu_description() -> str:
    return Path("/proc/cpuinfo").read_text("utf-8") if sys.platform == "linux" else platform.processor()


def onednn_is_fastest() -> bool:
    """MKL, torch's default on x86, runs at half of oneDNN's speed on a recent AMD core."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
