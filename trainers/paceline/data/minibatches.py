"""Cutting an update's trajectories into sequences, and dealing those out as minibatches."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from paceline.data.experience import Experience, cut_sequences, pad_sequences, padded_size


class Sequences(NamedTuple):
    """Both are [sequences, steps]. Without memory a sequence is one step."""

    rows: Tensor
    mask: Tensor  # 0 for padding


class Minibatch(NamedTuple):
    rows: Tensor
    starts: Tensor  # each sequence's first row
    mask: Tensor


def shuffled(total: int, size: int, per_epoch: int, epochs: float, device: torch.device) -> Iterator[Tensor]:
    """Each epoch's [minibatches, size] places among `total`. The last epoch may be a part of one."""
    left = math.ceil(epochs * per_epoch)
    while count := min(left, per_epoch):
        left -= count
        yield torch.randperm(total)[: count * size].view(count, size).to(device)


class MinibatchSampler:
    def __init__(self, size: int, sequence_length: int, epochs: float, device: torch.device) -> None:
        """`size` is in sequences."""
        self.size = size
        self.sequence_length = sequence_length
        self.epochs = epochs
        self.device = device
        self.longest = 1

    def cut(self, data: Experience) -> Sequences:
        starts, lengths = cut_sequences(data.starts, data.lengths, self.sequence_length)
        self.longest = max(self.longest, int(lengths.max()))
        rows, mask = pad_sequences(starts, lengths, padded_size(self.longest, self.sequence_length))
        return Sequences(rows.to(self.device), mask.to(self.device))

    def fit(self, data: Experience, batch_size: int) -> int:
        """Makes a minibatch of as many sequences as fit, at the length that they are padded to. Returns that."""
        self.longest = max(self.longest, min(int(data.lengths.max()), self.sequence_length))
        length = padded_size(self.longest, self.sequence_length)
        self.size = max(1, batch_size // length)
        return length

    def __call__(self, sequences: Sequences) -> Iterator[Minibatch]:
        """What does not fill a last minibatch sits the epoch out."""
        per_epoch = len(sequences.rows) // self.size
        for order in shuffled(len(sequences.rows), self.size, per_epoch, self.epochs, self.device):
            rows = sequences.rows[order]
            mask = sequences.mask[order]
            yield from map(Minibatch, rows.flatten(1), rows[:, :, 0], mask.flatten(1))

    def example(self, data: Experience) -> Minibatch:
        """One of the right shape, with as varied rows as there are. It draws no random numbers."""
        rows = self.cut(data).rows
        rows = rows[torch.arange(self.size) * len(rows) // self.size]
        return Minibatch(rows.ravel(), rows[:, 0], torch.ones(rows.numel(), device=self.device))
