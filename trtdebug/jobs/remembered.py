"""Caches the reference's results for a first sample, so that a repeated `compare` starts no ONNX Runtime."""

from __future__ import annotations

import hashlib
import io
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from trtdebug.jobs.feed.sample import content_hash
from trtdebug.jobs.samples import Sample, Samples
from trtdebug.judge.draws import Draws
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.model.spec import Tensors
from trtdebug.report import Finding
from trtdebug.runners.tensorrt.cache import Cache, cache_key

# Larger outputs would push engines out of the cache.
_MOST_BYTES = 64 << 20


def remembered_expectation(oracle: Oracle, feeds: Tensors, precision: str, cache: Cache) -> Expectation:
    """`oracle.expect`, with the outputs and the first draws of emulated rounding kept in `cache`."""
    # The task decides which outputs are lists of detections, and so how many draws are taken.
    task = oracle.hints.task if oracle.hints else "auto"
    key = _key("expectation", oracle, feeds, precision, oracle.tolerance.given, task)
    names = [spec.name for spec in oracle.model.outputs]
    content = cache.get(key)
    if content is not None:
        outputs, *draws = _unpack(content, names)
        return Expectation(outputs, feeds, oracle.tolerance, oracle, recorded={precision: Draws(draws)})
    expectation = oracle.expect(feeds, precision)
    arrays = [run[name] for run in (expectation.outputs, *expectation.draws(precision)) for name in names]
    if sum(values.nbytes for values in arrays) <= _MOST_BYTES:
        archive = io.BytesIO()
        np.savez(archive, *arrays)
        cache.put(key, archive.getvalue())
    return expectation


def remembered_range_finding(
    oracle: Oracle, samples: Samples, sample: Sample, cache: Cache
) -> Finding | None:
    """Whether the input's range is far off for the model. Only the answer that it is not is cached."""
    if samples.random or samples.guessed:
        return None
    # A Caffe model is held to other ranges than the same graph from an ONNX file.
    key = _key("range", oracle, sample.tensors, oracle.model.format) if cache.enabled else ""
    if cache.get(key) is not None:
        return None
    from trtdebug.causes.application.response import range_finding

    finding = range_finding(oracle, samples, sample)
    if finding is None:
        cache.put(key, b"")
    return finding


def _unpack(content: bytes, names: Sequence[str]) -> list[Tensors]:
    """The archive holds one run's outputs after another's, each in the order of `names`."""
    arrays = list(np.load(io.BytesIO(content)).values())
    return [dict(zip(names, arrays[start:])) for start in range(0, len(arrays), len(names))]


def _key(kind: str, oracle: Oracle, feeds: Tensors, *more: Any) -> str:
    return cache_key(kind, oracle.model.digest, content_hash(feeds), _onnxruntime_release(), *more)


def _onnxruntime_release() -> str:
    """The hash of the file that states its version. Importing it would cost what the cache saves."""
    spec = find_spec("onnxruntime")
    return hashlib.sha256(Path(spec.origin).read_bytes()).hexdigest() if spec and spec.origin else ""
