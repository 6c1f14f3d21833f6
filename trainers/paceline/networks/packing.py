"""Leaving out rows that are padding or repeats. Only on the CPU, since counting them would make a GPU wait."""

from typing import Any, cast

import torch
from torch import Tensor

from paceline.acceleration.compiler.room import room_for

LEAST_PACKED_ROWS = 256
# Of the rows, in sixteenths. With more than three quarters kept, moving them costs what it saves.
KEPT_SIXTEENTHS = range(1, 13)


class _Move(torch.autograd.Function):
    """Picks rows. Their gradients are picked back by `inverse`, far quicker than torch adds them up."""

    @staticmethod
    def forward(context: Any, rows: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        context.save_for_backward(index, inverse)
        return rows.index_select(0, index)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        index, inverse = context.saved_tensors
        return _move(gradients[0], inverse, index), None, None


def _move(rows: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
    return cast(Tensor, _Move.apply(rows, index, inverse))  # type: ignore[no-untyped-call]


class Packing:
    """Moves the real rows together and back again, if enough are padding. The padding must not affect any result."""

    def __init__(self, mask: Tensor) -> None:
        self.moves: tuple[Tensor, Tensor] | None = None
        if mask.device.type != "cpu" or len(mask) < LEAST_PACKED_ROWS:
            return
        # One row of padding always stays, and stands in for the rest.
        if room := room_for(mask.sum() + 1, [len(mask) * share // 16 for share in KEPT_SIXTEENTHS]):
            order = mask.argsort(descending=True, stable=True)
            self.moves = order[:room], order.argsort().clamp(max=room - 1)

    def pack(self, rows: Tensor) -> Tensor:
        return _move(rows, *self.moves) if self.moves else rows

    def unpack(self, rows: Tensor) -> Tensor:
        return _move(rows, *reversed(self.moves)) if self.moves else rows


def distinct_rows(rows: Tensor, most: int) -> tuple[Tensor, Tensor] | None:
    """K rows, and [N, K] one-hots that say which of them each row equals. None if that takes more than `most`."""
    sizes = [2**power for power in range(1, most.bit_length())]
    if rows.device.type != "cpu" or rows.requires_grad or not sizes:  # each row would need a gradient of its own
        return None
    order = (rows * torch.arange(2.0, 2 + rows.shape[1]).sqrt()).sum(1).argsort()  # brings equal rows together
    ordered = rows[order]
    changes = (ordered[1:] != ordered[:-1]).any(1)
    groups = torch.cat([changes.new_zeros(1), changes]).cumsum(0)
    if not (room := room_for(groups[-1] + 1, sizes)):
        return None
    names = torch.arange(room)
    firsts = torch.searchsorted(groups, names).clamp(max=len(rows) - 1)
    return ordered[firsts], (groups[order.argsort(), None] == names).to(rows.dtype)
