"""ONNX's protobuf messages without the rest of its package, whose import takes half as long as torch's."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np

ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int32": 6, "int64": 7, "bool": 9, "float64": 11}


def _load() -> Any:
    package = None if "onnx" in sys.modules else find_spec("onnx")
    generated = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if not generated or not generated.loader:
        return import_module("onnx")
    module = module_from_spec(generated)
    generated.loader.exec_module(module)
    return module


_messages = _load()


def new_model(name: str, ir_version: int, opsets: Mapping[str, int]) -> Any:
    model = _messages.ModelProto(ir_version=ir_version)
    model.graph.name = name
    for domain, version in opsets.items():
        model.opset_import.add(domain=domain, version=version)
    return model


def parse_model(data: bytes) -> Any:
    return _messages.ModelProto.FromString(data)


def declare(info: Any, name: str, shape: Sequence[int | str], element_type: int) -> None:
    info.name = name
    info.type.tensor_type.elem_type = element_type
    info.type.tensor_type.shape.SetInParent()  # a scalar has a shape too
    for size in shape:
        if isinstance(size, str):
            info.type.tensor_type.shape.dim.add(dim_param=size)
        else:
            info.type.tensor_type.shape.dim.add(dim_value=size)


def add_constant(graph: Any, name: str, array: np.ndarray) -> None:
    element_type = ELEMENT_TYPES["float32" if array.dtype == np.float32 else array.dtype.name]  # `name` is slow
    graph.initializer.add(name=name, dims=array.shape, data_type=element_type, raw_data=array.tobytes())


def add_node(graph: Any, attributes: Mapping[str, Any], **fields: Any) -> None:
    add_attributes(graph.node.add(**fields), attributes)


def add_attributes(node: Any, attributes: Mapping[str, Any]) -> None:
    kinds = _messages.AttributeProto
    for name, value in attributes.items():
        if isinstance(value, float):
            node.attribute.add(name=name, type=kinds.FLOAT, f=value)
        elif isinstance(value, int):
            node.attribute.add(name=name, type=kinds.INT, i=int(value))
        elif isinstance(value, str):
            node.attribute.add(name=name, type=kinds.STRING, s=value.encode())
        else:
            node.attribute.add(name=name, type=kinds.INTS, ints=value)
