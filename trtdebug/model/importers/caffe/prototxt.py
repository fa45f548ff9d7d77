"""Reads a .prototxt, in the old (`layers`) or the new (`layer`) form."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from trtdebug.errors import InputError
from trtdebug.files import read_text
from trtdebug.model.importers.schema import messages

_ENGINE = "engine DEFAULT|CAFFE|CUDNN"
_FILLERS = "bias_term bool=true, weight_filler Filler, bias_filler Filler"
_WINDOW = "pad_h uint32, pad_w uint32, kernel_h uint32, kernel_w uint32, stride_h uint32, stride_w uint32"
_EXPONENT = "base float=-1, scale float=1, shift float"
_TRANSFORM = "scale float=1, mean_file string, crop_size uint32"

# Every field of these is listed, so that one from a fork can be told and reported.
_COMPUTING = {
    "argmax": "out_max_val bool, top_k uint32=1, axis int32",
    "batch_norm": f"use_global_stats bool=true, moving_average_fraction float, eps float=1e-5, {_ENGINE}",
    "bias": "axis int32=1, num_axes int32=1, filler Filler",
    "clip": "min float, max float",
    "concat": "axis int32=1, concat_dim uint32",
    "convolution": f"""num_output uint32, pad uint32[], kernel_size uint32[], stride uint32[],
        dilation uint32[], group uint32=1, axis int32=1, force_nd_im2col bool, {_WINDOW}, {_FILLERS},
        {_ENGINE}""",
    "crop": "axis int32=2, offset uint32[]",
    "detection_output": """num_classes uint32, share_location bool=true, background_label_id int32,
        nms_param Nms, code_type NONE|CORNER|CENTER_SIZE|CORNER_SIZE=CORNER, keep_top_k int32=-1,
        variance_encoded_in_target bool, confidence_threshold float=-3e38, clip bool,
        save_output_param Filler, visualize bool, visualize_threshold float, save_file string""",
    "dropout": f"dropout_ratio float=0.5, scale_train bool=true, {_ENGINE}",
    "eltwise": "operation PROD|SUM|MAX=SUM, coeff float[], stable_prod_grad bool",
    "elu": "alpha float=1",
    "exp": _EXPONENT,
    "flatten": "axis int32=1, end_axis int32=-1",
    "inner_product": f"num_output uint32, axis int32=1, transpose bool, {_FILLERS}",
    "log": _EXPONENT,
    "lrn": f"""local_size uint32=5, alpha float=1, beta float=0.75, k float=1,
        norm_region ACROSS_CHANNELS|WITHIN_CHANNEL, {_ENGINE}""",
    "mvn": "normalize_variance bool=true, across_channels bool, eps float=1e-9",
    "norm": "across_spatial bool=true, channel_shared bool=true, eps float=1e-10, scale_filler Filler",
    "permute": "order uint32[]",
    "pooling": f"""pool MAX|AVE|STOCHASTIC, pad uint32, kernel_size uint32, stride uint32=1,
        global_pooling bool, round_mode CEIL|FLOOR, ceil_mode bool=true, {_WINDOW}, {_ENGINE}""",
    "power": "power float=1, scale float=1, shift float",
    "prelu": "channel_shared bool, filler Filler",
    "prior_box": """min_size float[], max_size float[], aspect_ratio float[], flip bool=true, clip bool,
        variance float[], img_size uint32, img_h uint32, img_w uint32, step float, step_h float,
        step_w float, offset float=0.5""",
    "reduction": "operation NONE|SUM|ASUM|SUMSQ|MEAN=SUM, axis int32, coeff float=1",
    "relu": f"negative_slope float, {_ENGINE}",
    "reshape": "shape Shape, axis int32, num_axes int32=-1",
    "scale": "axis int32=1, num_axes int32=1, bias_term bool, filler Filler, bias_filler Filler",
    "shuffle_channel": "group uint32=1",
    "slice": "axis int32=1, slice_point uint32[], slice_dim uint32",
    "softmax": f"axis int32=1, {_ENGINE}",
    "swish": "beta float=1",
    "threshold": "threshold float",
    "tile": "axis int32=1, tiles int32",
    "upsample": "scale float",
}
_DATA = {
    "data": _TRANSFORM,
    "image_data": f"{_TRANSFORM}, new_height uint32, new_width uint32",
    "input": "shape Shape[]",
    "memory_data": "channels uint32, height uint32, width uint32",
    "transform": f"{_TRANSFORM}, mean_value float[], resize_param Resize",
    "window_data": _TRANSFORM,
}
_SETTINGS = {**_COMPUTING, **_DATA}
_Net = messages(
    {
        "Net": """input string[], input_dim int64[], input_shape Shape[], state Rule, layer Layer[],
            layers Layer[]""",
        "Layer": "name string, type string, bottom string[], top string[], include Rule[], exclude Rule[],"
        + ", ".join(f"{name}_param {name.title()}Param" for name in _SETTINGS),
        "Rule": """phase TRAIN|TEST=TEST, level int32, min_level int32=-2147483648,
            max_level int32=2147483647, stage string[], not_stage string[]""",
        "Shape": "dim int64[]",
        "Filler": "type string, value float",
        "Nms": "nms_threshold float=0.3, top_k int32=-1, eta float=1",
        "Resize": "height uint32, width uint32",
        **{f"{name.title()}Param": fields for name, fields in _SETTINGS.items()},
    },
    binary=False,
)["Net"]

_TEXT_OR_COMMENT = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*"""
_BARE_TYPE = re.compile(rf"{_TEXT_OR_COMMENT}|\b(type\s*:\s*)([A-Za-z]\w*)")
_STRUCTURE = re.compile(rf"{_TEXT_OR_COMMENT}|\b([A-Za-z_]\w*)\s*(?=[:{{<])|([{{<])|([}}>])")
_LAYER_BLOCKS = ("layer", "layers")
# Settings of layers that inference leaves out, or that only choose between Caffe's own implementations.
_NO_EFFECT = re.compile("(loss|accuracy|data|evaluate|hdf5_output|python|sigmoid|tanh)_param$")


def read_prototxt(path: Path) -> tuple[Any, list[str]]:
    """The NetParameter, and the settings in it that are unknown here and may change a result."""
    # The old form's enum of types becomes the new form's string, so that one schema reads both.
    text = _BARE_TYPE.sub(lambda m: f'{m[1]}"{m[2]}"' if m[2] else m[0], read_text(path))
    try:
        net = text_format.Merge(text, _Net(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError, ValueError) as error:
        reason = re.sub(r"^(\d+):\d+ : ('.*': )?", r"line \1: ", str(error))[:200]
        raise InputError(f"{path}: is cut short or is not a Caffe prototxt ({reason})") from error
    if not net.layer and not net.layers:
        solver = re.search(r"""^\s*(?:train_)?net\s*:\s*["'](.*)["']""", text, re.MULTILINE)
        if solver:
            raise InputError(f"{path}: is a Caffe solver, not a network", f"give its network, {solver[1]}")
        raise InputError(f"{path}: is not a Caffe network: it has no layers")
    return net, _unknown_settings(text)


def _unknown_settings(text: str) -> list[str]:
    """Protobuf's parser skips these without a word, so they are looked for in the text."""
    unknown = []
    blocks, last_name = [""], ""
    for name, opening, closing in _STRUCTURE.findall(text):
        if name and _is_unknown(blocks[-1], name):
            unknown.append(name if blocks[-1] in _LAYER_BLOCKS else f"{blocks[-1]}.{name}")
        elif opening:
            blocks.append(last_name)
        elif closing and len(blocks) > 1:
            blocks.pop()
        last_name = name or last_name
    return list(dict.fromkeys(unknown))


def _is_unknown(block: str, name: str) -> bool:
    known = _Net.DESCRIPTOR.fields_by_name["layer"].message_type.fields_by_name
    if block in _LAYER_BLOCKS:
        return name.endswith("_param") and name not in known and not _NO_EFFECT.search(name)
    checked = block in known and block.rpartition("_")[0] in _COMPUTING
    return checked and name not in known[block].message_type.fields_by_name
