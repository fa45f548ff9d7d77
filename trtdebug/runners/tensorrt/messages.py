"""What TensorRT's known messages mean, and what to do about them."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from trtdebug.errors import SetupError


class Known(NamedTuple):
    texts: tuple[str, ...]
    cause: str
    meaning: str
    fix: str


_REBUILD = "rebuild the engine from the model, on this machine"

ERRORS = (
    Known(
        ("CUDA initialization failure", "no CUDA-capable device", "CUDA driver version is insufficient"),
        "",
        "there is no usable NVIDIA driver",
        "run `trtdebug doctor`",
    ),
    Known(
        ("Unsupported SM",), "", "this TensorRT release does not support this GPU", "install one that does"
    ),
    Known(
        (
            "Version tag does not match",
            "not compatible with this version of TensorRT",
            "old deserialization call on a newer plan file",
        ),
        "engine-version",
        "another TensorRT version built it",
        f"{_REBUILD}; if it was built here, look for a second TensorRT install",
    ),
    Known(
        ("Magic tag does not match",),
        "engine-version",
        "another major TensorRT version built it, or it is not an engine",
        _REBUILD,
    ),
    Known(
        ("generated on an incompatible device",), "engine-version", "it was built for another GPU", _REBUILD
    ),
    Known(
        ("getEngineHostCodeAllowed() is false",),
        "",
        "it is a version-compatible engine, which holds code that loading would run",
        "pass --trust-engine if you trust where it came from",
    ),
    Known(
        ("Cannot deserialize plugin", "could not find plugin", "Cannot find plugin"),
        "unsupported",
        "it needs a plugin that is not loaded",
        "pass the plugin's library with --plugin FILE",
    ),
    Known(
        ("No importer registered for op", "Plugin not found, are the plugin name"),
        "unsupported",
        "TensorRT lacks one of its operators",
        "pass a plugin with --plugin FILE, or cut the node off with --input and --output",
    ),
    Known(
        ("only supports TensorRT INetworkDefinitions with an explicit batch",),
        "batch",
        "the network was created without the explicit-batch flag",
        "create it with 1 << int(NetworkDefinitionCreationFlag.EXPLICIT_BATCH)",
    ),
    Known(
        ("EnqueueV3 is not supported for network created with implicit batch",),
        "batch",
        "it is an implicit-batch engine",
        "run it with execute_async(batch_size, ...)",
    ),
    Known(
        ("no optimization profile has been defined",),
        "batch",
        "an input has dynamic axes and no profile",
        "give its shape with --shape NAME:1x3x224x224",
    ),
    Known(
        ("does not satisfy any optimization profile", "Static dimension mismatch"),
        "batch",
        "the input's shape is not one that the engine was built for",
        "choose another with --shape, or rebuild with --min-shape and --max-shape",
    ),
    Known(
        ("Address is not set for input tensor",),
        "binding-order",
        "a tensor has no buffer",
        "call set_tensor_address for every input and output",
    ),
    Known(
        ("OutOfMemory", "out of memory", "Out of memory"),
        "",
        "the GPU ran out of memory",
        "use a smaller batch or --workspace, or close other programs",
    ),
    Known(
        ("Could not find any implementation for node",),
        "unsupported",
        "no kernel fits one node: the workspace is too small, or its types are impossible",
        "raise --workspace, or try another --precision",
    ),
    Known(
        ("has no runners that implement it",),
        "unsupported",
        "this TensorRT has no kernel for one node; TensorRT-RTX has none whose output shape depends on data",
        "cut the node off with --output, and compute it in the application",
    ),
    Known(
        ("CHECK(dtype == myelinTypeFloat || dtype == myelinTypeHalf",),
        "unsupported",
        "this TensorRT has no INT8 convolution",
        "use --precision fp16, on the model as it was before any quantisation",
    ),
    Known(
        ("!config.getFlag(BuilderFlag::kFP16)", "cannot be called for a strongly typed network"),
        "unsupported",
        "this TensorRT takes its precision from the graph, not from flags",
        "convert the graph, as `trtdebug build --precision fp16` does",
    ),
    Known(
        ("no calibrator specified", "Missing scale and zero-point for tensor"),
        "calibration",
        "INT8 has no scales for this graph",
        "calibrate with --calibrate FOLDER",
    ),
    Known(
        ("invalid resource handle", "context stack was not empty upon module cleanup", "dead context maybe?"),
        "",
        "it was used in another CUDA context than the one it was made in",
        "push the device's primary context in each thread that uses TensorRT, and pop it before exit",
    ),
)

REMARKS = {
    "across different models of devices": "the engine was built on another model of GPU; rebuild "
    "it on this one",
    "would overflow in FP16": "TensorRT clamped weights that lie outside FP16's range",
    "Generated calibration scales using calibration cache": "the calibration cache was used, not the images",
}

_MOST_CHARACTERS = 600


def failure(what: str, log: Iterable[str]) -> SetupError:
    """The error for something that TensorRT refused. `log` holds its messages, the gravest first."""
    lines = [" ".join(line.split())[:_MOST_CHARACTERS] for line in dict.fromkeys(log) if line.strip()]
    for line in lines:
        for known in ERRORS:
            if any(text in line for text in known.texts):
                return SetupError(f"{what}: {known.meaning}\nTensorRT says: {line}", known.fix, known.cause)
    said = "\n".join(f"TensorRT says: {line}" for line in lines[:3]) or "TensorRT gave no reason"
    return SetupError(f"{what}\n{said}", "`trtdebug inspect` lists what can stop a model or an engine")


def remarks(log: Iterable[str]) -> list[str]:
    """The warnings that are worth a note."""
    lines = list(log)
    return [remark for text, remark in REMARKS.items() if any(text in line for line in lines)]
