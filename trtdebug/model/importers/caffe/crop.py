"""Derives the offsets of Crop layers that state none, for nets from the fork behind HED and the first FCNs.

That fork has no `crop_param`: it aligns the two blobs itself. Its nets pad by more than a kernel, so that
there is enough to crop, and at offset 0 that padding would fill the top and left of the result. Nothing else
tells its nets from those of stock Caffe, so without such padding the offset stays 0.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from trtdebug.model.importers.builder import Refusal
from trtdebug.model.importers.caffe.kernels import kernels
from trtdebug.model.importers.caffe.net import Layer, Net
from trtdebug.text import listing

_WITH_KERNEL = ("convolution", "convolutiondepthwise", "depthwiseconvolution", "deconvolution", "pooling")
_NEW_GRID = ("innerproduct", "reshape", "permute", "upsample")
_DERIVED = (
    "the Crop layers state no offsets, and the padding shows a net from Caffe's HED and FCN fork, so they "
    "were derived as there: {}. Stock Caffe and OpenCV use 0, which shifts the picture down and right"
)
_NOT_DERIVED = (
    "the Crop layers state no offsets, so they cut at 0 as in stock Caffe. If the net comes from the HED and "
    "FCN fork, write its offsets into each crop_param: {}"
)


class _Grid(NamedTuple):
    """Pixel x of the input `root` lies at `scale * x + shift` along one axis of a blob."""

    root: str
    scale: Fraction = Fraction(1)
    shift: Fraction = Fraction(0)
    overpadded: bool = False  # a layer on the way padded by its whole kernel or more


def crop_offsets(net: Net) -> tuple[dict[str, list[int]], list[str]]:
    """The offsets along height and width by layer, and notes for the user."""
    crops = [layer for layer in net.layers if layer.kind == "crop" and len(layer.bottoms) == 2]
    if not crops or any(layer.settings.HasField("crop_param") for layer in crops):
        return {}, []
    try:
        axes = [_grids(net, axis) for axis in (0, 1)]
    except Refusal:
        return {}, []  # the conversion names the layer
    offsets: dict[str, list[int]] = {crop.name: [] for crop in crops}
    from_fork = False
    for crop in crops:
        for grids in axes:
            large, small = (grids[bottom] for bottom in crop.bottoms)
            if not _aligned(large, small):
                return {}, []
            offsets[crop.name].append(int(large.shift - small.shift))
            from_fork |= large.overpadded and not small.overpadded
    if not any(map(any, offsets.values())):
        return {}, []
    text = listing([str(y) if y == x else f"{y}x{x}" for y, x in offsets.values()], 8)
    return (offsets, [_DERIVED.format(text)]) if from_fork else ({}, [_NOT_DERIVED.format(text)])


def _aligned(large: _Grid, small: _Grid) -> bool:
    """Whether cutting a whole number of pixels off `large` lays it on `small`."""
    offset = large.shift - small.shift
    return (large.root, large.scale) == (small.root, small.scale) and offset >= 0 and offset.denominator == 1


def _grids(net: Net, axis: int) -> dict[str, _Grid]:
    grids = {name: _Grid(name) for name in net.inputs}
    for layer in net.layers:
        followed = layer.bottoms[-1:] if layer.kind == "crop" else layer.bottoms[:1]
        grid = _grid_after(layer, grids[followed[0]], axis) if followed else _Grid(layer.name)
        grids.update(dict.fromkeys(layer.tops, grid))
    return grids


def _grid_after(layer: Layer, grid: _Grid, axis: int) -> _Grid:
    pooling = layer.settings.pooling_param
    if layer.kind in _NEW_GRID or pooling.global_pooling:
        return _Grid(layer.name)
    if layer.kind not in _WITH_KERNEL:
        return grid
    kernel = kernels(pooling if layer.kind == "pooling" else layer.settings.convolution_param, 2)[axis]
    centre = Fraction(kernel.extent - 1, 2) - kernel.pad
    if layer.kind == "deconvolution":
        return grid._replace(scale=grid.scale * kernel.stride, shift=grid.shift * kernel.stride + centre)
    overpadded = grid.overpadded or kernel.pad >= max(kernel.extent, 2)
    return _Grid(grid.root, grid.scale / kernel.stride, (grid.shift - centre) / kernel.stride, overpadded)
