"""As much of TensorRT as an application uses, for release 8.2, 8.5 or 10 (FAKE_RELEASE). It runs on 3.6.

A plan is JSON: {"tensors": [{"name", "input", "shape", ...}], ...}. Running it copies the bytes of the first
input to every output in reverse, and then wipes that input. With an "onnx" path, it runs that instead.

This folder goes on the path of the applications that the recorder's tests start. The fakes above it cannot
serve there: they need NumPy and trtdebug, and have no binding API, no driver library and no stream order.
"""

import enum
import json
import os
import warnings

import device

__version__ = os.environ.get("FAKE_RELEASE", "10")

DataType = enum.Enum("DataType", "FLOAT HALF BF16 INT8 INT32 INT4 UINT8")
TensorFormat = enum.Enum("TensorFormat", "LINEAR CHW4 HWC8 DLA_HWC4")
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = enum.Enum("TensorLocation", "DEVICE HOST")


def _only(*releases):
    """A base class that exists in these releases."""
    return lambda mixin: mixin if __version__ in releases else type("Absent", (), {})


class _Engine:
    def __init__(self, plan):
        self.tensors = plan["tensors"]
        self.has_implicit_batch_dimension = plan.get("implicit", False)
        self.num_optimization_profiles = plan.get("profiles", 1)
        self.outcome, self.onnx = plan.get("outcome", "ok"), plan.get("onnx")

    def find(self, key):
        return self.tensors[key % len(self.tensors)] if isinstance(key, int) else self.named[key]

    named = property(lambda self: {tensor["name"]: tensor for tensor in self.tensors})

    def dtype(self, key):
        return DataType[self.find(key).get("dtype", "FLOAT")]

    def format(self, key, profile=0):
        return TensorFormat[self.find(key).get("format", "LINEAR")]

    def location(self, key):
        return TensorLocation[self.find(key).get("location", "DEVICE")]

    def create_execution_context(self):
        return IExecutionContext(self)


@_only("8.2", "8.5")
class _IndexedEngine:
    num_bindings = property(lambda self: len(self.tensors) * self.num_optimization_profiles)
    get_binding_dtype, get_binding_format, get_location = _Engine.dtype, _Engine.format, _Engine.location

    def get_binding_name(self, index):
        if __version__ == "8.5":
            warnings.warn("Use get_tensor_name instead.", DeprecationWarning, stacklevel=2)
        profile = index // len(self.tensors)
        return self.find(index)["name"] + (f" [profile {profile}]" if profile else "")

    def get_binding_shape(self, index):
        return self.find(index)["shape"]

    def binding_is_input(self, index):
        return self.find(index)["input"]

    def is_shape_binding(self, index):
        return self.location(index) == TensorLocation.HOST


@_only("8.5", "10")
class _NamedEngine:
    num_io_tensors = property(lambda self: len(self.tensors))
    get_tensor_dtype, get_tensor_format, get_tensor_location = _Engine.dtype, _Engine.format, _Engine.location

    def get_tensor_name(self, index):
        return self.tensors[index]["name"]

    def get_tensor_shape(self, name):
        return self.find(name)["shape"]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if self.find(name)["input"] else TensorIOMode.OUTPUT


class ICudaEngine(_Engine, _IndexedEngine, _NamedEngine):
    pass


class _Context:
    def __init__(self, engine):
        self.engine, self.active_optimization_profile = engine, 0
        self.batch, self.addresses, self.allocators, self.shape_values = -1, {}, {}, {}

    def shape(self, key):
        first, *rest = self.engine.find(key)["shape"]
        return [self.batch if first == -1 else first, *rest]

    def set_shape(self, key, shape):
        self.batch = shape[0]

    def run(self, addresses, stream):
        tensors, outcome = self.engine.tensors, self.engine.outcome
        if outcome == "crash":
            os._exit(139)
        if outcome == "raise":
            raise RuntimeError("no good")
        addresses = [int(address) for address in addresses][self.active_optimization_profile * len(tensors) :]

        def work():
            source = device.memory[addresses[0]]
            for tensor, address in zip(tensors, addresses):
                if not tensor["input"]:
                    size = min(len(source), len(device.memory[address]))
                    device.memory[address][:size] = source[::-1][:size]
            source[:] = bytes(len(source))

        def infer():
            import numpy as np
            import onnxruntime

            values = np.frombuffer(device.memory[addresses[0]], "float32").reshape(tensors[0]["shape"])
            (output,) = onnxruntime.InferenceSession(self.engine.onnx).run(None, {tensors[0]["name"]: values})
            device.memory[addresses[1]][:] = output.tobytes()

        if outcome == "ok":
            device.enqueue(stream, infer if self.engine.onnx else work)
        return outcome == "ok"

    def execute_v2(self, bindings):
        return self.run(bindings, 0) and not device.synchronize(0)


@_only("8.2", "8.5")
class _IndexedContext:
    get_binding_shape, set_binding_shape = _Context.shape, _Context.set_shape

    def set_shape_input(self, index, values):
        self.shape_values[index] = values

    def get_shape(self, index):
        return self.shape_values[index]

    def execute(self, batch_size=1, bindings=None):
        return self.run(bindings, 0) and not device.synchronize(0)

    def execute_async(self, batch_size=1, bindings=None, stream_handle=None, input_consumed=None):
        return self.run(bindings, stream_handle)

    def execute_async_v2(self, bindings, stream_handle, input_consumed=None):
        return self.run(bindings, stream_handle)


@_only("8.5", "10")
class _NamedContext:
    get_tensor_shape, set_input_shape = _Context.shape, _Context.set_shape

    def set_tensor_address(self, name, memory):
        self.addresses[name] = memory

    def get_tensor_address(self, name):
        return self.addresses.get(name, 0)

    def set_output_allocator(self, name, output_allocator):
        self.allocators[name] = output_allocator

    def execute_async_v3(self, stream_handle):
        addresses = dict(self.addresses)
        for name, allocator in self.allocators.items():
            addresses[name] = allocator.reallocate_output(name, 0, 64, 256)
            allocator.notify_shape(name, self.engine.find(name)["found"])
        known = all(name in addresses for name in self.engine.named)
        return known and self.run([addresses[name] for name in self.engine.named], stream_handle)


class IExecutionContext(_Context, _IndexedContext, _NamedContext):
    pass


class Logger:
    ERROR = 1

    def __init__(self, severity):
        pass


class Runtime:
    def __init__(self, logger=None):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        return ICudaEngine(json.loads(serialized_engine.decode())) if serialized_engine else None
