"""Runs a recorded graph: stretches of ONNX nodes in ONNX Runtime on torch's own memory, and the rest in torch."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor

from paceline.acceleration.compiler.graph import ONNX_TYPES, Operation, Value
from paceline.acceleration.compiler.lanes import multiply_adds, phases
from paceline.acceleration.denormals import denormals_flushed
from paceline.acceleration.helpers import Helpers
from paceline.inference.onnx_messages import add_constant, add_node, declare, new_model
from paceline.inference.runtime import onnxruntime
from paceline.tensor_trees import leaves, map_tensors

OPSETS = {"": 17, "com.microsoft": 1}
IR_VERSION = 8
NUMPY_TYPES = {dtype: torch.empty(0, dtype=dtype).numpy().dtype for dtype in ONNX_TYPES}
# A smaller product is over before a sleeping thread wakes.
PARALLEL_MULTIPLY_ADDS = 2**24
# Planning memory saves an allocation per node but doubles what is held, which pays only while results are small.
PLANNED_ELEMENTS = 2**20

Tensors = dict[Value, Tensor]


class Program:
    """Each call computes `results` from the present contents of the graph's leaves, into `destinations`."""

    def __init__(
        self, results: Sequence[Value], destinations: Sequence[Tensor], threads: int, helpers: Helpers | None = None
    ) -> None:
        nodes = results[0].graph.needed_for(results)
        # Torch has one count of threads for the whole process, so its kernels cannot have half of them each.
        is_whole = threads > 1 and any(node.in_torch and multiply_adds(node) for node in nodes)
        plan = [[_stages(lane) for lane in phase] for phase in ([[nodes]] if is_whole else phases(nodes))]
        self._helpers = helpers if helpers and threads == 1 else Helpers(threads)
        self._fixed = {value: value.tensor for value in (*results, *_read_by(nodes)) if value.tensor is not None}
        wanted = dict(zip(results, destinations))
        stage_of: dict[Operation | None, int] = {
            node: id(stage) for phase in plan for lane in phase for stage in lane for node in stage
        }
        crossing = [v for node in nodes for v in node.inputs if stage_of.get(v.node) != stage_of[node]]
        for value in dict.fromkeys([*results, *crossing]):
            if value.node and not value.node.in_torch:
                self._fixed[value] = wanted[value] if value in wanted else torch.empty(value.shape, dtype=value.dtype)
        self._phases = []
        for phase in plan:
            share = max(1, threads // len(phase))
            kept = [{*results, *_read_by(set(nodes).difference(*lane))} for lane in phase]
            self._phases.append([_Lane(lane, keep, self._fixed, share) for lane, keep in zip(phase, kept)])
        self._copies = [pair for pair in zip(results, destinations) if self._fixed.get(pair[0]) is not pair[1]]

    def __call__(self) -> None:
        tensors = self._fixed.copy()
        for lanes in self._phases:
            self._helpers.run([partial(lane, tensors) for lane in lanes])
        for value, destination in self._copies:
            destination.copy_(tensors[value])


class _Lane:
    """Stages in order. What torch made is let go after its last reader, unless it must be `kept` for another lane."""

    def __init__(self, stages: list[list[Operation]], kept: set[Value], fixed: Tensors, threads: int) -> None:
        last_reader = {value: index for index, nodes in enumerate(stages) for value in _read_by(nodes)}
        self._stages: list[tuple[Callable[[Tensors], None], list[Value]]] = []
        for index, nodes in enumerate(stages):
            run = partial(_run_in_torch, nodes[0]) if nodes[0].in_torch else _Session(nodes, fixed, threads)
            spent = {value for value in _read_by(nodes) if last_reader[value] == index} - kept
            self._stages.append((run, [value for value in spent if value.node and value.node.in_torch]))

    def __call__(self, tensors: Tensors) -> None:
        for run, spent in self._stages:
            run(tensors)
            for value in spent:
                del tensors[value]


def _read_by(nodes: Iterable[Operation]) -> list[Value]:
    return [value for node in nodes for value in node.inputs]


def _stages(nodes: list[Operation]) -> list[list[Operation]]:
    """Each torch node alone, and between them as few groups of ONNX nodes as their dependencies allow."""
    turns: dict[Operation | None, int] = {}
    groups = defaultdict(list)
    for node in nodes:
        earliest = max((turns.get(value.node, 0) for value in node.inputs), default=0)
        turns[node] = earliest + (earliest % 2 == node.in_torch)  # torch takes the even turns
        groups[turns[node]].append(node)
    return [
        stage for turn, group in sorted(groups.items()) for stage in ([group] if turn % 2 else [[n] for n in group])
    ]


def _run_in_torch(node: Operation, tensors: Tensors) -> None:
    args, kwargs = map_tensors(tensors.__getitem__, node.attributes["arguments"], Value)
    # ONNX Runtime's results may be laid out differently from those recorded, so a view may need a copy.
    is_view = node.operator in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
    with torch.enable_grad():  # or oneDNN's LSTM keeps nothing for the way back. No tensor here asks for a gradient
        result = (torch.reshape if is_view else node.operator)(*args, **kwargs)
    tensors.update(zip(node.outputs, leaves(result)))


class _Session:
    def __init__(self, nodes: list[Operation], fixed: Tensors, threads: int) -> None:
        made = [value for node in nodes for value in node.outputs]
        outputs = [value for value in made if value in fixed]
        inside = set(made)
        read = [value for value in dict.fromkeys(_read_by(nodes)) if value not in inside]
        constants = [value for value in read if value.constant and value.tensor is not None]
        inputs = [value for value in read if not value.constant or value.tensor is None]
        self._names = {value: f"v{index}" for index, value in enumerate(read + made)}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads if max(map(multiply_adds, nodes)) >= PARALLEL_MULTIPLY_ADDS else 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Its own threads must flush as the caller does, since timing decides which of them takes which rows.
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = max(math.prod(value.shape) for value in made) < PLANNED_ELEMENTS
        options.log_severity_level = 4
        model = self._model(nodes, inputs, outputs, {value: fixed[value] for value in constants})
        with denormals_flushed():  # a process's first session sets the calling thread's flag too, and leaves it so
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        self._moving = [value for value in inputs if value not in fixed or not fixed[value].is_contiguous()]
        for value in set(inputs).difference(self._moving):
            self._bind(self._binding.bind_input, value, fixed[value])
        for value in outputs:
            self._bind(self._binding.bind_output, value, fixed[value])

    def _model(self, nodes: list[Operation], inputs: list[Value], outputs: list[Value], constants: Tensors) -> bytes:
        names = self._names
        model = new_model("step", IR_VERSION, OPSETS)
        for node in nodes:
            domain, _, operator = node.operator.rpartition(".")
            reads = [names[value] for value in node.inputs]
            writes = [names[value] for value in node.outputs]
            add_node(model.graph, node.attributes, op_type=operator, domain=domain, input=reads, output=writes)
        for declared, values in (model.graph.input, inputs), (model.graph.output, outputs):
            for value in values:
                declare(declared.add(), names[value], value.shape, ONNX_TYPES[value.dtype])
        for value, tensor in constants.items():
            add_constant(model.graph, names[value], tensor.numpy())
        return cast(bytes, model.SerializeToString())

    def _bind(self, bind: Callable[..., None], value: Value, tensor: Tensor) -> None:
        element = NUMPY_TYPES[value.dtype]
        bind(self._names[value], "cpu", 0, element, value.shape, tensor.data_ptr())

    def __call__(self, tensors: Tensors) -> None:
        held = [tensors[value].contiguous() for value in self._moving]
        for value, tensor in zip(self._moving, held):
            self._bind(self._binding.bind_input, value, tensor)
        self._session.run_with_iobinding(self._binding)
