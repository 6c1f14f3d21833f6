"""A graph of nodes, with named inputs and outputs, as the bytes of an ONNX file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from paceline import __version__
from paceline.networks.graph import Graph

OPSET = 9
IR_VERSION = 4
BATCH = "batch"
Shape = Sequence[int | str]
TYPES = {"float32": TensorProto.FLOAT, "int64": TensorProto.INT64, "uint8": TensorProto.UINT8}


class Model(Graph):
    """Fills the messages directly, as `onnx.helper` is several times slower and this runs after every update."""

    def __init__(self) -> None:
        super().__init__()
        self.proto = ModelProto(ir_version=IR_VERSION, producer_name="paceline", producer_version=__version__)
        self.proto.opset_import.add(domain="", version=OPSET)
        self.proto.graph.name = "policy"
        self.output_names: dict[str, str] = {}

    def input(self, name: str, shape: Shape, dtype: str = "float32") -> str:
        _declare(self.proto.graph.input.add(), name, shape, dtype)
        if dtype == "uint8":
            self.byte_inputs.add(name)
        return name

    def output(self, name: str, value: str, shape: Shape, dtype: str = "float32") -> None:
        _declare(self.proto.graph.output.add(), name, shape, dtype)
        self.output_names[self.add("Identity", value) if value in self.output_names else value] = name

    def constant_output(self, name: str, value: Sequence[Any]) -> None:
        """Unity reads these as a float32 initializer behind an Identity node."""
        array = np.array(value, np.float32)
        self.output(name, self.add("Identity", array), array.shape)

    def to_bytes(self) -> bytes:
        graph, renamed = self.proto.graph, self.output_names
        for operator, inputs, outputs, attributes in self.nodes:
            node = graph.node.add(op_type=operator, name=outputs[0])
            node.input.extend(renamed.get(name, name) for name in inputs)
            node.output.extend(renamed.get(name, name) for name in outputs)
            for key, value in attributes.items():
                _set_attribute(node, key, value)
        for name, array in self.constants.items():
            data_type = TYPES["float32" if array.dtype == np.float32 else array.dtype.name]
            graph.initializer.add(name=name, dims=array.shape, data_type=data_type, raw_data=array.tobytes())
        return self.proto.SerializeToString()


def _declare(info: ValueInfoProto, name: str, shape: Shape, dtype: str) -> None:
    info.name = name
    info.type.tensor_type.elem_type = TYPES[dtype]
    for size in shape:
        if isinstance(size, str):
            info.type.tensor_type.shape.dim.add(dim_param=size)
        else:
            info.type.tensor_type.shape.dim.add(dim_value=size)


def _set_attribute(node: NodeProto, name: str, value: Any) -> None:
    if isinstance(value, float):
        node.attribute.add(name=name, type=AttributeProto.FLOAT, f=value)
    elif isinstance(value, int):
        node.attribute.add(name=name, type=AttributeProto.INT, i=value)
    else:
        node.attribute.add(name=name, type=AttributeProto.INTS, ints=value)
