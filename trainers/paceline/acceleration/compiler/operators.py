"""How each torch operator is written in ONNX. One that is missing here, or that declines, runs in torch.

A rule takes the graph, the shape of the (first) result, and the operator's own arguments.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from paceline.acceleration.compiler.graph import Operand, Shape, TracedGraph, Value

Rule = Callable[..., Any]  # gives a value, several, or None to decline
RULES: dict[str, Rule] = {}
# Rules for any other operator apply only where the result is a float.
ANY_TYPE: set[str] = set()


def rule(names: str, any_type: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        ANY_TYPE.update(names.split() if any_type else ())
        return function

    return register


def _direct(operator: str) -> Rule:
    return lambda graph, shape, *operands: graph.elementwise(operator, *operands)


def _comparison(operator: str) -> Rule:
    return lambda graph, shape, *operands: graph.elementwise(operator, *operands, dtype=torch.bool)


for _name in ("Abs", "Exp", "Log", "Neg", "Reciprocal", "Relu", "Sigmoid", "Sign", "Sqrt", "Tanh"):
    rule(_name.lower())(_direct(_name))
rule("sgn")(_direct("Sign"))
rule("minimum clamp_max")(_direct("Min"))
rule("maximum clamp_min")(_direct("Max"))
_COMPARISONS = {"eq": "Equal", "lt": "Less", "gt": "Greater", "le": "LessOrEqual", "ge": "GreaterOrEqual"}
for _name, _operator in _COMPARISONS.items():
    rule(_name, any_type=True)(_comparison(_operator))

rule("mul")(lambda graph, shape, a, b: graph.cast(a) * b)
rule("div.Tensor div.Scalar")(lambda graph, shape, a, b: graph.cast(a) / b)
rule("add")(lambda graph, shape, a, b, alpha=1: a + graph.cast(b) * alpha)
rule("sub")(lambda graph, shape, a, b, alpha=1: a - graph.cast(b) * alpha)
rule("rsub")(lambda graph, shape, a, b, alpha=1: b - graph.cast(a) * alpha)
rule("silu")(lambda graph, shape, x: x * graph.add("Sigmoid", [x]))
rule("leaky_relu")(lambda graph, shape, x, slope=0.01: graph.add("LeakyRelu", [x], alpha=float(slope)))
rule("softplus")(lambda graph, shape, x, beta=1, threshold=20: graph.add("Softplus", [x * beta]) / beta)
rule("softplus_backward")(lambda graph, shape, grad, x, beta, threshold: grad * graph.add("Sigmoid", [x * beta]))
rule("sigmoid_backward")(lambda graph, shape, grad, y: grad * (y - y * y))
rule("threshold_backward")(lambda graph, shape, grad, x, limit: grad * _above(x, limit))
rule("tanh_backward")(lambda graph, shape, grad, y: grad * (1 - y * y))
rule("_softmax")(lambda graph, shape, x, dim, half: graph.add("Softmax", [x], axis=dim))
rule("masked_fill")(lambda graph, shape, x, mask, fill: where(graph, shape, mask, fill, x))
rule("expand", any_type=True)(lambda graph, shape, x, size, implicit=False: graph.expand(x, shape))
rule("permute", any_type=True)(lambda graph, shape, x, dims: graph.permute(x, [dim % len(shape) for dim in dims]))


@rule("view _unsafe_view squeeze unsqueeze clone alias detach", any_type=True)
def reshape(graph: TracedGraph, shape: Shape, x: Value, *size: Any, **layout: Any) -> Value:
    return graph.reshape(x, shape)


@rule("_to_copy")
def to_float(graph: TracedGraph, shape: Shape, x: Value, **options: Any) -> Value:
    return graph.cast(x)


@rule("t transpose", any_type=True)
def transpose(graph: TracedGraph, shape: Shape, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(len(shape)))
    order[first], order[second] = order[second], order[first]
    return graph.permute(x, order)


@rule("pow.Tensor_Scalar")
def power(graph: TracedGraph, shape: Shape, x: Value, exponent: float) -> Value:
    x = graph.cast(x)
    return x if exponent == 1 else x * x if exponent == 2 else graph.elementwise("Pow", x, exponent)


@rule("clamp")
def clamp(graph: TracedGraph, shape: Shape, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    bounds = [graph.cast(-math.inf if low is None else low), graph.cast(math.inf if high is None else high)]
    if all(bound.shape == () for bound in bounds):
        return graph.add("Clip", [graph.cast(x), *bounds])
    return graph.elementwise("Min", graph.elementwise("Max", x, bounds[0]), bounds[1])


@rule("where")
def where(graph: TracedGraph, shape: Shape, condition: Value, a: Operand, b: Operand) -> Value:
    return graph.add_node("Where", [condition, graph.cast(a), graph.cast(b)], [(shape, torch.float32)])[0]


@rule("logical_and", any_type=True)
def both(graph: TracedGraph, shape: Shape, a: Value, b: Value) -> Value | None:
    return graph.add("And", [a, b], shape) if a.dtype == getattr(b, "dtype", None) == torch.bool else None


@rule("silu_backward")
def silu_backward(graph: TracedGraph, shape: Shape, grad: Value, x: Value) -> Value:
    gate = graph.add("Sigmoid", [x])
    return grad * (gate + x * gate * (1 - gate))


@rule("leaky_relu_backward")
def leaky_backward(graph: TracedGraph, shape: Shape, grad: Value, x: Value, slope: float, is_result: bool) -> Any:
    if not 0 <= slope <= 1:
        return None
    return grad * clamp(graph, shape, graph.add("Sign", [x]), slope, 1.0)


def _above(x: Value, limit: float) -> Value:
    return x.graph.cast(x.graph.elementwise("Greater", x, limit, dtype=torch.bool))


@rule("sum")
def total(
    graph: TracedGraph, shape: Shape, x: Value, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    axes = sorted(dim % len(x.shape) for dim in dims) if dims and x.shape else range(len(x.shape))
    axes = [axis for axis in axes if x.shape[axis] > 1]
    x = graph.cast(x)
    if axes == [0] and len(x.shape) == 2 and x.shape[1] >= 32:  # a bias gradient, which ReduceSum is slower at
        x = graph.add("Gemm", [graph.filled(1.0, (1, x.shape[0])), x], (1, x.shape[1]), transA=0, transB=0)
    elif axes:
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        x = graph.add("ReduceSum", [x, graph.literal(axes)], kept)
    return graph.reshape(x, shape)


@rule("mean")
def mean(
    graph: TracedGraph, shape: Shape, x: Value, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    return cast(Value, total(graph, shape, x, dims) * (math.prod(shape) / math.prod(x.shape)))


def _along(reduce: Rule, x: Value, dim: int) -> Any:
    dim %= len(x.shape)
    return reduce(x.graph, (*x.shape[:dim], 1, *x.shape[dim + 1 :]), x, [dim])


@rule("_softmax_backward_data")
def softmax_backward(graph: TracedGraph, shape: Shape, grad: Value, y: Value, dim: int, dtype: Any) -> Value:
    return cast(Value, y * (grad - _along(total, grad * y, dim)))


@rule("native_layer_norm")
def layer_norm(graph: TracedGraph, shape: Shape, x: Value, normed: Any, weight: Any, bias: Any, eps: float) -> Any:
    if len(normed) > 1 or weight is not None or bias is not None:
        return None
    results = [(shape, x.dtype), *[(_resized(shape, -1, 1), x.dtype)] * 2]  # with each row's mean and scale
    return graph.add_node("LayerNormalization", [x, graph.filled(1.0, shape[-1:])], results, epsilon=float(eps))


@rule("native_layer_norm_backward")
def layer_norm_backward(
    graph: TracedGraph, shape: Shape, grad: Value, x: Value, normed: Any, center: Value, scale: Value, *affine: Any
) -> Any:
    forward = center.made_by("LayerNormalization")
    if forward is None:
        return None
    y = forward.outputs[0]
    return (grad - _along(mean, grad, -1) - y * _along(mean, grad * y, -1)) * scale


@rule("mm addmm")
def product(graph: TracedGraph, shape: Shape, *operands: Value) -> Value:
    *bias, a, b = operands
    (a, flip_a), (b, flip_b) = _untransposed(a), _untransposed(b)
    return graph.add("Gemm", [a, b, *bias], shape, transA=flip_a, transB=flip_b)


@rule("bmm")
def batched_product(graph: TracedGraph, shape: Shape, a: Value, b: Value) -> Value:
    (a, flip_a), (b, flip_b) = _untransposed(a), _untransposed(b)
    return graph.add("com.microsoft.FusedMatMul", [a, b], shape, transA=flip_a, transB=flip_b)


def _untransposed(x: Value) -> tuple[Value, int]:
    """A product reads a matrix either way round, so swapping the last two axes need not move it."""
    node = x.made_by("Transpose")
    return (node.inputs[0], 1) if node and node.attributes["perm"] in ([1, 0], [0, 2, 1]) else (x, 0)


@rule("cat")
def concatenate(graph: TracedGraph, shape: Shape, parts: Sequence[Value], dim: int = 0) -> Value:
    parts = [graph.cast(part) for part in parts if math.prod(part.shape)]
    return parts[0] if len(parts) == 1 else graph.add("Concat", parts, shape, axis=dim)


@rule("stack")
def stack(graph: TracedGraph, shape: Shape, parts: Sequence[Value], dim: int = 0) -> Any:
    return concatenate(graph, shape, [graph.reshape(part, _resized(shape, dim, 1)) for part in parts], dim)


def _resized(shape: Shape, dim: int, size: int) -> Shape:
    return tuple(size if axis == dim % len(shape) else old for axis, old in enumerate(shape))


@rule("slice", any_type=True)
def part(
    graph: TracedGraph, shape: Shape, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    bounds = [graph.literal([number]) for number in (start, end, dim, step)]
    return x if shape == x.shape else graph.add("Slice", [x, *bounds], shape)


@rule("select", any_type=True)
def select(graph: TracedGraph, shape: Shape, x: Value, dim: int, index: int) -> Value:
    return (
        graph.reshape(x, shape)
        if x.shape[dim] == 1
        else graph.add("Gather", [x, graph.literal(index)], shape, axis=dim)
    )


@rule("index_select", any_type=True)
def take(graph: TracedGraph, shape: Shape, x: Value, dim: int, index: Value) -> Value | None:
    return graph.add("Gather", [x, index], shape, axis=dim) if len(index.shape) == 1 and x.shape else None


@rule("split split_with_sizes", any_type=True)
def split(graph: TracedGraph, shape: Shape, x: Value, sizes: Any, dim: int = 0) -> Any:
    if isinstance(sizes, int):
        sizes = [min(sizes, x.shape[dim] - start) for start in range(0, x.shape[dim], sizes)]
    results = [(_resized(x.shape, dim, size), x.dtype) for size in sizes]
    return [x] if len(sizes) == 1 else graph.add_node("Split", [x, graph.literal(list(sizes))], results, axis=dim)


@rule("unbind", any_type=True)
def unbind(graph: TracedGraph, shape: Shape, x: Value, dim: int = 0) -> list[Value]:
    pieces: Any = split(graph, shape, x, 1, dim)
    return [graph.reshape(piece, shape) for piece in pieces]


@rule("slice_backward")
def pad(graph: TracedGraph, shape: Shape, grad: Value, sizes: Any, dim: int, start: int, end: int, step: int) -> Any:
    start, end, _ = slice(start, end).indices(shape[dim])
    before, after = (graph.filled(0.0, _resized(shape, dim, size)) for size in (start, shape[dim] - end))
    return concatenate(graph, shape, [before, grad, after], dim) if step == 1 else None
