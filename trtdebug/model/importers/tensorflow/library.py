"""The one place that talks to TensorFlow and tf2onnx, which are optional and take seconds to import."""

from __future__ import annotations

import importlib
import logging
import os
import sys
import warnings
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, Iterator, Sequence

import onnx

from trtdebug.errors import InputError, SetupError, TrtdebugError
from trtdebug.model.importers.tensorflow.graph import with_port

OPSET = 13


def load(package: str) -> Any:
    first = "tensorflow" not in sys.modules
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # oneDNN reorders sums, and announces that at any log level.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    try:
        with _quiet():
            tensorflow = importlib.import_module("tensorflow")
            if first:  # it would take all of the GPU's memory, which TensorRT is about to need
                tensorflow.config.set_visible_devices([], "GPU")
            return importlib.import_module(package)
    except Exception as error:  # a broken installation raises whatever its mismatched parts do
        raise SetupError(
            f"a frozen graph needs TensorFlow and tf2onnx, and importing them failed: {error}",
            "pip install tensorflow tf2onnx, or run trtdebug convert on a machine that has them",
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


@contextmanager
def as_input_error(path: Path, what: str, fix: str) -> Iterator[None]:
    """Turn a failure inside TensorFlow or tf2onnx, whose exceptions share no base class, into ours."""
    try:
        with _quiet():
            yield
    except (TrtdebugError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(getattr(error, "message", error)).split())[:400]
        raise InputError(f"{path}: {what}: {reason}", fix, cause="unsupported") from error


def graph_from(serialised: bytes) -> Any:
    tensorflow = load("tensorflow")
    with tensorflow.Graph().as_default() as graph:
        tensorflow.import_graph_def(tensorflow.compat.v1.GraphDef.FromString(serialised), name="")
    return graph


def session_for(serialised: bytes) -> Any:
    v1 = load("tensorflow").compat.v1
    return v1.Session(graph=graph_from(serialised), config=v1.ConfigProto(device_count={"GPU": 0}))


def to_onnx(serialised: bytes, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
    """Operations that tf2onnx lacks stay in the result under TensorFlow's names."""
    tf2onnx = load("tf2onnx")
    starts, ends = [with_port(name) for name in inputs], [with_port(name) for name in outputs]
    checked = graph_from(serialised)
    for name in ends:  # TensorFlow says more clearly than tf2onnx that an output does not exist
        checked.get_tensor_by_name(name)
    with load("tensorflow").Graph().as_default():  # it refuses to work in eager mode
        simple = tf2onnx.tf_loader.tf_optimize(starts, ends, checked.as_graph_def())
    graph = tf2onnx.tfonnx.process_tf_graph(
        graph_from(simple.SerializeToString()),
        continue_on_error=True,
        opset=OPSET,
        input_names=starts,
        output_names=ends,
    )
    return tf2onnx.optimizer.optimize_graph(graph).make_model("")
