"""Records what an unmodified Python application feeds TensorRT, and what it gets back.

    python3 recorder.py -o DIR app.py [arguments]

This file works alone, on Python 3.6 and later with only the standard library, so that it can be copied to a
board that is too old for trtdebug. Bring DIR back and run: trtdebug diagnose MODEL IMAGE --capture DIR

Its first part runs inside the application: `Recorder` wraps TensorRT's execute methods and reads the tensors
from device memory, so they are what the engine really saw. The second part is the launcher: it starts the
application with a sitecustomize module that installs the `Recorder` once TensorRT is imported.
"""

# The application imports these too. What only the launcher needs is imported where it is used.
import ctypes
import functools
import hashlib
import json
import operator
import os
import re
import struct
import sys
import warnings
import weakref
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

KIND = "trtdebug-capture"
LOG_FILE = KIND + ".jsonl"
EXECUTION_FILE = "execution.json"
DEFAULT_COUNT = 16
DEFAULT_MEGABYTES = 1024
MOST_NOTES = 20  # a failure that recurs on every frame must not fill the log
MIB = 1 << 20

# The parameters of each execute method, in order.
METHODS = {
    "execute": ("batch_size", "bindings"),
    "execute_async": ("batch_size", "bindings", "stream_handle"),
    "execute_v2": ("bindings",),
    "execute_async_v2": ("bindings", "stream_handle"),
    "execute_async_v3": ("stream_handle",),
}
# NumPy has no BF16 or FP8, so their bits are stored as integers.
DTYPES = {
    "FLOAT": "<f4", "HALF": "<f2", "BF16": "<u2", "FP8": "|u1", "BOOL": "|b1",
    "INT8": "|i1", "UINT8": "|u1", "INT32": "<i4", "INT64": "<i8",
}  # fmt: skip
# TensorRT's vectorised formats, each with the multiple that it pads the channels to.
CHANNEL_BLOCKS = {
    "CHW2": 2, "CHW4": 4, "CHW16": 16, "CHW32": 32, "CDHW32": 32,
    "HWC": 1, "HWC8": 8, "HWC16": 16, "DHWC": 1, "DHWC8": 8,
}  # fmt: skip
GRAPH_NOTE = (
    "executions that went into a CUDA graph were not recorded, and nor are the graph's launches; "
    "turn CUDA graphs off in the application to record them"
)

Json = Dict[str, Any]


class CaptureError(Exception):
    """The application could not be started, or something could not be recorded."""


# Part one: inside the application.


class EventLog:
    """The capture's log, which every thread and process of the application appends to.

    An append is atomic, so the lines before one's own give each execution its number with no lock. A lock
    could be held by another thread at the moment of a fork.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / LOG_FILE
        self.read_so_far = (0, 0, 0)  # the offset, and the executions and bytes logged before it

    def add(self, event: str, **details: Any) -> Tuple[int, int]:
        """Append a line. Returns the executions and bytes logged so far, with its own."""
        offset, executions, size = self.read_so_far
        with self.path.open("a+b", buffering=0) as stream:
            stream.write(json.dumps(dict(details, event=event)).encode() + b"\n")
            end = stream.tell()
            stream.seek(offset)
            for logged in map(json.loads, stream.read(end - offset).splitlines()):
                executions += logged.get("event") == "execution"
                size += logged.get("bytes", 0)
        self.read_so_far = (end, executions, size)
        return executions, size


class Driver:
    """The CUDA driver, which lies beneath pycuda, cuda-python and PyTorch alike."""

    POINTER_ATTRIBUTE_CONTEXT = 1
    STREAM_CAPTURE_MODE_RELAXED = 2
    ERROR_STREAM_CAPTURE_IMPLICIT = 906  # of the default stream, while another is being captured

    def __init__(self) -> None:
        self.library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")

    def call(self, name: str, *arguments: Any) -> int:
        """Returns the error code. Integers go as pointers, because ctypes would cut them to 32 bits."""
        words = [ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments]
        return int(getattr(self.library, name)(*words))

    @contextmanager
    def context_of(self, address: int) -> Iterator[None]:
        """Make the driver usable from this thread, and leave the thread as it was."""
        context, pushed = ctypes.c_void_p(), False
        self.call("cuCtxGetCurrent", ctypes.byref(context))
        if not context.value and address:  # the CUDA runtime binds a thread only at its first call there
            self.call("cuPointerGetAttribute", ctypes.byref(context), self.POINTER_ATTRIBUTE_CONTEXT, address)
            pushed = bool(context.value) and not self.call("cuCtxPushCurrent_v2", context)
        # Waiting for a stream would otherwise spoil a CUDA graph that another thread is capturing.
        mode = ctypes.c_int(self.STREAM_CAPTURE_MODE_RELAXED)
        exchanged = not self.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        try:
            yield
        finally:
            if exchanged:
                self.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
            if pushed:
                self.call("cuCtxPopCurrent_v2", ctypes.byref(context))

    def is_capturing_graph(self, stream: int) -> bool:
        status = ctypes.c_int()
        error = self.call("cuStreamIsCapturing", stream, ctypes.byref(status))
        return bool(status.value) or error == self.ERROR_STREAM_CAPTURE_IMPLICIT

    def read(self, address: int, size: int, stream: int) -> Tuple[bytearray, int]:
        """The memory as it is once the stream's work is done, and how many of its bytes could be read."""
        data = bytearray(size)
        host = (ctypes.c_char * size).from_buffer(data)
        error = self.call("cuMemcpyDtoHAsync_v2", host, address, size, stream)
        if error:  # the application may have allocated too little
            base, length = ctypes.c_size_t(), ctypes.c_size_t()
            failed = self.call("cuMemGetAddressRange_v2", ctypes.byref(base), ctypes.byref(length), address)
            allocated = base.value + length.value - address
            if not failed and allocated < size:
                size = allocated
                error = self.call("cuMemcpyDtoHAsync_v2", host, address, size, stream)
        error = error or self.call("cuStreamSynchronize", stream)
        if error:
            raise CaptureError(f"could not be read from the device (CUDA error {error})")
        return data, size


class Binding:
    """One input or output of one execution."""

    def __init__(self, name: str, is_input: bool, dtype: Any, shape: Sequence[int], format: Any) -> None:
        self.name, self.role = name, "input" if is_input else "output"
        self.dtype, self.format = enum_name(dtype), enum_name(format)
        self.shape = shape_of(shape)
        self.address, self.on_host = 0, False
        self.values: Optional[bytes] = None  # of a shape tensor that the binding API holds itself
        self.file, self.problem = "", ""

    def stored_shape(self) -> List[int]:
        if self.dtype not in DTYPES or self.format not in ("LINEAR", *CHANNEL_BLOCKS):
            raise CaptureError(f"was not recorded: {self.dtype} in {self.format} format is not supported")
        if any(axis < 0 for axis in self.shape):
            raise CaptureError("was not recorded: TensorRT did not know its shape")
        return shape_in_memory(self.shape, self.format, CHANNEL_BLOCKS.get(self.format, 1))

    def size(self) -> int:
        return functools.reduce(operator.mul, self.stored_shape(), 1) * int(DTYPES[self.dtype][-1])

    def as_json(self) -> Json:
        keys = ("name", "role", "dtype", "shape", "format", "file", "problem")
        return {key: getattr(self, key) for key in keys}


def channel_axis(format: str) -> int:
    return -4 if "DHW" in format else -3


def shape_in_memory(shape: Sequence[int], format: str, block: int) -> List[int]:
    """With the channels padded to a multiple of `block`. HWC8 stores all of them last, CHW4 each block."""
    if format == "LINEAR":
        return list(shape)
    axis = channel_axis(format)
    batch, blocks, spatial = shape[:axis], -(-shape[axis] // block), shape[axis + 1 :]
    return [*batch, *spatial, blocks * block] if "HWC" in format else [*batch, blocks, *spatial, block]


def enum_name(value: Any) -> str:
    """Old bindings give an enum no `name`."""
    return str(value).rpartition(".")[2]


def shape_of(dims: Any) -> List[int]:
    try:
        return [int(dims[axis]) for axis in range(len(dims))]
    except (ValueError, SystemError):  # invalid Dims have a length of -1
        return [-1]


def bindings_by_name(context: Any, addresses: Optional[Dict[int, int]]) -> List[Binding]:
    """TensorRT 8.5 and later. `addresses` are those given to execute_v2, in the order of the names."""
    engine, bindings = context.engine, []
    for index in range(engine.num_io_tensors):
        name = engine.get_tensor_name(index)
        is_input = enum_name(engine.get_tensor_mode(name)) == "INPUT"
        profile = 0 if hasattr(engine, "num_bindings") else context.active_optimization_profile
        format = engine.get_tensor_format(name, profile) if profile > 0 else engine.get_tensor_format(name)
        dtype, shape = engine.get_tensor_dtype(name), context.get_tensor_shape(name)
        binding = Binding(name, is_input, dtype, shape, format)
        binding.on_host = enum_name(engine.get_tensor_location(name)) == "HOST"
        binding.address = context.get_tensor_address(name) if addresses is None else addresses.get(index, 0)
        bindings.append(binding)
    return bindings


def bindings_by_index(context: Any, addresses: Dict[int, int], batch_size: int) -> List[Binding]:
    """TensorRT 8 and earlier, where each optimization profile has its own copy of the bindings."""
    engine, bindings = context.engine, []
    implicit = engine.has_implicit_batch_dimension
    count = engine.num_bindings // max(engine.num_optimization_profiles, 1)
    first = 0 if implicit else count * max(context.active_optimization_profile, 0)
    for index in range(first, first + count):
        if implicit:
            shape = [batch_size, *engine.get_binding_shape(index)]
        else:
            shape = context.get_binding_shape(index)
        dtype, format = engine.get_binding_dtype(index), engine.get_binding_format(index)
        name = engine.get_binding_name(index - first)  # a later profile's own name ends in " [profile N]"
        binding = Binding(name, engine.binding_is_input(index), dtype, shape, format)
        binding.on_host = enum_name(engine.get_location(index)) == "HOST"
        if implicit or not engine.is_shape_binding(index):
            binding.address = addresses.get(index, 0)
        else:
            with suppress(RuntimeError):  # the application has not set it
                values = context.get_shape(index)
                binding.values = struct.pack(f"<{len(values)}i", *values)
        bindings.append(binding)
    return bindings


def npy_header(dtype: str, shape: Sequence[int]) -> bytes:
    """The application may have no NumPy. The values must start at a multiple of 64 bytes."""
    text = repr({"descr": dtype, "fortran_order": False, "shape": tuple(shape)})
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode()


def write_atomically(path: Path, *parts: bytes) -> None:
    scratch = path.with_name(".partial")
    try:
        with scratch.open("wb") as stream:
            stream.writelines(parts)
        scratch.replace(path)
    finally:
        with suppress(FileNotFoundError):
            scratch.unlink()


def find_engine_file(size: int, sha256: str) -> Optional[str]:
    """TensorRT is only given bytes. Look for a file that ends with them: Ultralytics puts a header first."""
    open_files = Path("/proc/self/fd").glob("*")
    arguments = (Path(word.rpartition("=")[2]) for word in sys.argv)
    nearby = (path for suffix in ("engine", "plan", "trt") for path in Path().glob("*." + suffix))
    for path in [*open_files, *arguments, *nearby]:
        with suppress(OSError, ValueError):
            if path.is_file() and 0 <= path.stat().st_size - size < MIB and hash_tail(path, size) == sha256:
                return str(path.resolve())
    return None


def hash_tail(path: Path, size: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        stream.seek(-size, os.SEEK_END)
        for piece in iter(lambda: stream.read(MIB), b""):
            digest.update(piece)
    return digest.hexdigest()


class Execution:
    """One call of an execute method, written once before the call and again after it."""

    def __init__(self, recorder: "Recorder", context: Any, method: str, arguments: Json) -> None:
        self.recorder, self.context, self.method = recorder, context, method
        self.stream = int(arguments.get("stream_handle", 0))
        self.batch_size = int(arguments.get("batch_size", 1)) if "batch_size" in METHODS[method] else None
        self.addresses: Optional[Dict[int, int]] = None
        if "bindings" in METHODS[method]:
            given = arguments["bindings"]  # len() fails on an iterator, which must not be used up
            self.addresses = dict(zip(range(len(given)), map(int, given)))
        self.bindings = self.read_bindings()
        self.number = 0

    @property
    def folder(self) -> Path:
        return self.recorder.folder / f"execution-{self.number:04d}"

    def read_bindings(self) -> List[Binding]:
        if self.addresses is not None and hasattr(self.context.engine, "num_bindings"):
            return bindings_by_index(self.context, self.addresses, self.batch_size or 1)
        return bindings_by_name(self.context, self.addresses)

    def cuda_context(self) -> Any:
        addresses = (binding.address for binding in self.bindings if binding.address and not binding.on_host)
        return self.recorder.driver().context_of(next(addresses, 0))

    def begin(self) -> bool:
        """Save the inputs, which the engine may overwrite. False if this execution is not to be recorded."""
        with self.cuda_context():
            if self.recorder.driver().is_capturing_graph(self.stream):
                self.recorder.note(GRAPH_NOTE)
                return False
            executions, _ = self.recorder.log.add("execution")
            self.number = executions - 1
            if not self.recorder.wants(self.number) or not self.reserve_space("input"):
                return False
            self.folder.mkdir()
            self.save_tensors("input")
        self.save_status("unfinished", "")
        return True

    def finish(self, succeeded: bool, error: str) -> None:
        """Outputs are saved after a failure too: they are what the application goes on to read."""
        if any(-1 in binding.shape for binding in self.bindings):  # it depends on the data, and is known now
            pairs = zip(self.bindings, self.read_bindings())
            self.bindings = [before if before.role == "input" else after for before, after in pairs]
        for binding in self.bindings:
            allocation = self.recorder.allocation(self.context, binding.name)
            binding.address = allocation.get("address", binding.address)
            binding.shape = allocation.get("shape", binding.shape)
        if self.reserve_space("output"):
            with self.cuda_context():
                self.save_tensors("output")
        self.save_status("ok" if succeeded else "failed", error)

    def reserve_space(self, role: str) -> bool:
        bindings, size = [binding for binding in self.bindings if binding.role == role], 0
        for binding in bindings:
            with suppress(CaptureError):  # save_tensors reports it
                size += binding.size()
        if self.recorder.has_room(size):
            return True
        for binding in bindings:
            binding.problem = "was not recorded: the size limit was reached"
        return False

    def save_tensors(self, role: str) -> None:
        for index, binding in enumerate(self.bindings):
            if binding.role != role:
                continue
            file = f"{role}-{index}-{re.sub('[^A-Za-z0-9]+', '_', binding.name)[-60:]}.npy"
            try:
                data = self.read_tensor(binding)
                header = npy_header(DTYPES[binding.dtype], binding.stored_shape())
                write_atomically(self.folder / file, header, data)
                binding.file = file
            except CaptureError as error:
                binding.problem = str(error)
            except OSError as error:
                binding.problem = f"could not be written: {error.strerror}"

    def read_tensor(self, binding: Binding) -> Any:
        size = binding.size()
        if binding.values is not None or not size:
            return binding.values or b""
        if not binding.address:
            raise CaptureError("was not recorded: the application gave it no address")
        if binding.on_host:
            return ctypes.string_at(binding.address, size)
        data, got = self.recorder.driver().read(binding.address, size, self.stream)
        if got < size:
            binding.problem = f"takes {size} bytes, but its buffer ends after {got}; zeros stand for the rest"
        return data

    def save_status(self, status: str, error: str) -> None:
        document = {
            "number": self.number,
            "process": os.getpid(),
            "method": self.method,
            "status": status,
            "error": error,
            "batch_size": self.batch_size,
            "engine": self.recorder.describe_engine(self.context.engine),
            "tensors": [binding.as_json() for binding in self.bindings],
        }
        write_atomically(self.folder / EXECUTION_FILE, json.dumps(document, indent=1).encode())


class Recorder:
    """Wraps the classes of one TensorRT module. No failure of its own reaches the application."""

    def __init__(self, module: Any, settings: Json) -> None:
        self.module, self.settings = module, settings
        self.folder = Path(settings["folder"])
        self.log = EventLog(self.folder)
        self.stopped = False
        self.notes: List[str] = []
        self.driver = functools.lru_cache(maxsize=None)(Driver)  # loaded at the first execution
        # Weak keys, so that engines and contexts die when and in the order that they would have.
        self.plans: Any = weakref.WeakKeyDictionary()  # engine: its hash, size and file
        self.allocators: Any = weakref.WeakKeyDictionary()  # context: {tensor name: output allocator}
        self.allocations: Any = weakref.WeakKeyDictionary()  # allocator: {tensor name: address and shape}

    def install(self) -> None:
        """Called by SITECUSTOMIZE, when the application has imported TensorRT."""
        with self.contained():
            self.log.add("import", library=self.module.__name__)
            for method in METHODS:
                self.wrap(self.module.IExecutionContext, method, functools.partial(self.execute, method))
            self.call_after(self.module.Runtime, "deserialize_cuda_engine", self.on_deserialize)
            self.call_after(self.module.IExecutionContext, "set_output_allocator", self.on_set_allocator)

    @contextmanager
    def contained(self) -> Iterator[None]:
        """Keep the block's exceptions and warnings from the application."""
        # TensorRT 8.5 warns of each binding call. catch_warnings is not thread-safe, and would make the
        # application's own once-only warnings repeat.
        filters: Any = warnings.filters
        ignore_ours = ("ignore", None, Warning, re.compile(re.escape(__name__) + "$"), 0)
        filters.insert(0, ignore_ours)
        try:
            yield
        except Exception as error:
            self.note(f"the recorder failed: {type(error).__name__}: {error}")
        finally:
            with suppress(ValueError):
                filters.remove(ignore_ours)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MOST_NOTES:
            self.notes.append(text)
            with suppress(OSError, ValueError):
                self.log.add("note", text=text)

    def wrap(self, owner: Any, method: str, around: Callable[..., Any]) -> None:
        original = getattr(owner, method, None)
        if original is None or getattr(original, "recorded_into", None) == self.folder:
            return

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if self.stopped or not arguments:
                return original(*arguments, **keywords)
            return around(original, arguments, keywords)

        wrapper.recorded_into = self.folder  # type: ignore[attr-defined]
        setattr(owner, method, wrapper)

    def call_after(self, owner: Any, method: str, callback: Callable[..., None]) -> None:
        """`callback` gets the method's result, and then its arguments."""

        def around(original: Any, arguments: Any, keywords: Json) -> Any:
            result = original(*arguments, **keywords)
            with self.contained():
                callback(result, *arguments, **keywords)
            return result

        self.wrap(owner, method, around)

    def execute(self, method: str, original: Any, arguments: Any, keywords: Json) -> Any:
        recording, result, error = False, False, ""
        with self.contained():
            context, *rest = arguments
            execution = Execution(self, context, method, dict(zip(METHODS[method], rest), **keywords))
            recording = execution.begin()
        try:
            result = original(*arguments, **keywords)
        except Exception as raised:
            error = f"with {type(raised).__name__}: {str(raised)[:200]}"
            raise
        finally:
            if recording:
                with self.contained():
                    execution.finish(bool(result), error)
        return result

    def stop(self, why: str) -> None:
        self.stopped = True
        self.note(f"recording stopped {why}")

    def wants(self, number: int) -> bool:
        skip, count = self.settings["skip"], self.settings["count"]
        if number >= skip + count:
            self.stop(f"after {count} executions; --count raises the limit, --skip starts later")
        return skip <= number < skip + count

    def has_room(self, size: int) -> bool:
        _, total = self.log.add("space", bytes=size)
        limit = self.settings["megabytes"]
        if total > limit * MIB:
            self.stop(f"at the limit of {limit:g} MiB; --max-mb raises it")
        return total <= limit * MIB

    def on_deserialize(self, engine: Any, _runtime: Any, *arguments: Any, **keywords: Any) -> None:
        self.log.add("engine", loaded=engine is not None)
        with suppress(TypeError):  # no engine came of it, or a stream reader stood in for the bytes
            plan = memoryview([*arguments, *keywords.values()][0])
            sha256, size = hashlib.sha256(plan).hexdigest(), plan.nbytes
            self.plans[engine] = {"sha256": sha256, "size": size, "path": find_engine_file(size, sha256)}

    def describe_engine(self, engine: Any) -> Json:
        plan = self.plans.get(engine, {"sha256": None, "size": None, "path": None})
        return dict(plan, library=self.module.__name__, version=self.module.__version__)

    def on_set_allocator(self, _result: Any, context: Any, name: str, output_allocator: Any) -> None:
        """Only the application's allocator knows where such an output lies, and what shape it has."""
        allocators = self.allocators.setdefault(context, weakref.WeakValueDictionary())
        allocators.pop(name, None)
        if output_allocator is None:
            return
        allocators[name] = output_allocator
        for method in ("reallocate_output", "reallocate_output_async", "notify_shape"):
            # TensorRT asks which of these the application defined, so the others must stay as they are.
            if hasattr(getattr(type(output_allocator), method, None), "__code__"):
                callback: Any = self.on_notify_shape if method == "notify_shape" else self.on_reallocate
                self.call_after(type(output_allocator), method, callback)

    def on_reallocate(self, address: Any, allocator: Any, name: str, *_: Any) -> None:
        self.allocations.setdefault(allocator, {}).setdefault(name, {})["address"] = int(address or 0)

    def on_notify_shape(self, _result: Any, allocator: Any, name: str, shape: Any) -> None:
        self.allocations.setdefault(allocator, {}).setdefault(name, {})["shape"] = shape_of(shape)

    def allocation(self, context: Any, name: str) -> Json:
        allocator = self.allocators.get(context, {}).get(name)
        return {} if allocator is None else self.allocations.get(allocator, {}).get(name, {})


# Part two: the launcher.

# Every Python that the application starts runs this, even a Python 2. It imports nothing new until TensorRT
# is imported, so that the application's own modules, whatever their names, are found as before.
SITECUSTOMIZE = """
import os, sys

class Loader(object):
    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "real"), name)

    def exec_module(self, module):
        module.__loader__ = module.__spec__.loader = self.real
        self.real.exec_module(module)
        try:
            scope = {"__name__": "trtdebug_recorder"}
            with open(SETTINGS["recorder"], "rb") as source:
                exec(compile(source.read(), SETTINGS["recorder"], "exec"), scope)
            scope["Recorder"](module, SETTINGS).install()
        except Exception as error:
            log('{"event": "note", "text": "the recorder could not start: %s"}' % type(error).__name__)

class Finder(object):
    def find_spec(self, name, path=None, target=None):
        if name in ("tensorrt", "tensorrt_rtx", "tensorrt_lean", "tensorrt_dispatch"):
            for finder in sys.meta_path[sys.meta_path.index(self) + 1:]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = Loader(spec.loader)
                    return spec

def log(line):
    try:
        with open(SETTINGS["log"], "ab", 0) as file:
            file.write(line.encode() + b"\\n")
    except OSError:
        pass

if sys.version_info >= (3, 6):
    log('{"event": "python"}')
    sys.meta_path.insert(0, Finder())

# The user's own sitecustomize takes this one's place. If there is none, Python ignores the ImportError.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
this_module = sys.modules.pop("sitecustomize")  # kept, or Python 2 would clear its globals
import sitecustomize
"""


def start_capture(folder: Path, program: str) -> None:
    """Make an empty capture. Of what is in the folder, only an earlier capture's files are removed."""
    earlier = [path for path in folder.glob("execution-*") if re.fullmatch(r"execution-\d+", path.name)]
    if earlier and not (folder / LOG_FILE).is_file():
        raise CaptureError(f"{earlier[0]}: is in the way, and is no part of a capture")
    ours = re.compile(r"(input|output)-\d+-\w*\.npy|\.partial|" + re.escape(EXECUTION_FILE))
    files = [file for execution in earlier for file in execution.iterdir()]
    for file in files:
        if not ours.fullmatch(file.name):
            raise CaptureError(f"{file}: is in the way, and is no part of a capture")
    # The execution files go first, so that none is left naming a deleted tensor.
    for file in sorted(files, key=lambda file: file.name != EXECUTION_FILE):
        file.unlink()
    for execution in earlier:
        execution.rmdir()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LOG_FILE).write_text(json.dumps({"kind": KIND, "version": 1, "program": program}) + "\n")


def read_log(folder: Path) -> List[Json]:
    """The header and the events. What follows the last newline was cut short when the application died."""
    return [json.loads(line) for line in (folder / LOG_FILE).read_bytes().split(b"\n")[:-1]]


def notes_in(events: Sequence[Json]) -> List[str]:
    return list(dict.fromkeys(event["text"] for event in events if event.get("event") == "note"))


@contextmanager
def forwarding_signals(children: List[Any]) -> Iterator[None]:
    """The application decides what a signal means, so this process passes it on and keeps waiting."""
    import signal

    def forward(number: int, _frame: Any) -> None:
        from_keyboard = signal.Signals(number).name in ("SIGINT", "SIGQUIT") and in_foreground()
        if not from_keyboard:  # the terminal has sent that to the application already
            for child in children:
                child.send_signal(number)

    earlier = {}
    for name in ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        with suppress(AttributeError, ValueError):  # this system lacks it, or this is not the main thread
            number = getattr(signal, name)
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # what nohup ignores stays ignored
                earlier[number] = signal.signal(number, forward)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return os.name == "nt"


def launch(
    command: List[str], folder: Path, *, count: int, megabytes: float, skip: int, stdout: Optional[int] = None
) -> int:
    """Run the application under the recorder. Returns its exit code, or like a shell, 128 plus its signal."""
    import shutil
    import subprocess
    import tempfile

    if count < 1 or skip < 0 or not megabytes > 0:
        raise CaptureError("--count and --max-mb must be above 0, and --skip cannot be below it")
    if not shutil.which(command[0]):
        raise CaptureError(f"{command[0]}: is not a program that can be run")
    start_capture(folder, command[0])  # not its arguments, which may hold a camera's password
    paths = {"folder": folder, "log": folder / LOG_FILE, "recorder": Path(__file__)}
    settings: Json = {key: str(path.resolve()) for key, path in paths.items()}
    settings.update(count=count, skip=skip, megabytes=min(megabytes, sys.maxsize))  # inf has no literal
    children: List[Any] = []
    with tempfile.TemporaryDirectory(prefix="trtdebug-") as site, forwarding_signals(children):
        Path(site, "sitecustomize.py").write_text(f"SETTINGS = {settings!a}{SITECUSTOMIZE}")
        search_path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
        environment = dict(os.environ, PYTHONPATH=search_path)
        children.append(subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False))
        code = children[0].wait()
    return code if code >= 0 else 128 - code


def why_empty(events: Sequence[Json]) -> Tuple[str, str]:
    """The likeliest reason for an empty capture, from how far the application got, and what to do."""
    seen = [event.get("event") for event in events]
    notes = notes_in(events)
    if notes:
        return notes[0], "mend that, and capture again"
    if "execution" in seen:
        return f"all {seen.count('execution')} executions were skipped", "lower --skip"
    if "engine" in seen and not any(event.get("loaded") for event in events):
        return "TensorRT could not load the engine", "see its log, and check the file with: trtdebug inspect"
    if "import" in seen:
        return (
            "the application imported TensorRT, but called no execute method from Python",
            "check that it reaches inference; if a C++ library runs the engine, dump the tensors there",
        )
    if "python" in seen:
        return (
            "the application never imported tensorrt or tensorrt_rtx",
            "ONNX Runtime, Torch-TensorRT and DeepStream call TensorRT from C++: dump the tensors there",
        )
    return (
        "no Python 3.6 or later started with the recorder",
        "python -I, -E and -S, sudo and containers all drop PYTHONPATH: run capture inside them",
    )


def main() -> int:
    import argparse
    import shutil

    parser = argparse.ArgumentParser(description="Record what an application feeds TensorRT and gets back.")
    parser.add_argument("-o", dest="folder", metavar="DIR", type=Path, required=True, help="where to record")
    parser.add_argument("--count", type=int, default=DEFAULT_COUNT, help="most executions to record")
    parser.add_argument("--max-mb", type=float, default=DEFAULT_MEGABYTES, help="most MiB to record")
    parser.add_argument("--skip", type=int, default=0, help="executions to pass over first")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="app.py and its arguments, or -- COMMAND")
    given = parser.parse_args()
    command = given.command[1:] if given.command[:1] == ["--"] else given.command
    if not command:
        parser.error("name the application's script")
    if command[0].endswith(".py") or not shutil.which(command[0]):
        if not command[0].startswith("-") and not Path(command[0]).exists():
            parser.error(f"{command[0]}: there is no such script")
        command = [sys.executable, *command]
    try:
        code = launch(command, given.folder, count=given.count, megabytes=given.max_mb, skip=given.skip)
        events = read_log(given.folder)
    except (CaptureError, OSError) as error:
        parser.error(str(error))
    recorded = len(list(given.folder.glob("execution-*/" + EXECUTION_FILE)))
    if recorded:
        lines = [f"executions recorded in {given.folder}: {recorded}", *notes_in(events)]
    else:
        lines = ["nothing was recorded", *why_empty(events)]
    print(*lines, sep="\n  ", file=sys.stderr)
    return code


if __name__ == "__main__":
    sys.exit(main())
