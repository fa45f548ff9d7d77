"""Models whose outputs have as many entries as the data puts over a threshold."""

import numpy as np

from tests import graphs

_START = """maps = Conv<pads=[1, 1, 1, 1]>(image, kernel)
    logits = Conv(maps, mix)
    heat = Sigmoid(logits)
    high = Greater(heat, least)
    flat_heat = Reshape(heat, flat)
    flat_high = Reshape(high, flat)
    columns = Reshape(maps, by_channel)
    rows = Transpose(columns)
    found = NonZero(flat_high)
    index = Reshape(found, flat)
"""
_PEAKS = """pooled = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(heat)
    top = Equal(pooled, heat)
    peak = And(top, high)
    plane = Squeeze(peak)
    where = NonZero(plane)
    pairs = Transpose(where)
    flat_peak = Reshape(peak, flat)
    peak_scores = Compress(flat_heat, flat_peak)
"""
# Each kind's outputs, and the nodes that make them.
KINDS = {
    "nonzero": ("int64[4, ?] places", "places = NonZero(high)"),
    "transposed": ("int64[?, 4] places", "each = NonZero(high)\nplaces = Transpose(each)"),
    "scores": ("float[?] scores", "scores = Gather(flat_heat, index)"),
    "values": ("float[?] values", "first = Gather(columns, zero)\nvalues = Compress(first, flat_high)"),
    "indexed": ("int64[?] index, float[?] scores", "scores = Gather(flat_heat, index)"),
    "features": ("float[?, 12] features", "features = Gather(rows, index)"),
    "columns": ("float[12, ?] features", "features = Gather<axis=1>(columns, index)"),
    "summed": (
        "float[?] scores, int64[1] number, float[1] total",
        "scores = Gather(flat_heat, index)\nnumber = Shape(scores)\ntotal = ReduceSum(scores)",
    ),
    "keypoints": ("float[?, 2] points, float[?] peak_scores", _PEAKS + "points = Cast<to=1>(pairs)"),
    "ranked": (
        "int64[?, 2] points, float[?] best",
        _PEAKS
        + "most = Shape(peak_scores)\nbest, order = TopK(peak_scores, most)\npoints = Gather(pairs, order)",
    ),
    "top": ("float[40, 12] features", "best, order = TopK(flat_heat, forty)\nfeatures = Gather(rows, order)"),
}


def save(path, kind, side=48, least=0.6):
    outputs, nodes = KINDS[kind]
    numbers = {"least": np.float32(least), "flat": [-1], "by_channel": [12, -1], "zero": 0, "forty": [40]}
    weights = {"kernel": graphs.noise(12, 3, 3, 3) / 5, "mix": graphs.noise(1, 12, 1, 1) / 3}
    text = f"(float[1, 3, {side}, {side}] image) => ({outputs}) {{ {_START}{nodes} }}"
    return graphs.save(path, text, **numbers, **weights)
