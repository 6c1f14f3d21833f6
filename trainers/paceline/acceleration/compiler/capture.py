"""Turns a function that gives tensors into one that replays the same work without Python in between."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from paceline.acceleration.compiler.program import Program
from paceline.acceleration.compiler.recording import Tracer
from paceline.acceleration.device import Tuning

CAPTURABLE_DEVICES = ("cpu", "cuda")
CUDA_WARM_UP_RUNS = 3

Computation = Callable[[], Sequence[Tensor]]
Destinations = Callable[[], Sequence[Tensor]]
Replay = Callable[[], None]


class OutOfRoom(Exception):
    """This batch needs more than `room_for` gave the recording, so what the replay wrote is wrong."""


@contextmanager
def same_randomness(device: torch.device) -> Iterator[None]:
    """Whatever is drawn inside is drawn again afterwards."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        yield


def capture(
    compute: Computation, destinations: Destinations, tuning: Tuning, largest_counts: dict[int, float]
) -> Replay:
    """The replay writes what `compute` would return into the destinations, which are asked for once it has run."""
    with same_randomness(tuning.device):
        if tuning.device.type == "cuda":
            return _capture_on_cuda(compute, destinations, tuning.device)
        return _capture_on_cpu(compute, destinations, tuning, Tracer(largest_counts))


def _capture_on_cpu(compute: Computation, destinations: Destinations, tuning: Tuning, tracer: Tracer) -> Replay:
    with tracer:
        results = compute()
    values = [tracer.value_of(each) for each in (*results, *(count for count, _ in tracer.rooms))]
    counts = [torch.empty_like(count) for count, _ in tracer.rooms]
    rooms = [room for _, room in tracer.rooms]
    program = Program(values, [*destinations(), *counts], tuning.threads, tuning.helpers)
    noise = tracer.noise

    def replay() -> None:
        for draw, buffer in noise:
            draw(buffer)
        program()
        if any(float(count) > room for count, room in zip(counts, rooms)):
            raise OutOfRoom

    return replay


def _capture_on_cuda(compute: Computation, destinations: Destinations, device: torch.device) -> Replay:
    with Tracer():  # refuses what a graph cannot hold, before a failed capture can leave the stream unusable
        compute()
    with torch.cuda.device(device):
        # Libraries set themselves up on first use, which must happen before capture and off the default stream.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(CUDA_WARM_UP_RUNS):
                compute()
        torch.cuda.current_stream().wait_stream(stream)
        targets = list(destinations())
        graph = torch.cuda.CUDAGraph()
        # The outer context restores the stream even when a failed capture does not.
        with _no_garbage_collection(), torch.cuda.stream(stream):
            try:
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    torch._foreach_copy_(targets, list(compute()))
            except Exception:
                _release_generator(device)
                raise
    return graph.replay


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Freeing an old graph during a capture spoils it, and since 2.9 torch does not collect beforehand."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _release_generator(device: torch.device) -> None:
    """A capture that fails leaves the generator refusing to draw outside one. A capture that ends well undoes that."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        scratch = torch.zeros(1, device=device)
        graph.capture_begin(capture_error_mode="thread_local")
        scratch.add_(1)  # torch warns of an empty graph
        graph.capture_end()
