"""One in-place operation on a list of tensors, in a single call where torch has one."""

from collections.abc import Sequence

import torch
from torch import Tensor


@torch.no_grad()
def foreach(operation: str, targets: Sequence[Tensor], sources: Sequence[Tensor], *scalars: float) -> None:
    """`operation` names a tensor's method, such as `lerp_`."""
    if targets and targets[0].device.type != "mps":  # older torch has no such calls for MPS, and newer torch loops
        getattr(torch, f"_foreach_{operation}")(targets, sources, *scalars)
    else:
        for target, source in zip(targets, sources, strict=True):
            getattr(target, operation)(source, *scalars)
