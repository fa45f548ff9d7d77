"""The ONNX nodes that round one FP32 tensor as a lower precision would.

A value x is rounded as c - (c - x), where c = factor * x is so much larger than x that the subtraction drops
x's low bits. Unlike a cast this has no range limit, and no optimiser removes it.

The factors are extra inputs of the graph, called dials. As inputs they are never folded into a neighbouring
node, and feeding slightly different ones gives another *draw*: other rounding errors of the same size.
Values that the lower precision holds exactly, such as pixels and masks, stay exact in every draw.
"""

from __future__ import annotations

import numpy as np
from onnx import NodeProto

from trtdebug.model import int8
from trtdebug.model.floats import BITS, FP32_BITS
from trtdebug.model.model import Model
from trtdebug.model.names import Names

_DIAL = "trtdebug/dial/"
_TRUNCATION_GAIN = 1 - 3.5e-4  # what dropping TF32's low bits, rather than rounding them, does on average
_HUGE = 2.0**123  # keeps c finite, so that infinities and mask values such as -3.4e38 come through
_FP16_GRID = 0.75  # a c whose last bit is 2^-24, the spacing of FP16's smallest values
_FP16_TOP = 2.0**112  # times this, FP32 overflows exactly where FP16 does


def dials(coarser: float = 1.0) -> dict[str, np.ndarray]:
    """The extra feeds that a rounded graph needs, for rounding steps `coarser` times the true ones."""
    values = {precision: coarser * 2.0 ** (FP32_BITS - bits) + 1 for precision, bits in BITS.items()}
    values.update(int8=coarser, top=_FP16_TOP)
    return {_DIAL + name: np.array(value, np.float32) for name, value in values.items()}


class RoundingNodes:
    """Appends nodes to `nodes`, and their constants to the model. Each method returns its result's name."""

    def __init__(self, model: Model, names: Names) -> None:
        self.nodes: list[NodeProto] = []
        self._model, self._names = model, names
        self._numbers: dict[float, str] = {}

    def rounded(self, x: str, precision: str, output: str = "", coarser: float = 1.0) -> str:
        """With the precision's bits and FP32's range."""
        factor = _DIAL + precision
        if coarser != 1:
            factor = self._add("Mul", factor, self._number(coarser))
        c = self.finite(self._add("Mul", x, factor))
        return self._add("Sub", c, self._add("Sub", c, x), output=output)

    def as_fp16(self, x: str, output: str = "") -> str:
        """With FP16's range as well: small values lose bits, and large ones become infinite."""
        scaled = self._add("Mul", self._add("Abs", x), _DIAL + "fp16")
        c = self._clip(scaled, _FP16_GRID, _HUGE)
        rounded = self._add("Sub", self._add("Add", c, x), c)
        overflowed = self._add("Mul", rounded, _DIAL + "top")
        return self._add("Div", overflowed, _DIAL + "top", output=output)

    def as_int8(self, x: str, scale: float | None) -> str:
        """Quantised and dequantised. With no `scale`, the tensor's own range gives one."""
        if scale is None:
            largest = self._add("ReduceMax", self._add("Abs", x), keepdims=0)
            largest = self._clip(largest, int8.SMALLEST_RANGE, _HUGE)
            step = self._add("Mul", self._add("Div", largest, self._number(int8.TOP)), _DIAL + "int8")
            steps = self._add("Div", x, step)
        else:
            step = self._add("Mul", self._number(scale), _DIAL + "int8")
            steps = self._clip(self._add("Div", x, step), -int8.TOP - 1, int8.TOP)
        whole_steps = self._add("Floor", self._add("Add", steps, self._number(0.5)))  # Round needs opset 11
        return self._add("Mul", whole_steps, step)

    def truncated(self, x: str) -> str:
        """With the bias of a TF32 kernel that truncates."""
        return self._add("Mul", x, self._number(_TRUNCATION_GAIN))

    def finite(self, x: str) -> str:
        return self._clip(x, -_HUGE, _HUGE)

    def _clip(self, x: str, low: float, high: float) -> str:
        if self._model.opset < 11:
            return self._add("Clip", x, min=float(low), max=float(high))
        return self._add("Clip", x, self._number(low), self._number(high))

    def _add(self, op: str, *inputs: str, output: str = "", **attributes: float) -> str:
        return self._names.add(self.nodes, op, *inputs, output=output, **attributes)

    def _number(self, value: float) -> str:
        if value not in self._numbers:
            name = self._names.fresh("trtdebug/number")
            self._numbers[value] = self._model.add_constant(name, np.array(value, np.float32))
        return self._numbers[value]
