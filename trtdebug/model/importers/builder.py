"""Writes an ONNX graph node by node, knowing the shape of every tensor on the way."""

from __future__ import annotations

import math
from typing import Any, Iterable, Sequence, Tuple, Union

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtdebug.model import weights as store
from trtdebug.model.graph import ancestors
from trtdebug.model.importers.folding import FOLDS
from trtdebug.model.model import Model
from trtdebug.model.spec import MAX_ELEMENTS, TensorSpec
from trtdebug.model.weights import Stored, Weight
from trtdebug.text import command_line, shape_text

Shape = Tuple[Union[int, str, None], ...]
# A tensor's name, weights, a number of the previous operand's type, or a list of int64 indices.
Operand = Union[str, np.ndarray, Stored, float, Sequence[int]]

# Constants that the importer computes may take this much, beyond twice the size of the model's files.
_SPARE_BYTES = 256 << 20
_MAX_RANK = 32  # Caffe's limit, which is past TensorRT's


class Refusal(ValueError):
    """Why one layer cannot be converted. The message follows the layer's name: "has no bottom"."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(problem)
        self.fix = fix


class Builder:
    """Tensors go by working names until `finish`, which applies those given through `name`.

    Operators on constants and on shapes are worked out at once. The layers' conversions call a builder `b`.
    """

    def __init__(self, model: Model, reserved: Iterable[str]) -> None:
        self.model = model
        self.scope = ""  # the source layer being converted, which prefixes new names
        self._specs: dict[str, TensorSpec] = {}
        self._constants: dict[str, Weight] = {}
        self._dynamic_sizes: dict[str, np.ndarray] = {}  # shape arithmetic, with NaN for dynamic sizes
        self._made_by: dict[str, onnx.NodeProto] = {}
        self._tensor_called: dict[str, str] = {}  # working names by final names
        self._named: set[str] = set()
        self._names_in_use = dict.fromkeys(reserved, 1)
        self._bytes_left = _SPARE_BYTES + 2 * sum(file.stat().st_size for file in model.files)

    def input(self, spec: TensorSpec) -> str:
        self._declare(spec)
        self._named.add(spec.name)
        self.model.graph.input.append(self._value_info(spec.name, spec.name))
        return spec.name

    def constant(self, values: Weight, label: str = "constant") -> str:
        name = self.new_name(label)
        self._constants[name] = values
        self._specs[name] = TensorSpec(name, values.dtype, values.shape)
        return name

    def op(self, op_type: str, *operands: Operand, shape: Shape | None = None, **attributes: Any) -> str:
        """Add a node and return its output. `shape` is for a result whose shape ONNX cannot work out."""
        return self.multi_op(1, op_type, *operands, shape=shape, **attributes)[0]

    def multi_op(
        self, outputs: int, op_type: str, *operands: Operand, shape: Shape | None = None, **attributes: Any
    ) -> list[str]:
        """As `op`, for a node with several outputs."""
        inputs: list[str] = []
        for operand in operands:
            inputs.append(self._tensor(operand, inputs))
        if op_type == "Identity" and inputs[0] in self._constants:
            return [self.constant(self._constants[inputs[0]])]
        names = [self.new_name(op_type) for _ in range(outputs)]
        node = helper.make_node(op_type, inputs, names, name=names[0], **attributes)
        for name, inferred in zip(names, self._infer(node)):
            dtype = store.DTYPES[inferred.elem_type]
            self._declare(TensorSpec(name, dtype, _axes(inferred) if shape is None else shape))
            self._made_by[name] = node
        self._fold(node, attributes)
        return names

    def loop(self, trips: int, start: str, body: onnx.GraphProto) -> str:
        """Run `body` on one tensor until it returns false, at most `trips` times."""
        name = self.new_name("Loop")
        inputs = [self.constant(np.array(trips, np.int64)), self.constant(np.array(True)), start]
        self._made_by[name] = helper.make_node("Loop", inputs, [name], name=name, body=body)
        self._declare(TensorSpec(name, self.dtype(start), self.shape(start)))
        return name

    def cast(self, tensor: str, dtype: Any) -> str:
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return tensor if self.dtype(tensor) == dtype else self.op("Cast", tensor, to=code)

    def slice(self, tensor: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", tensor, [start], [end], [axis], [1])

    def reshape(self, tensor: str, target: list[int]) -> str:
        result = self.op("Reshape", tensor, target)
        before, after = self._specs[tensor], self._specs[result]
        if before.static and after.static and self._size(tensor) != self._size(result):
            raise Refusal(f"cannot turn {shape_text(before.shape)} into {shape_text(after.shape)}")
        return result

    def transpose(self, tensor: str, order: list[int]) -> str:
        if sorted(order) != list(range(self.rank(tensor))):
            raise Refusal(f"has the order {order}, and its input is {shape_text(self.shape(tensor))}")
        return tensor if order == sorted(order) else self.op("Transpose", tensor, perm=order)

    def shape(self, tensor: str) -> Shape:
        return self._specs[tensor].shape or ()

    def rank(self, tensor: str) -> int:
        return len(self.shape(tensor))

    def dtype(self, tensor: str) -> np.dtype:
        return self._specs[tensor].dtype

    def axis(self, tensor: str, axis: int, added: int = 0) -> int:
        """`axis` counted from the front, once the tensor has `added` more axes."""
        rank = self.rank(tensor) + added
        if not -rank <= axis < rank:
            raise Refusal(f"has axis {axis}, and its input is {shape_text(self.shape(tensor))}")
        return axis % rank

    def static_sizes(self, axes: Iterable[int | str | None]) -> list[int]:
        """The sizes of axes that the layer can only be converted with if they are static."""
        known = [size if isinstance(size, int) else 0 for size in axes]
        if not all(known):
            flags = " ".join(shape_flag(spec) for spec in self.model.inputs if not spec.static)
            raise Refusal("needs the size of its input, which the file leaves open", f"pass {flags}")
        return known

    def value(self, tensor: str) -> np.ndarray | None:
        """The values of a constant, or those of a shape with NaN where it is dynamic."""
        if tensor in self._constants:
            return store.read(self._constants[tensor]).reshape(self._constants[tensor].shape)
        return self._dynamic_sizes.get(tensor)

    def is_constant(self, tensor: str) -> bool:
        return tensor in self._constants

    def integers(self, tensor: str) -> list[int]:
        values = self.value(tensor) if self.dtype(tensor).kind == "i" else None
        if values is None or tensor not in self._constants:
            raise Refusal("takes a setting from a tensor that is not a constant list of integers")
        return values.ravel().tolist()

    def stated_shape(self, tensor: str) -> Shape:
        """The shape that a tensor of sizes states, with None for one that is dynamic or left to infer."""
        sizes = self.value(tensor)
        if self.rank(tensor) != 1 or self._size(tensor) > _MAX_RANK:
            raise Refusal("takes a shape from a tensor that is not a short list of sizes")
        if sizes is None:
            return (None,) * self._size(tensor)
        return tuple(int(size) if size > 0 else None for size in sizes)

    def reserve(self, floats: int) -> None:
        """Call before computing a constant whose size the file merely declares."""
        if 4 * floats > self._bytes_left:
            raise Refusal(f"needs a table of {floats} values, far more than a model of this size can mean")
        self._bytes_left -= 4 * floats

    def new_name(self, label: str) -> str:
        return unique_name(f"{self.scope}/{label}", self._names_in_use)

    def copy_if_named(self, tensor: str) -> str:
        """`tensor`, or a copy if an earlier layer made it, so that it can bear this layer's name."""
        return self.op("Identity", tensor) if tensor in self._named else tensor

    def name(self, tensor: str, name: str, node_name: str = "") -> None:
        """Give a tensor, and the node that makes it, the names that they have in the source."""
        self._named.add(tensor)
        self._tensor_called[name] = tensor
        if node_name and tensor in self._made_by:
            self._made_by[tensor].name = node_name

    def finish(self, outputs: dict[str, str]) -> Model:
        """The model, without what `outputs` (tensors, by their final names) do not need."""
        for name, tensor in outputs.items():
            self.name(self._behind_node(tensor, name), name)
        final = {tensor: name for name, tensor in self._tensor_called.items()}
        nodes = self._nodes_for([self._tensor_called[name] for name in outputs])
        for tensor in dict.fromkeys(name for node in nodes for name in node.input):
            if tensor in self._constants:
                self._add_constant(final.get(tensor, tensor), self._constants[tensor])
        for node in nodes:
            node.input[:] = [final.get(name, name) for name in node.input]
            node.output[:] = [final.get(name, name) for name in node.output]
        self.model.graph.node.extend(nodes)
        self.model.graph.output.extend(self._value_info(name, self._tensor_called[name]) for name in outputs)
        return self.model

    def _behind_node(self, tensor: str, output: str) -> str:
        """`tensor`, or an Identity of it if it is a constant: runtimes want a node behind each output."""
        if tensor not in self._constants:
            return tensor
        self.scope = output
        copy = self.new_name("Identity")
        self._made_by[copy] = helper.make_node("Identity", [tensor], [copy], name=output)
        self._specs[copy] = self._specs[tensor]
        return copy

    def _nodes_for(self, tensors: list[str]) -> list[onnx.NodeProto]:
        """The nodes that `tensors` need, in the order in which they were added."""
        needed = {node.output[0] for node in ancestors(self._made_by, tensors, ())}
        return [node for tensor, node in self._made_by.items() if tensor in needed]

    def _add_constant(self, name: str, values: Weight) -> None:
        if not isinstance(values, np.ndarray) and values.nbytes > store.INLINE_BYTES:
            self.model.weights[name] = values
            self.model.graph.initializer.append(store.placeholder(name, values))
        else:
            self.model.add_constant(name, values if isinstance(values, np.ndarray) else values.read())

    def _size(self, tensor: str) -> int:
        return math.prod(self.static_sizes(self.shape(tensor)))

    def _tensor(self, operand: Operand, earlier: list[str]) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, (np.ndarray, Stored)):
            return self.constant(operand)
        if isinstance(operand, (int, float)):
            return self.constant(np.array(operand, self.dtype(earlier[-1])))
        return self.constant(np.array(operand, np.int64))

    def _declare(self, spec: TensorSpec) -> None:
        sizes = [size for size in spec.shape or () if isinstance(size, int)]
        if spec.shape is None:
            raise Refusal("gives a result whose rank cannot be worked out")
        if min(sizes, default=1) < 1 or math.prod(sizes) > MAX_ELEMENTS:
            raise Refusal(f"gives a tensor of {shape_text(spec.shape)}, which is empty or past 2^31 values")
        self._specs[spec.name] = spec

    def _value_info(self, name: str, tensor: str) -> onnx.ValueInfoProto:
        code = helper.np_dtype_to_tensor_dtype(self.dtype(tensor))
        return helper.make_tensor_value_info(name, code, self.shape(tensor))

    def _infer(self, node: onnx.NodeProto) -> list[onnx.TypeProto.Tensor]:
        types = {name: self._value_info(name, name).type for name in node.input if name}
        small = [
            n for n in node.input if n in self._constants and self._constants[n].nbytes <= store.INLINE_BYTES
        ]
        data = {name: numpy_helper.from_array(np.asarray(self.value(name)), name) for name in small}
        try:
            schema = onnx.defs.get_schema(node.op_type, self.model.opset)
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            given = " and ".join(shape_text(self.shape(name)) for name in node.input[:3] if name)
            reason = str(error).rpartition("Error] ")[2].strip()
            raise Refusal(f"does not fit its inputs, {given}: {reason}") from error
        return [found[name].tensor_type for name in node.output]

    def _fold(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> None:
        """Replace the node by its result, if its inputs are known."""
        result = self._specs[node.output[0]]
        if node.op_type == "Shape":
            values = np.array([n if isinstance(n, int) else np.nan for n in self.shape(node.input[0])])
        elif self._can_fold(node, result):
            self.reserve(self._size(result.name))
            try:
                with np.errstate(all="ignore"):
                    values = np.asarray(FOLDS[node.op_type](*map(self.value, node.input), **attributes))
            except (IndexError, TypeError) as error:
                raise Refusal(f"does not fit its constant inputs: {error}") from error
        else:
            return
        if result.dtype.kind == "i" and values.dtype.kind == "f" and not np.isfinite(values).all():
            self._dynamic_sizes[result.name] = np.trunc(values)
        else:
            self._constants[result.name] = values.astype(result.dtype, copy=False)
            del self._made_by[result.name]

    def _can_fold(self, node: onnx.NodeProto, result: TensorSpec) -> bool:
        # Only sizes may be dynamic, and never those that another operand uses as indices.
        data = node.input[: 1 if node.op_type in ("Gather", "Reshape") else None]
        partial = self._dynamic_sizes.keys() & data if result.dtype.kind == "i" else set()
        known = all(name in self._constants or name in partial for name in node.input)
        return node.op_type in FOLDS and known and result.static


def unique_name(name: str, taken: dict[str, int]) -> str:
    """`name`, or it with the next free number. `taken` remembers the last number tried for each."""
    free = name
    while free in taken:
        taken[name] += 1
        free = f"{name}_{taken[name]}"
    taken[free] = 1
    return free


def shape_flag(spec: TensorSpec) -> str:
    """The flag that settles an input's shape, with a letter for each size that the user must fill in."""
    sizes = shape_text(map(_size_or_letter, spec.shape)) if spec.shape else "SHAPE"
    return command_line("--input", f"{spec.name}:{sizes}")


def _size_or_letter(axis: int | str | None) -> int | str:
    if isinstance(axis, int):
        return axis
    return 1 if axis == "batch" else (axis or "n")[0].upper()


def declared_axes(sizes: Iterable[int], smallest: int) -> Shape:
    """A file's sizes as a shape. Those below `smallest` are dynamic, and the first is then the batch."""
    return tuple(size if size >= smallest else None if axis else "batch" for axis, size in enumerate(sizes))


def picture_shape(channels: int, channels_last: bool) -> Shape:
    """A batch of pictures of which only the channels are known."""
    return ("batch", "height", "width", channels) if channels_last else ("batch", channels, "height", "width")


def _axes(tensor: onnx.TypeProto.Tensor) -> Shape | None:
    axes = (a.dim_value if a.HasField("dim_value") else a.dim_param or None for a in tensor.shape.dim)
    return tuple(axes) if tensor.HasField("shape") else None
