"""How near the learner comes to this CPU's limit: its multiply-adds a second, as a share of a large matrix product's.

    python -m benchmarks.learner [camera picker ...]

Each shipped config trains with the game paused during updates, so that the learner is timed alone.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest import mock

from paceline.acceleration.cores import available_cores, loading_torch

with loading_torch(owns_process=True):  # as the command does
    import torch

from torch.utils.flop_counter import FlopCounterMode

import paceline
from benchmarks.race import read_workload
from paceline.acceleration import device
from paceline.run.learner import Learner

# Each is a little over five updates, or for walker three.
STEPS = {
    "rays": 12_000,
    "camera": 2_400,
    "picker": 11_000,
    "hallway": 8_000,
    "squad": 11_000,
    "ball-sac": 12_000,
    "rays-sac": 6_000,
    "walker": 68_000,
}


@dataclass
class Tally:
    """From the end of the first update, which also records the gradient step, to the end of the last."""

    steps: int = 0
    seconds: float = 0.0
    multiply_adds: float = 0.0
    learner: Any = None


@contextmanager
def tallying(counter: FlopCounterMode | None = None) -> Iterator[Tally]:
    whole, since_update, learn = Tally(), Tally(), Learner.learn

    def measured(learner: Learner, batch: Any, worker: int) -> Any:
        nonlocal since_update
        was_warm, policy, started = learner.updated, learner.policy, time.perf_counter()
        counting: AbstractContextManager[Any] = counter or nullcontext()
        with counting:
            result = learn(learner, batch, worker)
        since_update.steps += batch.steps
        since_update.seconds += time.perf_counter() - started  # an update reads its losses, so a GPU has finished
        since_update.multiply_adds += counter.get_total_flops() / 2 if counter else 0
        if learner.policy is not policy:
            if was_warm:
                whole.steps += since_update.steps
                whole.seconds += since_update.seconds
                whole.multiply_adds += since_update.multiply_adds
            since_update = Tally()
        whole.learner = learner
        return result

    with mock.patch.object(Learner, "learn", measured):
        yield whole


def train(workload: str, steps: int, torch_settings: dict[str, Any], counter: FlopCounterMode | None = None) -> Tally:
    config, scenes = read_workload(workload, steps)
    for behavior in config["behaviors"].values():
        behavior["threaded"] = False
    config |= {"env_settings": {"env_path": f"builtin:{scenes}", "seed": 1}, "torch_settings": torch_settings}
    with tempfile.TemporaryDirectory() as results, tallying(counter) as tally:
        paceline.train(config | {"checkpoint_settings": {"results_dir": results}})
    return tally


def multiply_adds_per_step(workload: str) -> float:
    """Counted by torch, in its plain kernels: every product and convolution, forwards and backwards."""
    with mock.patch.object(device, "onednn_is_fastest", lambda: False):
        plain = {"device": "cpu", "capture": False, "threads": 1}
        tally = train(workload, STEPS[workload] * 2 // 3, plain, FlopCounterMode(display=False))
    return tally.multiply_adds / tally.steps


def matrix_rate() -> float:
    """Multiply-adds a second on one core, in floats: the best of torch's two libraries on a product of 512 cubed."""
    torch.set_num_threads(1)
    square, times = torch.randn(512, 512), []
    products = [lambda: square @ square]
    if device.onednn_is_fastest():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], ""))
    for product in products:
        started = time.perf_counter()
        for _ in range(100):
            product()
        times.append((time.perf_counter() - started) / 100)
    return 512**3 / min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(STEPS), help=f"of {', '.join(STEPS)}")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    heads = "Multiply-adds a step | Matrix rate, GFLOP/s | One core, steps/s | Share | Gain over plain torch"
    print(f"| Config | {heads} | {available_cores()} cores, steps/s |\n|---|--:|--:|--:|--:|--:|--:|")
    for workload in options.workloads:
        work, limit = multiply_adds_per_step(workload), matrix_rate()
        floats = {"device": "cpu", "reduced_precision": False}
        ways: list[dict[str, Any]] = [{"threads": 1, "capture": False}, {"threads": 1}, {}]
        tallies = [train(workload, STEPS[workload], floats | way) for way in ways]
        plain, alone, helped = (tally.steps / tally.seconds for tally in tallies)
        cells = f"{work / 1e6:.2f} M | {2 * limit / 1e9:.0f} | {alone:,.0f} | {alone * work / limit:.0%}"
        print(f"| `{workload}` | {cells} | {alone / plain:.2f} | {helped:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
