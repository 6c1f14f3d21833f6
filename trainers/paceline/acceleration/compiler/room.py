"""Shapes that depend on the data, in a step that is recorded with fixed ones."""

from collections.abc import Sequence

from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode

from paceline.acceleration.compiler.recording import Tracer


def room_for(needed: Tensor, sizes: Sequence[int]) -> int | None:
    """The first of the rising `sizes` that is at least the `needed` count, if any is. For the CPU only.

    A recording keeps this answer. Its replay must stay within bounds when a batch needs more, and is then thrown away.
    """
    mode = _get_current_dispatch_mode()
    count = mode.peek(needed) if isinstance(mode, Tracer) else float(needed)
    room = next((size for size in sizes if size >= count), None)
    if isinstance(mode, Tracer) and room is not None:
        mode.rooms.append((needed, room))
    return room
