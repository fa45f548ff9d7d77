"""Stored files must open in every later release. version_1/ holds what 0.1 wrote: never regenerate it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.tensors.samples import assert_frames
from trtdebug.errors import InputError
from trtdebug.tensors.captures import read_capture
from trtdebug.tensors.read import read_tensors

STORED = Path(__file__).parent / "version_1"


@pytest.mark.parametrize(
    ("name", "frames"),
    [("npy", 2), ("polygraphy", 2), ("dump.npz", 2), ("raw", 1), ("text", 1), ("trtexec", 1)],
)
def test_a_dump_opens(name, frames):
    factors = range(1, frames + 1)
    inputs = [{"in/put:0": n * np.float32([[0.1, -2, 3]])} for n in factors]
    outputs = [{"ids": n * np.int64([7, 8]), "relu": n * np.float16([[1.5]])} for n in factors]
    assert_frames(read_tensors(STORED / name, role="input"), inputs)
    assert_frames(read_tensors(STORED / name, role="output"), outputs)
    assert read_tensors(STORED / name)[0].facts("relu").role == "layer"


def test_a_capture_opens():
    chw4 = np.int8([[[[1, -64]], [[2, 0]], [[3, 63]]]])
    assert_frames(read_tensors(STORED / "capture", role="input"), [{"in/put:0": chw4}] * 2)
    outputs = [{"out": np.float32([1.5, -2])}, {"out": np.float32([0, 0])}]
    assert_frames(read_tensors(STORED / "capture", role="output"), outputs)
    capture = read_capture(STORED / "capture")
    assert [(run.status, run.engine.version) for run in capture.executions] == [
        ("ok", "10"),
        ("failed", "10"),
    ]
    assert capture.notes[0].startswith("recording stopped after 2 executions")


@pytest.mark.parametrize(
    ("name", "file"), [("raw", "trtdebug-dump.json"), ("capture", "trtdebug-capture.jsonl")]
)
def test_a_later_version_is_refused(tmp_path, name, file):
    manifest = shutil.copytree(STORED / name, tmp_path / name) / file
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(InputError, match="newer trtdebug"):
        read_tensors(tmp_path / name)
