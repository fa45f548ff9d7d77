"""The settings with which trtexec and DeepStream keep a repaired model's precision."""

from __future__ import annotations

import re
from typing import Sequence

from trtdebug.files import PathLike
from trtdebug.model.model import Model
from trtdebug.model.precision import FLOATS, element_types, is_quantised
from trtdebug.report import Report
from trtdebug.text import command_line, listing

# trtexec splits its lists at the first two, and nvinfer at the last. Both take a name up to its last colon.
_UNLISTABLE = re.compile(r"[,';]")
_NVINFER_MODES = {"fp16": "network-mode=2", "int8": "network-mode=1", "bf16": "strongly-typed=1"}
_NVINFER_WAY_OUT = (
    "give it trtexec's engine as model-engine-file, or set only strongly-typed=1 if it has that"
)


def describe_deployment(
    fixed: Model, keep: Sequence[str], precision: str, to: PathLike, report: Report
) -> None:
    """Add the settings that build `fixed`, saved as `to`, with the nodes `keep` in FP32.

    A strongly typed build needs only the file. TensorRT 8 has no such build, and must be told each layer.
    """
    # In INT8, the Q/DQ nodes bind TensorRT by themselves.
    needs_pins = precision == "fp16" and bool(keep)
    pinned = _listable(keep, report) if needs_pins else []
    strong = command_line("trtexec", f"--onnx={to}", "--stronglyTyped")
    report.about["trtexec 10+"] = strong
    if precision != "bf16":  # which TensorRT 8 lacks
        report.about["trtexec 8"] = _weakly_typed_command(fixed, pinned, precision, to)
    nvinfer = [f"onnx-file={to}", _NVINFER_MODES[precision]]
    if pinned:
        nvinfer.append("layer-device-precision=" + ";".join(f"{name}:fp32:gpu" for name in pinned))
    report.about["nvinfer"] = "\n".join(nvinfer)
    report.data.update(
        trtexec=report.about.get("trtexec 8", strong),
        trtexec_strongly_typed=strong,
        nvinfer=report.about["nvinfer"],
    )
    if needs_pins:
        report.note(f"nvinfer lets TensorRT overrule layer-device-precision: {_NVINFER_WAY_OUT}")
    if precision == "int8":
        report.note(f"with no int8-calib-file, nvinfer turns INT8 off: {_NVINFER_WAY_OUT}")


def _listable(keep: Sequence[str], report: Report) -> list[str]:
    lost = [name for name in keep if _UNLISTABLE.search(name)]
    if lost:
        report.note(
            f"the settings for trtexec 8 and nvinfer leave out {listing(lost)}, and so may not hold the "
            "repair: rename those nodes without , ' or ;"
        )
    return [name for name in keep if name not in lost]


def _weakly_typed_command(fixed: Model, pinned: Sequence[str], precision: str, to: PathLike) -> str:
    words = ["trtexec", f"--onnx={to}", f"--{precision}"]
    if is_quantised(fixed) and precision != "int8":
        words.append("--int8")
    if pinned:
        words += ["--precisionConstraints=obey", f"--layerPrecisions={_in_fp32(pinned)}"]
        # trtexec sets the type of every output of a layer, which fails on TopK's indices or on a mask.
        floats = _giving_only_floats(fixed, pinned)
        if floats:
            words.append(f"--layerOutputTypes={_in_fp32(floats)}")
    return command_line(*words)


def _giving_only_floats(model: Model, nodes: Sequence[str]) -> list[str]:
    types, outputs = element_types(model), {node.name: node.output for node in model.graph.node}
    return [node for node in nodes if all(types.get(name) in FLOATS for name in outputs.get(node, ()))]


def _in_fp32(nodes: Sequence[str]) -> str:
    return ",".join(f"{node}:fp32" for node in nodes)
