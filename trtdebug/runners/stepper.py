"""Runs a model on the CPU one segment at a time, so that memory holds a segment and not the network."""

from __future__ import annotations

from collections import Counter
from typing import Collection, Mapping

import numpy as np

from trtdebug.model.cut import Cutter
from trtdebug.model.model import Model
from trtdebug.model.precision import PRODUCTS
from trtdebug.model.segments import Segment, segments
from trtdebug.model.spec import Tensors
from trtdebug.model.widen import widen
from trtdebug.runners.onnx_runtime import OnnxRuntime


class Stepper:
    """Ask for each of `taps` once, roughly in running order. A tensor is dropped when nothing needs it."""

    def __init__(self, model: Model, taps: Collection[str], feeds: Tensors) -> None:
        self._cutter = Cutter(widen(model))
        self._feeds = feeds
        all_segments = segments(self._cutter, taps)
        self._segment_of = {name: segment for segment in all_segments for name in segment.outputs}
        # A tensor has one use as a tap, and one for each segment that reads it.
        self._uses_left = Counter([*taps, *(name for segment in all_segments for name in segment.inputs)])
        self._values: Tensors = {}
        self._latest: tuple[Segment, OnnxRuntime] | None = None

    def fetch(self, name: str) -> np.ndarray:
        self._compute(name)
        values = self._values[name]
        self._release(name)
        return values

    def replay(self, name: str, inputs: Mapping[str, np.ndarray]) -> Tensors:
        """Run the segment that makes `name` on other `inputs`."""
        return self._runtime(self._segment_of[name]).run({**self._feeds, **inputs})

    def _compute(self, name: str) -> None:
        """Run the segment that makes `name`, after any earlier ones that it still waits for."""
        pending = [name]
        while pending:
            wanted = pending[-1]
            if wanted in self._values:
                pending.pop()
                continue
            inputs = self._segment_of[wanted].inputs
            missing = [n for n in inputs if n not in self._values and n not in self._feeds]
            if missing:
                pending += missing
                continue
            self._values.update(self.replay(wanted, self._values))
            for tensor in inputs:
                self._release(tensor)

    def _runtime(self, segment: Segment) -> OnnxRuntime:
        """Only the latest session is kept, as a segment's runs follow each other."""
        if self._latest is None or self._latest[0] is not segment:
            part = self._cutter.part(dict.fromkeys(segment.inputs), segment.outputs)
            # Starting threads for anything but a product costs more than they save.
            threads = 0 if any(node.op_type in PRODUCTS for node in part.graph.node) else 1
            self._latest = segment, OnnxRuntime(part, threads, optimise=False)
        return self._latest[1]

    def _release(self, name: str) -> None:
        self._uses_left[name] -= 1
        if self._uses_left[name] <= 0:
            self._values.pop(name, None)
