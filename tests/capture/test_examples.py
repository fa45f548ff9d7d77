import json
import shutil
import subprocess

import numpy as np
import pytest

from tests.capture.examples import CAUSES, EXAMPLES, check_diagnosis_and_fix
from tests.tensors.samples import assert_same

CUDA_STAND_IN = """
#include <cstring>
typedef int cudaError_t;
typedef void* cudaStream_t;
enum { cudaSuccess, cudaMemcpyDefault };
static bool waited = false;
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { waited = true; return 0; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t size, int) {
    return !(from && waited && std::memcpy(to, from, size));
}
"""
PROGRAM = """
#include "save_npy.hpp"
#include <iostream>
int main() {
    const float floats[] = {1.5f, -2, 3, 4, 5, 6};
    const unsigned short halves[] = {0x3e00};
    const std::int64_t count = -7;
    const bool flags[] = {true, false};
    trtdebug::save_npy<float>("floats.npy", floats, {1, 2, 3});
    trtdebug::save_npy<trtdebug::half>("halves.npy", halves, {1});
    trtdebug::save_npy<std::int64_t>("count.npy", &count, {});
    trtdebug::save_npy<bool>("flags.npy", flags, {2});
    trtdebug::save_npy<std::uint8_t>("none.npy", nullptr, {0, 4});
    for (const float* buffer : std::vector<const float*>{nullptr, floats}) {
        try {
            trtdebug::save_npy<float>("absent/a.npy", buffer, {1});
        } catch (const std::runtime_error& error) {
            std::cout << error.what() << std::endl;
        }
    }
}
"""


@pytest.mark.parametrize("release", ["8.5", "10"])
@pytest.mark.parametrize("name", CAUSES)
def test_each_example_is_diagnosed_and_passes_with_the_printed_fix(
    app, cli, monkeypatch, tmp_path, name, release
):
    tensors = [
        {"name": "input", "input": True, "shape": [1, 3, 64, 64]},
        {"name": "logits", "input": False, "shape": [1, 12]},
    ]
    engine = tmp_path / "model.engine"
    engine.write_text(json.dumps({"tensors": tensors, "onnx": str(EXAMPLES / "model.onnx")}))
    monkeypatch.setenv("FAKE_RELEASE", release)
    check_diagnosis_and_fix(cli, monkeypatch, name, engine, tmp_path)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_cpp_header_writes_what_numpy_reads(tmp_path):
    (tmp_path / "cuda_runtime_api.h").write_text(CUDA_STAND_IN)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    build = ["g++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-I.", f"-I{EXAMPLES}", "main.cpp"]
    subprocess.run(build, cwd=tmp_path, check=True)
    errors = subprocess.run(["./a.out"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert errors == "absent/a.npy: invalid argument\nabsent/a.npy: cannot be written\n"
    expected = {
        "floats": np.float32([[[1.5, -2, 3], [4, 5, 6]]]),
        "halves": np.float16([1.5]),
        "count": np.array(-7, "int64"),
        "flags": np.array([True, False]),
        "none": np.empty((0, 4), "uint8"),
    }
    assert sorted(path.stem for path in tmp_path.glob("*.npy*")) == sorted(expected)
    for name, tensor in expected.items():
        assert_same(np.load(tmp_path / f"{name}.npy"), tensor)
