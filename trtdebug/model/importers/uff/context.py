"""One UFF node on its way to ONNX, and the two layouts that a picture can be in.

TensorFlow keeps channels last, and ONNX's convolutions want them first. A tensor that a convolution made
stays channels-first through every node that can work on it so, and is turned back only when one cannot.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from trtdebug.model.importers.builder import Builder, Refusal
from trtdebug.model.importers.uff.file import Node
from trtdebug.text import count, shape_text

TO_FIRST, TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


@dataclass
class Layouts:
    """`moved` are the NCHW tensors that stand for an NHWC one of the source."""

    builder: Builder
    moved: set[str] = field(default_factory=set)
    _twins: dict[str, str] = field(default_factory=dict)

    def source(self, tensor: str) -> str:
        """The tensor in the source's layout."""
        return self._twin(tensor, TO_LAST) if tensor in self.moved else tensor

    def first(self, tensor: str) -> str:
        """An NHWC tensor, or one that broadcasts against such, with its channels first."""
        if tensor in self.moved or not self.builder.rank(tensor):
            return tensor
        return self.mark(self._twin(tensor, TO_FIRST))

    def mark(self, tensor: str, moved: bool = True) -> str:
        self.moved.update([tensor] if moved else [])
        return tensor

    def _twin(self, tensor: str, order: list[int]) -> str:
        if tensor not in self._twins:
            lacking = list(range(4 - self.builder.rank(tensor)))
            whole = self.builder.op("Unsqueeze", tensor, lacking) if lacking else tensor
            self._twins[tensor] = self.builder.transpose(whole, order)
        return self._twins[tensor]


@dataclass
class Call:
    builder: Builder
    layouts: Layouts
    node: Node
    inputs: list[str]
    nhwc_graph: bool

    def take(self, number: int) -> list[str]:
        """The first inputs as they are. Any further ones are TensorFlow's control dependencies."""
        if len(self.inputs) < number:
            raise Refusal(f"has {count(len(self.inputs), 'input')}, and takes {number}")
        return self.inputs[:number]

    def plain(self, number: int) -> list[str]:
        """The first inputs, in the source's layout."""
        return [self.layouts.source(tensor) for tensor in self.take(number)]

    @property
    def x(self) -> str:
        return self.take(1)[0]

    @property
    def moved(self) -> bool:
        return self.x in self.layouts.moved

    def like_x(self, result: str) -> str:
        """Record that `result` has the first input's layout."""
        return self.layouts.mark(result, self.moved)

    def axis(self, axis: int) -> int:
        """Where an axis of the source's first input really is."""
        axis = self.builder.axis(self.x, axis)
        return TO_FIRST.index(axis) if self.moved else axis

    def picture(self, channels_last: bool) -> str:
        """The first input as NCHW."""
        if self.builder.rank(self.x) != 4:
            raise Refusal(f"takes four axes, and its input is {shape_text(self.builder.shape(self.x))}")
        return self.layouts.first(self.x) if channels_last else self.layouts.source(self.x)

    def alike(self, tensors: list[str]) -> tuple[list[str], bool]:
        """`tensors` in one layout, and whether it is the moved one."""
        moved = not self.layouts.moved.isdisjoint(tensors) and all(self.builder.rank(t) <= 4 for t in tensors)
        return [(self.layouts.first if moved else self.layouts.source)(t) for t in tensors], moved

    def choice(self, table: dict[str, str]) -> str:
        func = self.node.get("func", str)
        if func not in table:
            raise Refusal(f"has the function {func}, which has no ONNX conversion here")
        return table[func]
