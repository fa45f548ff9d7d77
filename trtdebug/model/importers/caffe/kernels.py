"""The kernel sizes, strides and padding in the settings of a Caffe convolution or pooling."""

from __future__ import annotations

from typing import Any, NamedTuple

from trtdebug.model.importers.builder import Refusal


class Kernel(NamedTuple):
    size: int
    stride: int
    pad: int
    dilation: int

    @property
    def extent(self) -> int:
        return self.dilation * (self.size - 1) + 1


def kernels(settings: Any, axes: int) -> list[Kernel]:
    """From a convolution's or a pooling's settings, one for each spatial axis."""
    columns = [
        _per_axis(settings, "kernel_size", axes, 0),
        _per_axis(settings, "stride", axes, 1),
        _per_axis(settings, "pad", axes, 0),
        _per_axis(settings, "dilation", axes, 1),
    ]
    found = [Kernel(*row) for row in zip(*columns)]
    if not all(kernel.size and kernel.stride and kernel.dilation for kernel in found):
        raise Refusal("has a kernel size, stride or dilation that is missing or 0")
    return found


def _per_axis(settings: Any, field: str, axes: int, default: int) -> list[int]:
    """A setting may be one value, a list, or a pair such as `kernel_h` and `kernel_w`."""
    pair = [f"{field.partition('_')[0]}_{axis}" for axis in "hw"]
    stated = getattr(settings, field, default)
    values = [stated] if isinstance(stated, int) else list(stated) or [default]
    if field != "dilation" and any(map(settings.HasField, pair)):
        values = [getattr(settings, name) for name in pair]
    if len(values) not in (1, axes):
        raise Refusal(f"has {len(values)} values of {field} for {axes} spatial axes")
    return values * (axes // len(values))
