import base64
import io
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polygraphy.comparator import IterationResult, RunResults
from polygraphy.json import load_json, save_json

from tests.tensors.samples import assert_frames, values
from trtdebug.errors import InputError
from trtdebug.tensors.read import is_tensor_file, read_tensors
from trtdebug.tensors.write import Frame, write_dump

FRAMES = [
    {"/conv/out:0": values(2, 3, 50, seed=seed), "array": np.int64([seed]), "values": np.array(True)}
    for seed in range(2)
]


def results(path, **runners):
    runs = [
        (name, [IterationResult(frame, 0.1, name) for frame in frames]) for name, frames in runners.items()
    ]
    RunResults(runs).save(str(path))
    return path


def test_polygraphys_inputs_and_results_are_read(tmp_path):
    save_json(FRAMES, str(tmp_path / "in.json"))
    assert is_tensor_file(tmp_path / "in.json")
    assert_frames(read_tensors(tmp_path / "in.json", role="input"), FRAMES)
    assert_frames(read_tensors(results(tmp_path / "out.json", onnxrt=FRAMES), role="output"), FRAMES)
    assert_frames(read_tensors(tmp_path, role="output"), FRAMES)
    with pytest.raises(InputError, match="holds no outputs, only inputs"):
        read_tensors(tmp_path / "in.json", role="output")


def test_polygraphys_folders_of_iterations_are_read(tmp_path):
    for index, frame in enumerate(FRAMES):
        save_json(frame, str(tmp_path / "in" / f"{index:010d}.json"))
        results(tmp_path / "out" / f"{index:010d}.json", trt=[frame])
    assert_frames(read_tensors(tmp_path / "in", role="input"), FRAMES)
    assert_frames(read_tensors(tmp_path / "out", role="output"), FRAMES)


def test_of_several_runners_tensorrt_is_read_and_that_is_said(tmp_path):
    path = results(tmp_path / "out.json", onnxrt_runner=FRAMES[:1], trt_runner=FRAMES[1:])
    assert_frames(read_tensors(path), FRAMES[1:])
    assert "those of trt_runner were read" in read_tensors(path)[0].notes[0]
    assert_frames(read_tensors(path, runner="onnxrt"), FRAMES[:1])
    with pytest.raises(InputError, match="no results of a runner called tf"):
        read_tensors(path, runner="tf")


def test_polygraphy_reads_our_files(tmp_path):
    large = {"large": values(300_001)}
    write_dump(tmp_path / "d", [Frame("a", frame, large, frame) for frame in FRAMES], "polygraphy")
    assert_frames(load_json(str(tmp_path / "d" / "inputs.json")), FRAMES)
    loaded = RunResults.load(str(tmp_path / "d" / "outputs.json"))["trtdebug"]
    assert_frames([dict(result.items()) for result in loaded], [large, large])
    write_dump(tmp_path / "in.json", [Frame("a", frame) for frame in FRAMES], "polygraphy")
    assert_frames(load_json(str(tmp_path / "in.json")), FRAMES)


@pytest.mark.parametrize("save", [np.save, np.savez])
@pytest.mark.parametrize("encoding", ["latin-1", "base64", "escaped base64"])
def test_old_encodings(tmp_path, save, encoding):
    tensor, stream = np.frombuffer(b'\\"\\\\"' * 3000 + bytes(range(256)), "uint8"), io.BytesIO()
    save(stream, tensor)
    data = stream.getvalue() if encoding == "latin-1" else base64.b64encode(stream.getvalue())
    item = {
        "array": data.decode("latin-1"),
        "__polygraphy_encoded_ndarray": "polygraphy_serialized_json_type",
    }
    text = json.dumps([{"x": item}, {"x": item}])
    (tmp_path / "old.json").write_text(text.replace("/", "\\/") if encoding == "escaped base64" else text)
    assert_frames(load_json(str(tmp_path / "old.json")), [{"x": tensor}] * 2)
    assert_frames(read_tensors(tmp_path / "old.json"), [{"x": tensor}] * 2)


def test_torch_pickles_no_iterations_and_cut_files_are_refused(tmp_path):
    (tmp_path / "torch.json").write_text('[{"x": {"tensor": "UEsD", "polygraphy_class": "Tensor"}}]')
    results(tmp_path / "none.json", trt=[])
    (tmp_path / "cut.json").write_bytes(results(tmp_path / "whole.json", trt=FRAMES).read_bytes()[:900])
    for name, message in {"torch": "pickle", "none": "holds no tensors", "cut": "cut short"}.items():
        with pytest.raises(InputError, match=message):
            read_tensors(tmp_path / f"{name}.json")


@given(st.text(max_size=12) | st.sampled_from(['"array": "', '"values": [', "\\"]), st.integers(3900, 4100))
def test_no_name_and_no_position_in_the_file_misleads_the_index(tmp_path_factory, name, padding):
    path, frame = tmp_path_factory.mktemp("json") / "in.json", {"n" * padding: values(3), name: values(2)}
    save_json([frame], str(path))
    assert_frames(read_tensors(path), [frame])


def test_only_the_tensor_asked_for_is_in_memory(tmp_path):
    write_dump(tmp_path / "out.json", [Frame("a", {}, dict.fromkeys("abcdefgh", values(1 << 20)))])
    read_tensors(tmp_path / "out.json")[0]["a"]
    tracemalloc.start()
    sizes = [frame[name].nbytes for frame in read_tensors(tmp_path / "out.json") for name in frame]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * max(sizes)
