"""Running a critic over whole trajectories, with one memory per agent."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np
import torch
from torch import Tensor

from paceline.acceleration.backend import Backend
from paceline.data.experience import Experience, Rows, cut_sequences, pad_sequences

# (rows, which of them, each sequence's starting memory) -> (estimates, the memory after each row)
Network = Callable[[Rows, Tensor, Tensor], tuple[Tensor, Tensor]]
GPU_BLOCK_FACTOR = 8  # a GPU waits for each kernel's launch instead. Larger blocks might not fit on a small card


def block_rows(rows: Rows) -> int:
    """How many rows go through a network at once: enough to be efficient, few enough to stay in the cache."""
    numbers = sum(column[0].numel() for column in rows.observations)
    has_entities = any(column.dim() == 3 for column in rows.observations)  # each grows far wider inside
    block = int(np.clip(2**18 // numbers, 32, 256 if has_entities else 1024))
    return block if rows.done.device.type == "cpu" else GPU_BLOCK_FACTOR * block


class ValueEstimator:
    def __init__(self, network: Network, memory_size: int, sequence_length: int, backend: Backend) -> None:
        self.evaluate = backend.forward_pass(lambda arguments: network(*arguments))
        self.memory_size = memory_size
        self.sequence_length = sequence_length
        self.device = backend.device
        self.carried: dict[Hashable, Tensor] = {}  # where each agent's last trajectory ended

    def __call__(self, data: Experience, finished: int | None = None) -> tuple[Tensor, Tensor]:
        """The estimates for every row, closing ones included, and the memory before each.

        With `finished`, only that many trajectories are done with: the next call begins with the rest.
        """
        everything = torch.arange(len(data.rewards), device=self.device)
        memories = torch.zeros(len(everything), self.memory_size, device=self.device)
        if not self.memory_size:
            blocks = everything.split(block_rows(data.rows))
            results = self.evaluate.map((data.rows, block, memories[:0]) for block in blocks)
            return torch.cat([estimates for estimates, _ in results]), memories
        closing = data.starts + data.lengths
        starts, lengths = cut_sequences(data.starts, data.lengths, self.sequence_length)
        waves, sources = self._plan(data, memories)
        parts: list[tuple[Tensor, ...]] = []
        for wave in waves:
            memories[starts[wave]] = memories[sources[wave]]
            index, estimates, after = self._run(data.rows, starts[wave], lengths[wave], memories)
            memories[index + 1] = after
            parts.append((index, estimates))
        parts.append(self._run(data.rows, closing, np.ones_like(closing), memories)[:2])
        ends = zip(data.agents[:finished], closing.tolist())
        self.carried.update((agent, memories[row].clone()) for agent, row in ends)
        index, estimates = (torch.cat(column) for column in zip(*parts))
        return estimates[index.argsort()], memories

    def _plan(self, data: Experience, memories: Tensor) -> tuple[list[list[int]], np.ndarray]:
        """Sequences in waves that depend only on earlier waves, and the row that holds each one's starting memory."""
        waves: dict[int, list[int]] = defaultdict(list)
        sources: list[int] = []
        previous: dict[Hashable, tuple[int, int]] = {}
        for agent, first, start, length in zip(data.agents, data.first, data.starts.tolist(), data.lengths.tolist()):
            wave, source = (0, start) if first else previous.get(agent, (0, start))
            if not first and source == start and agent in self.carried:
                memories[start] = self.carried[agent]
            for row in range(start, start + length, self.sequence_length):
                waves[wave].append(len(sources))
                sources.append(source if row == start else row)
                wave += 1
            previous[agent] = wave, start + length
        return [waves[wave] for wave in range(len(waves))], np.array(sources, np.int64)

    def _run(self, rows: Rows, starts: np.ndarray, lengths: np.ndarray, memories: Tensor) -> tuple[Tensor, ...]:
        """The real rows of these sequences, their estimates, and the memory after each."""
        index, mask = (part.to(self.device) for part in pad_sequences(starts, lengths, int(lengths.max())))
        blocks = index.split(max(1, block_rows(rows) // index.shape[1]))
        results = self.evaluate.map((rows, block.ravel(), memories[block[:, 0]]) for block in blocks)
        return tuple(column[mask.ravel() > 0] for column in (index.ravel(), *map(torch.cat, zip(*results))))
