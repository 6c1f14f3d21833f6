"""Swaps in faster CPU kernels for large layers while a network runs. The choice rests on shapes and CPU features."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from paceline.acceleration.device import Tuning

# Below this, converting to bfloat16 and back costs what it saves.
BFLOAT16_MULTIPLY_ADDS = 2**26
BFLOAT16_WIDTH = 128
# Below this, oneDNN's set-up costs what it saves.
ONEDNN_MULTIPLY_ADDS = 2**21
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


@contextmanager
def cpu_kernels(tuning: Tuning) -> Iterator["Kernels"]:
    kernels = Kernels(tuning)
    with kernels if tuning.device.type == "cpu" else nullcontext():
        yield kernels


class Kernels(TorchFunctionMode):
    """Only large layers are rounded to bfloat16. Heads and raw vector observations keep full precision."""

    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self.has_rounded = False
        self._tuning = tuning
        self._swaps: dict[Any, Any] = {
            functional.linear: self._linear,
            functional.silu: self._silu,
            functional.conv2d: self._convolution,
        }
        self._activation: Tensor | None = None
        self._widened: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._swaps.get(function, function)(*args, **(kwargs or {}))

    def _widen(self, narrow: Tensor) -> Tensor:
        """Callers get floats. When the next layer takes the original back, a captured step drops the conversion."""
        self._widened = (narrow.float(), narrow)
        return self._widened[0]

    def _original(self, tensor: Tensor) -> Tensor:
        return self._widened[1] if self._widened and self._widened[0] is tensor else tensor

    def _silu(self, input: Tensor, inplace: bool = False) -> Tensor:
        original = input if inplace else self._original(input)
        result = functional.silu(original, inplace)
        self._activation = result if original is input else self._widen(result)
        return self._activation

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        work = input.numel() * weight.shape[0]
        is_large = work >= BFLOAT16_MULTIPLY_ADDS and min(weight.shape) >= BFLOAT16_WIDTH
        can_round = self._tuning.normalized or input is self._activation or input.dtype == torch.bfloat16
        if self._tuning.bfloat16 and is_large and can_round:
            return self._widen(functional.linear(*self._rounded(self._original(input), weight, bias)))
        input = input.to(weight.dtype)
        if self._tuning.onednn and work >= ONEDNN_MULTIPLY_ADDS and not torch.is_grad_enabled():
            # Given a strided weight, oneDNN falls back to a kernel that is a thousand times slower.
            return cast(Tensor, torch.ops.mkldnn._linear_pointwise(input, weight.contiguous(), bias, "none", [], ""))
        return functional.linear(input, weight, bias)

    def _convolution(
        self, input: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, *rest: Any, **options: Any
    ) -> Tensor:
        skip = math.prod(stride) if isinstance(stride, tuple) else stride**2
        is_large = input.numel() // input.shape[1] // skip * weight.numel() >= BFLOAT16_MULTIPLY_ADDS
        is_rounded = input.dtype == torch.bfloat16 or (self._tuning.bfloat16 and is_large)
        # For a strided one in floats, the change of layout pays only on the way back, and only with AVX-512.
        if is_rounded or skip == 1 or (HAS_AVX512 and torch.is_grad_enabled()):
            input = input.contiguous(memory_format=torch.channels_last)
        if is_rounded:
            input, weight, bias = self._rounded(input, weight, bias)
        return functional.conv2d(input, weight, bias, stride, *rest, **options)

    def _rounded(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        self.has_rounded = True
        return input.bfloat16(), weight.bfloat16(), None if bias is None else bias.bfloat16()
