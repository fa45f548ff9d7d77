"""Where an engine can be looked into without breaking its fusion."""

from __future__ import annotations

from typing import Sequence

from onnx import NodeProto

from trtdebug.model.cut import Cutter
from trtdebug.model.graph import consumers
from trtdebug.model.model import Model
from trtdebug.model.precision import PRODUCTS
from trtdebug.model.segments import observable
from trtdebug.runners.tensorrt.inspector import Layer


def fused_ends(model: Model, layers: Sequence[Layer]) -> list[str]:
    """The model's tensors that the engine already writes to memory, in running order.

    Where the engine does not say which nodes a layer holds, a product's input is taken: it is nearly always
    in memory.
    """
    cutter, users = Cutter(model), consumers(model.graph)
    layer_of = {node: place for place, layer in enumerate(layers) if not layer.opaque for node in layer.nodes}
    written = {name for layer in layers for name in layer.outputs}
    written.update(value.name for value in model.graph.output)

    def is_apart(maker: NodeProto, user: NodeProto) -> bool:
        if maker.name in layer_of and user.name in layer_of:
            return layer_of[maker.name] != layer_of[user.name]
        return user.op_type in PRODUCTS

    def ends_a_layer(name: str) -> bool:
        return any(is_apart(cutter.made_by[name], user) for user in users.get(name, []))

    return [name for name in observable(cutter, floats_only=True) if name in written or ends_a_layer(name)]
