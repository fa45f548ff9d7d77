"""One execution context with its buffers. The GPU must be current around every call."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.spec import Tensors
from trtdebug.runners.tensorrt.api import TensorRT
from trtdebug.runners.tensorrt.bindings import Binding
from trtdebug.runners.tensorrt.cuda import Buffer, Gpu
from trtdebug.runners.tensorrt.messages import failure
from trtdebug.text import shape_text


class Execution:
    def __init__(
        self, trt: TensorRT, gpu: Gpu, context: Any, bindings: Sequence[Binding], implicit: bool, name: str
    ) -> None:
        self._trt, self._context, self._implicit, self._name = trt, context, implicit, name
        self._bindings = bindings
        self.inputs = {binding.name: binding for binding in bindings if binding.is_input}
        self.outputs = {binding.name: binding for binding in bindings if not binding.is_input}
        self._stream = gpu.driver.Stream()
        self._buffers = {binding.name: Buffer(gpu) for binding in bindings}
        self._host: Tensors = {}  # keeps alive what TensorRT and the stream still point at
        self._addresses: dict[str, int] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._profile = 0
        self._allocator: Any = None
        self._callback_errors: list[BaseException] = []

    def feed(self, feeds: Tensors) -> None:
        self._choose_profile(feeds)
        for name, binding in self.inputs.items():
            self._shapes[name] = feeds[name].shape
            stored = self._host[name] = binding.pack(feeds[name])
            if binding.on_host:
                self._bind(name, stored.ctypes.data)
            else:
                self._bind(name, self._buffers[name].upload(stored, self._stream))
            if not self._implicit and -1 in binding.shape:
                accepted = self._context.set_input_shape(name, feeds[name].shape)
                self._check(accepted, f"take the shape of {name}")
        for name, binding in self.outputs.items():
            self._shapes[name] = (self._batch, *binding.shape[1:]) if self._implicit else self._shape(name)
            if -1 in self._shapes[name]:  # it depends on the data, as after NonZero or NMS
                self._context.set_output_allocator(name, self._output_allocator())
            elif binding.on_host:
                self._host[name] = binding.empty(self._shapes[name])
                self._bind(name, self._host[name].ctypes.data)
            else:
                self._bind(name, self._buffers[name].reserve(binding.empty(self._shapes[name]).nbytes))

    def enqueue(self) -> None:
        """Run, and wait for the result."""
        if self._implicit:
            addresses = [self._addresses[binding.name] for binding in self._bindings]
            accepted = self._context.execute_async(self._batch, addresses, self._stream.handle)
        else:
            accepted = self._context.execute_async_v3(self._stream.handle)
        self._stream.synchronize()
        if self._callback_errors:
            raise self._callback_errors.pop()
        self._check(accepted, "run it")

    def fetch(self, name: str) -> np.ndarray:
        binding, shape = self.outputs[name], self._shapes[name]
        if binding.on_host:
            return binding.unpack(self._host[name].copy(), shape)
        stored = binding.empty(shape)
        self._buffers[name].download(stored, self._stream)
        return binding.unpack(stored, shape)

    def close(self) -> None:
        self._context = self._allocator = None
        for buffer in self._buffers.values():
            buffer.free()
        self._stream = None

    @property
    def _batch(self) -> int:
        return self._shapes[next(iter(self.inputs))][0]

    def _shape(self, name: str) -> tuple[int, ...]:
        dims = self._context.get_tensor_shape(name)
        try:
            return tuple(dims[axis] for axis in range(len(dims)))
        except ValueError:  # its length is -1 when the inputs' shapes contradict each other
            what = f"{self._name}: {self._trt.name} finds no shape for {name} from these inputs"
            raise failure(what, self._trt.take_errors()) from None

    def _bind(self, name: str, address: int) -> None:
        self._addresses[name] = address
        if not self._implicit:
            self._check(self._context.set_tensor_address(name, address), f"take the buffer of {name}")

    def _choose_profile(self, feeds: Tensors) -> None:
        count = max([1, *(len(binding.profiles) for binding in self.inputs.values())])
        for profile in (self._profile, *range(count)):
            if all(binding.fits(feeds[name].shape, profile) for name, binding in self.inputs.items()):
                if profile != self._profile:
                    self._context.set_optimization_profile_async(profile, self._stream.handle)
                    self._profile = profile
                return
        name, binding = next((n, b) for n, b in self.inputs.items() if not b.fits(feeds[n].shape, 0))
        ranges = [f"{shape_text(low)} to {shape_text(high)}" for low, _, high in binding.profiles]
        raise InputError(
            f"{self._name}: takes {name} as {' or '.join(ranges) or shape_text(binding.shape)}, "
            f"not as {shape_text(feeds[name].shape)}",
            "choose a shape that it takes with --shape",
        )

    def _check(self, accepted: bool, action: str) -> None:
        if not accepted:
            raise failure(f"{self._name}: {self._trt.name} could not {action}", self._trt.take_errors())

    def _output_allocator(self) -> Any:
        buffers, shapes, errors = self._buffers, self._shapes, self._callback_errors

        class Allocator(self._trt.module.IOutputAllocator):  # type: ignore[name-defined, misc]
            def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
                try:
                    return buffers[name].reserve(size)
                except BaseException as error:  # TensorRT would swallow it
                    errors.append(error)
                    return 0

            def reallocate_output_async(
                self, name: str, memory: int, size: int, alignment: int, stream: int
            ) -> int:
                return self.reallocate_output(name, memory, size, alignment)

            def notify_shape(self, name: str, shape: Sequence[int]) -> None:
                shapes[name] = tuple(shape)

        if self._allocator is None:
            self._allocator = Allocator()
        return self._allocator
