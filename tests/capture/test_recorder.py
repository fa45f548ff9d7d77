import ast
import hashlib
import importlib.util
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.capture.conftest import PLAIN
from tests.tensors.samples import spec
from trtdebug import capture
from trtdebug.tensors import recorder
from trtdebug.tensors.captures import read_capture
from trtdebug.tensors.read import read_tensors

V3 = """
context.set_tensor_address("in/put:0", source)
context.set_tensor_address("out", result)
context.execute_async_v3(stream_handle=STREAM)
"""


def recorded(command):
    report = capture(command, "run")
    assert report.data["exit_code"] == 0
    assert read_capture("run").notes == []
    return [{name: tensor.tolist() for name, tensor in frame.items()} for frame in read_tensors("run")]


def changed(input=(), output=()):
    return [{**PLAIN[0], **dict(input)}, {**PLAIN[1], **dict(output)}]


@pytest.mark.parametrize(
    ("release", "stream", "call"),
    [
        ("8.2", 0, "context.execute_v2([source, result])"),
        ("8.2", "STREAM", "context.execute_async_v2(bindings=[source, result], stream_handle=STREAM)"),
        ("8.5", "STREAM", "context.execute_async_v2([source, result], STREAM, None)"),
        ("8.5", "STREAM", V3),
        ("10", 0, "context.execute_v2(bindings=(source, result))"),
        ("10", "STREAM", V3),
    ],
    ids=range(6),
)
def test_each_call_is_recorded_after_the_upload_and_before_the_engine(
    app, monkeypatch, release, stream, call
):
    monkeypatch.setenv("FAKE_RELEASE", release)
    monkeypatch.setenv("PYTHONWARNINGS", "error")
    command = app.write(f"device.upload(source, b'\\5\\6', {stream})\n{call}")
    assert recorded(command) == [{"in/put:0": [[5, 6, 3, 4]], "out": [[4, 3, 6, 5]]}]


@pytest.mark.parametrize(
    "call",
    ["execute(2, [source, result])", "execute_async(2, bindings=[source, result], stream_handle=STREAM)"],
)
def test_an_implicit_batch_becomes_the_first_axis(app, monkeypatch, call):
    monkeypatch.setenv("FAKE_RELEASE", "8.2")
    command = app.write(f"context.{call}", changed({"shape": [2]}, {"shape": [1]}), implicit=True)
    assert recorded(command) == [{"in/put:0": [[1, 2], [3, 4]], "out": [[4], [3]]}]
    assert read_capture("run").executions[0].batch_size == 2


def test_a_second_profile_a_dynamic_shape_and_a_shape_binding(app, monkeypatch):
    monkeypatch.setenv("FAKE_RELEASE", "8.2")
    sizes = {"name": "sizes", "input": True, "shape": [2], "dtype": "INT32", "location": "HOST"}
    body = """
    context.active_optimization_profile = 1
    context.set_binding_shape(3, [3, 1])
    context.set_shape_input(5, [20, 30])
    context.execute_v2([0, 0, 0, source, result, 0])
    """
    command = app.write(body, [*changed({"shape": [-1, 1]}), sizes], profiles=2)
    assert recorded(command) == [{"in/put:0": [[1], [2], [3]], "out": [[4, 3, 2, 1]], "sizes": [20, 30]}]


def test_a_host_shape_tensor_and_bf16(app):
    sizes = {"name": "sizes", "input": True, "shape": [2], "dtype": "INT32", "location": "HOST"}
    body = """
    import ctypes
    sizes = (ctypes.c_int * 2)(20, 30)
    device.upload(source, b"\\xc0\\x3f\\x00\\xc0", 0)
    context.execute_v2([source, result, ctypes.addressof(sizes)])
    """
    (frame,) = recorded(app.write(body, [*changed({"shape": [2], "dtype": "BF16"}), sizes]))
    assert (frame["in/put:0"], frame["sizes"]) == ([1.5, -2], [20, 30])
    assert read_tensors("run")[0].facts("in/put:0").relative == 2**-8


@pytest.mark.parametrize(("format", "group"), [("CHW4", 4), ("HWC8", 8)])
def test_vectorised_formats_are_unpacked(app, format, group):
    tensor = np.arange(2 * 5 * 2 * 3, dtype="int8").reshape(2, 5, 2, 3)
    memory = np.zeros((2, 8 // group, 2, 3, group), "int8")
    for (n, c, h, w), value in np.ndenumerate(tensor):
        memory[n, c // group, h, w, c % group] = value
    body = f"context.execute_v2([device.allocate({memory.tobytes()!r}), result])"
    command = app.write(body, changed({"shape": tensor.shape, "dtype": "INT8", "format": format}))
    assert recorded(command)[0]["in/put:0"] == tensor.tolist()


def test_an_output_allocator_gives_the_address_and_the_shape(app):
    body = """
    class Allocator:
        def reallocate_output(self, name, memory, size, alignment):
            return result
        def notify_shape(self, name, shape):
            pass
    context.set_tensor_address("in/put:0", source)
    context.set_output_allocator("out", Allocator())
    context.execute_async_v3(STREAM)
    """
    assert recorded(app.write(body, changed(output={"shape": [-1], "found": [3]})))[0]["out"] == [4, 3, 2]


@pytest.mark.parametrize(
    ("tensors", "call", "problem"),
    [
        (changed({"shape": [-1, 4]}), "[source, result]", "did not know its shape"),
        (changed({"dtype": "INT4"}), "[source, result]", "INT4 in LINEAR format is not supported"),
        (PLAIN, "[0, result]", "gave it no address"),
        (PLAIN, "[12345, result]", "CUDA error 1"),
        (changed({"dtype": "FLOAT"}), "[source, result]", "takes 16 bytes, but its buffer ends after 4"),
    ],
)
def test_a_failed_execution_keeps_what_the_application_will_read(app, tensors, call, problem):
    assert recorded(app.write(f"context.execute_v2({call})", tensors, outcome="fail"))[0]["out"] == [[7] * 4]
    failure, remark = read_tensors("run")[0].notes
    assert failure == "execution-0000: execute_v2 failed"
    assert problem in remark


@pytest.mark.parametrize(
    ("outcome", "code", "status"), [("raise", 1, "failed"), ("crash", 139, "unfinished")]
)
def test_the_inputs_survive_an_exception_or_a_crash(app, outcome, code, status):
    app.write("context.execute_v2([source, result])", outcome=outcome)
    finished = app.record()
    assert finished.returncode == code
    assert ("RuntimeError: no good" in finished.stderr) == (outcome == "raise")
    assert read_capture("run").executions[0].status == status
    assert read_tensors("run", role="input")[0]["in/put:0"].tolist() == [[1, 2, 3, 4]]


def test_the_engine_is_identified(app):
    recorded(app.write(V3))
    engine, plan = read_capture("run").executions[0].engine, Path("model.engine").read_bytes()
    assert (engine.sha256, engine.size) == (hashlib.sha256(plan).hexdigest(), len(plan))
    assert engine.path == str(Path.cwd() / "model.engine")
    assert (engine.library, engine.version) == ("tensorrt", "10")


def test_the_specs_choose_among_several_engines(app):
    body = """
    context.execute_v2([source, result])
    other = trt.Runtime().deserialize_cuda_engine(open("model.engine", "rb").read().replace(b"out", b"box"))
    other.create_execution_context().execute_v2([source, result])
    """
    recorded(app.write(body))
    assert [frame.name for frame in read_tensors("run", [spec("box")], "output")] == ["execution-0001"]


def test_no_cuda_graph_is_spoiled(app):
    body = """
    device.capturing.add(STREAM)
    context.execute_async_v2([source, result], STREAM)
    context.execute_async_v2([source, result], STREAM + 1)
    assert not device.spoiled_graphs and device.thread.mode == 0
    """
    app.write(body)
    assert app.record(env={**os.environ, "FAKE_RELEASE": "8.5"}).returncode == 0
    assert (len(read_capture("run").executions), read_capture("run").notes) == (1, [recorder.GRAPH_NOTE])


def test_threads_forks_and_child_processes_share_one_limit(app):
    body = """
    import subprocess, threading
    def work(stream):
        mine = engine.create_execution_context()
        mine.set_tensor_address("in/put:0", device.allocate(b"1234"))
        mine.set_tensor_address("out", device.allocate(b"0000"))
        for _ in range(3):
            mine.execute_async_v3(stream)
        assert not device.contexts()
    child = subprocess.Popen([sys.executable, "app.py", "child"]) if len(sys.argv) == 1 else None
    forked = child and os.fork()
    threads = [threading.Thread(target=work, args=(STREAM + n,)) for n in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    if forked:
        child.wait()
        os.waitpid(forked, 0)
    """
    app.write(body)
    assert "Error" not in app.record("--count", "25", "--skip", "1").stderr
    executions = read_capture("run").executions
    assert [run.number for run in executions] == list(range(1, 26))
    assert {(run.status, *run.remarks) for run in executions} == {("ok",)}


def test_the_size_limit(app):
    command = app.write("for _ in range(9): assert context.execute_v2([source, result])")
    report = capture(command, "run", max_mb=21 / 2**20)
    assert [len(frame) for frame in read_tensors("run")] == [2, 2, 1]
    assert "--max-mb raises it" in report.notes[-1]


def test_engines_and_contexts_die_when_they_would_have(app):
    body = """
    import gc, weakref
    gc.disable()
    context.execute_v2([source, result])
    watched = [weakref.ref(context), weakref.ref(engine)]
    del context, engine
    assert [alive() for alive in watched] == [None, None]
    """
    assert len(recorded(app.write(body))) == 1


def test_it_needs_only_python_3_6_and_its_standard_library():
    tree = ast.parse(Path(recorder.__file__).read_text(), feature_version=(3, 6))
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    imported |= {name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names}
    origins = [importlib.util.find_spec(name).origin or "" for name in imported]
    assert not [origin for origin in origins if "site-packages" in origin]
    assert not [name for name in imported if name.startswith("trtdebug")]
    assert not imported & {"__future__", "dataclasses"}


@pytest.mark.skipif(not shutil.which(os.environ.get("TRTDEBUG_PYTHON36", "")), reason="set TRTDEBUG_PYTHON36")
def test_it_runs_alone_on_python_3_6(app):
    app.write("context.execute_async(1, [source, result], STREAM)", implicit=True)
    old = {**os.environ, "FAKE_RELEASE": "8.2"}
    finished = app.record(python=os.environ["TRTDEBUG_PYTHON36"], env=old)
    assert (finished.returncode, finished.stderr) == (0, "executions recorded in run: 1\n")
    assert read_tensors("run")[0]["out"].tolist() == [[[4, 3, 2, 1]]]


@pytest.mark.skipif(not importlib.util.find_spec("tensorrt_rtx"), reason="needs TensorRT-RTX")
def test_the_real_classes_are_wrapped_and_still_work(app):
    body = """
    import tensorrt_rtx as trt
    for method in (trt.IExecutionContext.execute_v2, trt.IExecutionContext.execute_async_v3):
        assert method.recorded_into and "execute" in method.__doc__
    assert trt.Runtime(trt.Logger()).deserialize_cuda_engine(b"not an engine") is None
    assert type(trt.__loader__).__name__ == "SourceFileLoader"
    """
    report = capture(app.write(body, start=""), "run")
    assert report.data["exit_code"] == 0
    assert report.findings[0].evidence == "TensorRT could not load the engine"
