"""What the conversion of one UFF node is given, and which tensors were transposed to NCHW on the way.

TensorFlow keeps channels last, and ONNX's convolutions want them first. A tensor that a convolution made
stays NCHW through every node that can work on it so, and is transposed back only when one cannot.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from trtdebug.model.importers.builder import Builder, Refusal
from trtdebug.model.importers.uff.file import Node
from trtdebug.text import count, shape_text

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


@dataclass
class Layouts:
    """`transposed` are the NCHW tensors that stand for an NHWC one of the source."""

    builder: Builder
    transposed: set[str] = field(default_factory=set)
    _in_other_layout: dict[str, str] = field(default_factory=dict)

    def as_source(self, tensor: str) -> str:
        """The tensor in the source's layout."""
        return self._transpose_once(tensor, TO_NHWC) if tensor in self.transposed else tensor

    def as_transposed(self, tensor: str) -> str:
        """An NHWC tensor, or one that broadcasts against such, with its channels first."""
        if tensor in self.transposed or not self.builder.rank(tensor):
            return tensor
        return self.mark(self._transpose_once(tensor, TO_NCHW))

    def mark(self, tensor: str, transposed: bool = True) -> str:
        """Record the layout of a new tensor, and return it."""
        if transposed:
            self.transposed.add(tensor)
        return tensor

    def _transpose_once(self, tensor: str, order: list[int]) -> str:
        if tensor not in self._in_other_layout:
            lacking = list(range(4 - self.builder.rank(tensor)))
            whole = self.builder.op("Unsqueeze", tensor, lacking) if lacking else tensor
            self._in_other_layout[tensor] = self.builder.transpose(whole, order)
        return self._in_other_layout[tensor]


@dataclass
class Call:
    builder: Builder
    layouts: Layouts
    node: Node
    inputs: list[str]
    nhwc_graph: bool

    def first_inputs(self, number: int) -> list[str]:
        """In whatever layout they are. Any further inputs are TensorFlow's control dependencies."""
        if len(self.inputs) < number:
            raise Refusal(f"has {count(len(self.inputs), 'input')}, and takes {number}")
        return self.inputs[:number]

    def source_inputs(self, number: int) -> list[str]:
        """The first inputs, in the source's layout."""
        return [self.layouts.as_source(tensor) for tensor in self.first_inputs(number)]

    @property
    def x(self) -> str:
        """The first input."""
        return self.first_inputs(1)[0]

    @property
    def transposed(self) -> bool:
        return self.x in self.layouts.transposed

    def laid_out_as_x(self, result: str) -> str:
        """Record that `result` has the first input's layout, and return it."""
        return self.layouts.mark(result, self.transposed)

    def axis(self, axis: int) -> int:
        """Where an axis of the source's first input really is."""
        axis = self.builder.axis(self.x, axis)
        return TO_NCHW.index(axis) if self.transposed else axis

    def as_nchw(self, channels_last: bool) -> str:
        """The first input, given whether the source has its channels last."""
        if self.builder.rank(self.x) != 4:
            raise Refusal(f"takes four axes, and its input is {shape_text(self.builder.shape(self.x))}")
        return self.layouts.as_transposed(self.x) if channels_last else self.layouts.as_source(self.x)

    def in_one_layout(self, tensors: list[str]) -> tuple[list[str], bool]:
        """`tensors`, and whether they are now all transposed."""
        any_transposed = not self.layouts.transposed.isdisjoint(tensors)
        if any_transposed and all(self.builder.rank(tensor) <= 4 for tensor in tensors):
            return [self.layouts.as_transposed(tensor) for tensor in tensors], True
        return [self.layouts.as_source(tensor) for tensor in tensors], False

    def function(self, operators: dict[str, str]) -> str:
        """The entry for the node's `func` setting."""
        func = self.node.get("func", str)
        if func not in operators:
            raise Refusal(f"has the function {func}, which has no ONNX conversion here")
        return operators[func]
