"""An engine's fused layers: which ONNX nodes each holds, and which precision it really runs in."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Sequence

from trtdebug.model.precision import coarsest

_TYPE_WORDS = (
    ("uint8", None),  # an image's type, and no arithmetic
    ("fp8", "int8"),  # these three come from Q/DQ nodes, and all such models count as INT8
    ("fp4", "int8"),
    ("int4", "int8"),
    ("int8", "int8"),
    ("bf16", "bf16"),
    ("bfloat16", "bf16"),
    ("fp16", "fp16"),
    ("half", "fp16"),
    ("fp32", "fp32"),
    ("float", "fp32"),
)
_NARROW_KERNEL = re.compile(r"_(b?f16|fp16|h884|h1688|h16816)")
_TWO_CASTS = re.compile(r"__myl_\w*Cas\w*Cas")
_COPIES = {"Reformat", "NoOp", "Constant", "shape_call", "signal", "wait", "memcpy"}
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*)\]", re.DOTALL)
_BETWEEN_NODES = re.compile(r" \+ | \|\| |, |PWN\(|\)+(?=$|,| )")  # a + b, a || b and PWN(a, b)


@dataclass(frozen=True)
class Layer:
    """`precision` is None where the engine does not say. An opaque layer is a compiled range of nodes, of
    which only the ends are known. A `doubtful` one may compute more coarsely than its tensors show.
    """

    name: str
    kind: str = ""
    precision: str | None = None
    nodes: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    opaque: bool = False
    doubtful: bool = False

    @property
    def hides_precision(self) -> bool:
        return self.opaque or (self.doubtful and self.computes)

    @property
    def computes(self) -> bool:
        return self.kind not in _COPIES


def read_layers(information: str) -> list[Layer]:
    """From the inspector's JSON. At the default verbosity it holds only names."""
    try:
        entries = json.loads(information, strict=False)["Layers"]
    except (ValueError, KeyError):  # it does not escape every name
        return []
    return [_layer(entry if isinstance(entry, dict) else {"Name": entry}) for entry in entries]


def _layer(entry: dict[str, Any]) -> Layer:
    name = str(entry.get("Name", ""))
    tensors = [*entry.get("Inputs", []), *entry.get("Outputs", [])]
    types = [_precision(tensor) for tensor in tensors]
    known = [precision for precision in types if precision]
    precision = coarsest(*known) if known else None
    if precision == "fp32" and "tf32" in str(entry.get("TacticName", "")).lower():
        precision = "tf32"
    return Layer(
        name,
        str(entry.get("LayerType", "")),
        precision,
        _nodes(name, str(entry.get("Metadata", ""))),
        tuple(str(tensor.get("Name", "")) for tensor in entry.get("Outputs", [])),
        opaque="ForeignNode[" in name,
        doubtful=precision in (None, "fp32", "tf32") and _may_be_narrow(entry, tensors, types),
    )


def _nodes(name: str, metadata: str) -> tuple[str, ...]:
    """From 8.6 on the metadata lists a layer's ONNX nodes. Before, only its name does."""
    sources = [_ONNX_NODE.fullmatch(part) for part in re.split("[\x1e\x1f]", metadata)]
    nodes = [source[1] for source in sources if source] or _BETWEEN_NODES.split(name)
    return tuple(node for node in nodes if node)


def _type_text(tensor: dict[str, Any]) -> str:
    return str(tensor.get("Datatype") or tensor.get("Format/Datatype") or tensor.get("Type", "")).lower()


def _precision(tensor: dict[str, Any]) -> str | None:
    return next((precision for word, precision in _TYPE_WORDS if word in _type_text(tensor)), None)


def _may_be_narrow(entry: dict[str, Any], tensors: list[dict[str, Any]], types: list[str | None]) -> bool:
    """Signs of FP16 or BF16 inside a layer whose own tensors show none."""
    weights = [*entry.get("Constants", []), entry.get("Weights")]
    return (
        entry.get("LayerType") in ("Myelin", "DLA")
        or any(_type_text(tensor).startswith(("n/a", "unknown")) for tensor in tensors)
        or any(isinstance(w, dict) and _precision(w) in ("fp16", "bf16") for w in weights)
        or bool(_NARROW_KERNEL.search(str(entry.get("TacticName", ""))))
        # A generated kernel is named after its steps. With an integer or a mask, the casts are theirs.
        or (all(types) and bool(_TWO_CASTS.match(str(entry.get("Name", "")))))
    )


def precision_counts(layers: Sequence[Layer]) -> dict[str, int]:
    """How many layers run in each precision; "unknown" counts those that hide theirs."""
    found = ("unknown" if layer.hides_precision else layer.precision for layer in layers if layer.computes)
    return dict(Counter(precision for precision in found if precision).most_common())


def engine_precision(layers: Sequence[Layer], allowed: str | None, tf32: bool) -> str | None:
    """The coarsest arithmetic in the engine, or None if it cannot be read.

    `allowed` is what the build permitted, if that is known, and `tf32` whether FP32 layers may use TF32. The
    tensors between layers do not show TF32, so it is assumed wherever it is possible.
    """
    seen = [layer.precision for layer in layers if layer.precision]
    hidden = not seen or any(layer.hides_precision for layer in layers)
    if hidden and allowed is None and coarsest("fp32", *seen) in ("fp32", "tf32"):
        return None
    found = coarsest("fp32", *seen, *([allowed] if hidden and allowed else []))
    return ("tf32" if tf32 else "fp32") if found in ("fp32", "tf32") else found
