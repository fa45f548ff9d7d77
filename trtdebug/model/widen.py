"""Turns an FP16 or BF16 graph into the FP32 graph that it approximates."""

from __future__ import annotations

from typing import Iterator

import numpy as np
from onnx import AttributeProto, TensorProto

from trtdebug.model.graph import all_graphs, all_nodes, all_tensors, element_type
from trtdebug.model.model import Model

NARROW: dict[int, str] = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}


def narrow_types(model: Model) -> set[str]:
    """Which of "fp16" and "bf16" the graph itself declares anywhere."""
    codes = {tensor.data_type for tensor in all_tensors(model.graph)}
    codes.update(element_type(value) for value in (*model.graph.input, *model.graph.output))
    codes.update(attribute.i for attribute in _type_attributes(model))
    return {name for code, name in NARROW.items() if code in codes}


def widen(model: Model) -> Model:
    """A copy in which every FP16 and BF16 tensor is FP32, inputs and outputs too."""
    wide = model.copy()
    if not narrow_types(model):
        return wide
    for tensor in all_tensors(wide.graph):
        if tensor.data_type in NARROW:
            tensor.CopyFrom(wide.derive(tensor.name, tensor, np.asarray))
    for scope in all_graphs(wide.graph):
        for value in (*scope.input, *scope.output, *scope.value_info):
            if element_type(value) in NARROW:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    for attribute in _type_attributes(wide):
        if attribute.i in NARROW:
            attribute.i = TensorProto.FLOAT
    return wide


def _type_attributes(model: Model) -> Iterator[AttributeProto]:
    """The attributes that hold an element type, such as a Cast's."""
    for node in all_nodes(model.graph):
        yield from (a for a in node.attribute if a.name in ("to", "dtype", "output_dtype"))
