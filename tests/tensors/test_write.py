import shlex
import subprocess
import sys
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.tensors.samples import assert_frames, assert_same, spec, values
from trtdebug.errors import InputError, SetupError
from trtdebug.tensors.read import read_tensors
from trtdebug.tensors.trtexec_command import trtexec_command
from trtdebug.tensors.write import FORMATS, Frame, write_dump

X, Y, Z = values(1, 3, 4), values(1, 7, seed=1), values(5, seed=2)
FULL = [Frame("cat.jpg", {"x": X}, {"y": Y}, {"z": Z}), Frame("dog.jpg", {"x": -X}, {"y": -Y}, {"z": -Z})]
TYPES = st.sampled_from(["float16", "float32", "float64", "int8", "uint8", "int64", "uint64", "bool"])


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@given(st.sampled_from(FORMATS), arrays(TYPES, array_shapes(min_dims=0, min_side=0, max_side=3)))
def test_every_format_gives_back_exactly_what_it_was_given(tmp_path_factory, format, tensor):
    folder = tmp_path_factory.mktemp("dump")
    write_dump(folder, [Frame("a", {"x": tensor.T})], format)
    assert_frames(read_tensors(folder), [{"x": tensor.T}])
    assert read_tensors(folder)[0].facts("x").relative == 0


@pytest.mark.parametrize(("name", "format"), [*(("d", format) for format in FORMATS), ("d.npz", "npy")])
def test_roles_and_frames_survive(tmp_path, name, format):
    write_dump(tmp_path / name, iter(FULL), format)
    assert_frames(read_tensors(tmp_path / name, role="input"), [{"x": X}, {"x": -X}])
    assert_frames(read_tensors(tmp_path / name, role="output"), [{"y": Y, "z": Z}, {"y": -Y, "z": -Z}])
    assert "z" in read_tensors(tmp_path / name, [spec("z", 5)], "input")[0]


def test_single_files_are_what_numpy_expects(tmp_path):
    inputs = [Frame(frame.name, frame.inputs) for frame in FULL]
    for name in ("x.npy", "x.raw", "x.txt"):
        assert write_dump(tmp_path / name, inputs) == [tmp_path / name]
    write_dump(tmp_path / "all.npz", FULL)
    both = np.concatenate([X, -X])
    assert_same(np.load(tmp_path / "x.npy"), both)
    assert_same(np.fromfile(tmp_path / "x.raw", "float32"), both.ravel())
    assert_same(np.loadtxt(tmp_path / "x.txt", "float32"), both.ravel())
    with np.load(tmp_path / "all.npz") as archive:
        assert_frames([archive], [{"x": both, "y": np.concatenate([Y, -Y]), "z": np.stack([Z, -Z])}])
    assert files(tmp_path) == ["all.npz", "x.npy", "x.raw", "x.txt"]


@pytest.mark.parametrize(
    ("name", "format", "frames", "message"),
    [
        ("x.npy", "npy", FULL, "can hold one tensor, and there are 3"),
        ("x.npy", "npy", [Frame("a", {"x": X}), Frame("b", {"x": Y})], "frames that differ"),
        ("x.npz", "npy", [Frame("a", {"x": X}), Frame("b", {"y": X})], "other tensors"),
        ("x.json", "polygraphy", FULL, "two files"),
        ("x.npy", "raw", FULL, "not a name for a file in the raw format"),
        ("d", "numpy", FULL, "no format called numpy"),
        ("d", "npy", [], "no tensors"),
        ("d", "npy", [Frame("a", {"x": np.array(["text"])})], "only numbers"),
    ],
)
def test_what_cannot_be_written_leaves_nothing(tmp_path, name, format, frames, message):
    with pytest.raises(InputError, match=message):
        write_dump(tmp_path / name, frames, format)
    assert list(tmp_path.iterdir()) == []


def test_no_name_escapes_or_collides(tmp_path):
    names = ["../x", "/x", "x", "X", "x-1", "a/b:0", "a_b_0", "", "..", "NUL", "-rf"]
    names += ["é" * 300, "n" * 300, "n" * 301]
    tensors = {name: np.int32([place]) for place, name in enumerate(names)}
    written = write_dump(tmp_path / "d", [Frame("../..", tensors)] * 2)
    assert len({str(path).lower() for path in written}) == 2 * len(names)
    assert {path.resolve().parent.parent for path in written} == {tmp_path.resolve() / "d"}
    assert_frames(read_tensors(tmp_path / "d"), [tensors] * 2)


@pytest.mark.parametrize("name", ["d", "d.npz"])
def test_tensors_are_streamed(tmp_path, name):
    made = []

    class Layers(Mapping):
        def __getitem__(self, name):
            assert sum(tensor() is not None for tensor in made) <= 1
            tensor = values(3)
            made.append(weakref.ref(tensor))
            return tensor

        def __iter__(self):
            return iter("abcde")

        def __len__(self):
            return 5

    write_dump(tmp_path / name, (Frame("a", {"x": X}, Layers(), Layers()) for _ in range(2)))
    assert len(made) == 10


def test_a_new_dump_replaces_the_old_and_spares_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_dump(tmp_path, FULL)
    (tmp_path / "0001.dog" / "mine.npy").write_text("mine")
    write_dump(tmp_path, [Frame("a", {"x": X})], "raw")
    assert files(tmp_path) == ["0001.dog/mine.npy", "notes.txt", "trtdebug-dump.json", "x.raw"]
    assert not (tmp_path / "0000.cat").exists()


def test_a_users_file_or_an_input_is_never_replaced(tmp_path):
    (tmp_path / "y.npy").write_text("mine")
    (earlier,) = write_dump(tmp_path, [Frame("a", {"x": X})])
    with pytest.raises(InputError, match=r"y\.npy: is in the way"):
        write_dump(tmp_path, FULL[:1])
    for target in (tmp_path, earlier):
        with pytest.raises(InputError, match="is an input"):
            write_dump(target, [Frame("a", {"other": Y})], protect=[None, earlier])
    assert (tmp_path / "y.npy").read_text() == "mine"
    assert_frames(read_tensors(tmp_path), [{"x": X}])


def test_an_edited_manifest_cannot_delete_files_elsewhere(tmp_path):
    (tmp_path / "mine").write_text("mine")
    write_dump(tmp_path / "d", FULL[:1])
    manifest = tmp_path / "d" / "trtdebug-dump.json"
    manifest.write_text(manifest.read_text().replace("x.npy", "../mine"))
    for action in (lambda: write_dump(tmp_path / "d", FULL), lambda: read_tensors(tmp_path / "d")):
        with pytest.raises(InputError, match="outside the folder"):
            action()
    assert (tmp_path / "mine").exists()


def test_a_full_disk_keeps_the_earlier_dump(tmp_path):
    def frames():
        yield FULL[1]
        raise OSError(28, "No space left on device")

    write_dump(tmp_path, FULL[:1])
    before = files(tmp_path)
    with pytest.raises(SetupError, match="No space left"):
        write_dump(tmp_path, frames())
    assert files(tmp_path) == before
    assert_frames(read_tensors(tmp_path, role="input"), [{"x": X}])


def test_a_kill_while_writing_leaves_no_dump(tmp_path):
    program = (
        "import os, sys, numpy; from trtdebug.tensors.write import *\n"
        "write_dump(sys.argv[1], (Frame('a', {'x': numpy.ones(3)}) if n else os._exit(9) for n in (1, 0)))"
    )
    root = Path(__file__).parents[2]
    killed = subprocess.run([sys.executable, "-c", program, tmp_path / "d"], cwd=root, check=False)
    assert killed.returncode == 9
    assert not (tmp_path / "d").exists()


def test_a_stop_between_two_moves_is_refused_and_then_mended(tmp_path, monkeypatch):
    def replace(self, target, real=Path.replace):
        if target.name == "y.raw":
            raise KeyboardInterrupt
        return real(self, target)

    write_dump(tmp_path, FULL)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        write_dump(tmp_path, FULL[:1], "raw")
    with pytest.raises(InputError, match="was stopped"):
        read_tensors(tmp_path)
    write_dump(tmp_path, [Frame("a", {"w": X})])
    assert files(tmp_path) == ["trtdebug-dump.json", "w.npy"]


def test_four_at_once_leave_one_whole_dump(tmp_path):
    def dump(number):
        write_dump(tmp_path / "d", [Frame("a", {f"t{place}": np.int8(number) for place in range(20)})])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(dump, range(8)))
    assert len({int(tensor) for tensor in read_tensors(tmp_path / "d")[0].values()}) == 1
    assert len(files(tmp_path)) == 21


def test_the_trtexec_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = [spec("in:0", "n", 3, 4), spec("$y", 1, 7)]
    write_dump("my dump", [Frame("a", {"in:0": X, "$y": Y}, {"z": Z})], "trtexec")
    assert shlex.split(trtexec_command("my dump", "m.onnx", inputs, "fp32")) == [
        *("trtexec", "--onnx=m.onnx", "--noTF32", "--shapes=in:0:1x3x4"),
        "--loadInputs=in:0:my dump/in_0.raw,$y:my dump/y.raw",
        "--exportOutput=my dump/trtexec-output.json",
    ]
    assert Path("my dump/in_0.raw").read_bytes() == X.tobytes()


def test_the_trtexec_command_avoids_what_trtexec_would_misread(tmp_path):
    write_dump(tmp_path / "a,b" / "x.raw", [Frame("a", {"x": X})], "trtexec")
    words = shlex.split(trtexec_command(tmp_path / "a,b" / "x.raw", "/m.engine", [spec("x", 1, 3, 4)]))
    assert words[:6] == [
        "cd",
        f"{tmp_path}/a,b",
        "&&",
        "trtexec",
        "--loadEngine=/m.engine",
        "--loadInputs=x:x.raw",
    ]
    with pytest.raises(InputError, match="cannot be given an input called x,y"):
        trtexec_command(tmp_path / "a,b" / "x.raw", "m.onnx", [spec("x,y", 1, 3, 4)])
