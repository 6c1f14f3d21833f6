"""Watches torch run a function once, backward pass included, and writes down what it did as a graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from paceline.acceleration.compiler.graph import ONNX_TYPES, TracedGraph, Value
from paceline.acceleration.compiler.operators import ANY_TYPE, RULES
from paceline.tensor_trees import leaves, map_tensors

NOISE: dict[str, Callable[[Tensor], Any]] = {
    **dict.fromkeys(("randn", "randn_like"), Tensor.normal_),
    **dict.fromkeys(("rand", "rand_like"), Tensor.uniform_),
}
FIXED = {
    "lift_fresh",
    "empty_like",
    "zeros_like",
    "ones_like",
    "full_like",
    "new_empty",
    "new_zeros",
    "new_ones",
    "new_full",
}


class Uncapturable(Exception):
    """The function does something that a replay would get wrong."""


class Tracer(TorchDispatchMode):
    """Tensors are known by where they lie in memory, since autograd hands the same data back in new objects."""

    def __init__(self, largest_counts: dict[int, float] | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = TracedGraph()
        self.noise: list[tuple[Callable[[Tensor], Any], Tensor]] = []
        self.rooms: list[tuple[Tensor, float]] = []  # counts that a shape was chosen for, and the most that each may be
        self.largest_counts = {} if largest_counts is None else largest_counts  # of each, in any recording of the step
        self._is_peeking = False
        self._storages: dict[int, dict[Any, Value]] = {}
        self._own: set[int] = set()

    def value_of(self, tensor: Tensor) -> Value:
        if tensor.numel() == 0:
            return self.graph.leaf(tensor.detach(), constant=True)
        views = self._storages.setdefault(_storage(tensor), {})
        if _layout(tensor) not in views:
            if _storage(tensor) in self._own:
                raise Uncapturable("it reads a tensor after changing another view of it")
            views[_layout(tensor)] = self.graph.leaf(tensor.detach())
        return views[_layout(tensor)]

    def peek(self, tensor: Tensor) -> float:
        """Its present value, unrecorded."""
        self._is_peeking = True
        value = float(tensor)
        self._is_peeking = False
        return value

    def _dispatch(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_peeking:
            return operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        tensors = [] if name in FIXED else leaves((args, kwargs))
        inputs = [self.value_of(tensor) for tensor in tensors]
        pure = self._pure_form(operator, args)
        result = operator(*args, **kwargs)
        outputs = leaves(result)
        if name in NOISE:
            self.noise.append((NOISE[name], buffer := torch.empty_like(result)))
            values = [self.graph.leaf(buffer)]
        elif all(value.constant for value in inputs):
            values = [self._constant(output) for output in outputs]
        elif not outputs:
            raise Uncapturable(f"{operator} reads a tensor's value into Python")
        elif not any(output.numel() for output in outputs):
            return result
        else:
            remaining = iter(inputs)
            arguments = map_tensors(lambda _: next(remaining), (args, kwargs))
            values = self._translate(pure, arguments, inputs, outputs) or self.graph.add_node(
                pure, inputs, [(tuple(each.shape), each.dtype) for each in outputs], arguments=arguments
            )
        shared = {_storage(tensor) for tensor in tensors} if pure is operator else set()
        for storage in {_storage(output) for output in outputs} - shared:
            self._storages[storage] = {}
            self._own.add(storage)
        for output, value in zip(outputs, values):
            self._storages.setdefault(_storage(output), {}).setdefault(_layout(output), value)
        return result

    def _pure_form(self, operator: Any, args: Any) -> Any:
        """The operator that returns what this one writes in place."""
        name = operator.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in operator.tags and name not in NOISE:
            raise Uncapturable(f"{operator} is random")
        if torch.Tag.dynamic_output_shape in operator.tags and (
            name != "index" or any(each.dtype == torch.bool for each in leaves(args[1]))
        ):
            raise Uncapturable(f"the shape that {operator} gives depends on the data")
        if not operator._schema.is_mutable:
            return operator
        pure = getattr(getattr(torch.ops.aten, name.removesuffix("_"), None), operator._overloadname, None)
        if pure is None or pure is operator or not isinstance(args[0], Tensor) or _storage(args[0]) not in self._own:
            raise Uncapturable(f"{operator} changes a tensor in place")
        return pure

    def _constant(self, tensor: Tensor) -> Value:
        if tensor.numel() and tensor.dtype in ONNX_TYPES and bool((tensor == (first := tensor.flatten()[0])).all()):
            return self.graph.filled(first.item(), tuple(tensor.shape), tensor.dtype)
        return self.graph.leaf(tensor.detach().clone(), constant=True)

    def _translate(self, operator: Any, arguments: Any, inputs: list[Value], outputs: list[Tensor]) -> Any:
        name = operator.overloadpacket.__name__
        rule = RULES.get(f"{name}.{operator._overloadname}") or RULES.get(name)
        if rule is None or (outputs[0].dtype != torch.float32 and name not in ANY_TYPE):
            return None
        args, kwargs = arguments
        if kwargs.get("memory_format") == torch.channels_last or any(map(_is_image, inputs)):
            return None
        if outputs[0].dtype not in ONNX_TYPES or any(value.dtype not in ONNX_TYPES for value in inputs):
            return None
        try:
            values = rule(self.graph, tuple(outputs[0].shape), *args, **kwargs)
        except TypeError:  # an option that the rule does not know
            return None
        return [values] if isinstance(values, Value) else values


# Set here because torch wraps a method of this name in a class body, and the wrapper imports the compiler stack.
Tracer.__torch_dispatch__ = Tracer._dispatch  # type: ignore[method-assign, assignment]


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _layout(tensor: Tensor) -> Any:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _is_image(value: Value) -> bool:
    """Images stay in torch from one convolution to the next, which saves changing their layout back and forth."""
    return len(value.shape) == 4 and value.node is not None and value.node.in_torch
