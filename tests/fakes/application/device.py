"""A CUDA driver on host memory, behind ctypes' real calling convention. It runs on Python 3.6.

Work on a stream waits until the stream is synchronized, so a copy that is not ordered after it sees old data.
"""

import ctypes
import os
import threading
from ctypes import POINTER, c_int, c_size_t

INVALID_VALUE, INVALID_CONTEXT, CAPTURE_UNSUPPORTED = 1, 201, 900
CONTEXT = 0x7F00C0000000

memory = {}
streams = {}
capturing = set()
spoiled_graphs = []
thread = threading.local()
_lock = threading.Lock()


def contexts():
    """As with the CUDA runtime, a new thread has no context."""
    return vars(thread).setdefault(
        "contexts", [CONTEXT] if threading.current_thread().name == "MainThread" else []
    )


def allocate(data):
    with _lock:
        address = 0x7F0000000000 + (len(memory) << 24)
        memory[address] = bytearray(data)
    return address


def enqueue(stream, work):
    streams.setdefault(stream, []).append(work)


def upload(address, data, stream):
    base, offset = address >> 24 << 24, address % (1 << 24)
    assert offset + len(data) <= len(memory[base])
    enqueue(stream, lambda: memory[base].__setitem__(slice(offset, offset + len(data)), data))


def synchronize(stream):
    if stream in capturing:
        spoiled_graphs.append(stream)
        return CAPTURE_UNSUPPORTED
    if capturing and getattr(thread, "mode", 0) != 2:
        spoiled_graphs.extend(capturing)
    while streams.get(stream):
        streams[stream].pop(0)()
    return 0


def exported(*types):
    return ctypes.CFUNCTYPE(c_int, *types)


class Library:
    @exported(POINTER(c_size_t))
    def cuCtxGetCurrent(context):
        context[0] = contexts()[-1] if contexts() else 0
        return 0

    @exported(c_size_t)
    def cuCtxPushCurrent_v2(context):
        contexts().append(context)
        return 0

    @exported(POINTER(c_size_t))
    def cuCtxPopCurrent_v2(context):
        context[0] = contexts().pop()
        return 0

    @exported(POINTER(c_size_t), c_int, c_size_t)
    def cuPointerGetAttribute(context, attribute, address):
        context[0] = CONTEXT
        return 0 if attribute == 1 and address in memory else INVALID_VALUE

    @exported(POINTER(c_int))
    def cuThreadExchangeStreamCaptureMode(mode):
        thread.mode, mode[0] = mode[0], getattr(thread, "mode", 0)
        return 0

    @exported(c_size_t, POINTER(c_int))
    def cuStreamIsCapturing(stream, status):
        status[0] = stream in capturing
        return 0

    @exported(POINTER(c_size_t), POINTER(c_size_t), c_size_t)
    def cuMemGetAddressRange_v2(base, size, address):
        base[0], size[0] = address, len(memory.get(address, b""))
        return 0 if address in memory else INVALID_VALUE

    @exported(c_size_t, c_size_t, c_size_t, c_size_t)
    def cuMemcpyDtoHAsync_v2(host, address, size, stream):
        if contexts()[-1:] != [CONTEXT]:
            return INVALID_CONTEXT
        if size > len(memory.get(address, b"")):
            return INVALID_VALUE
        enqueue(stream, lambda: ctypes.memmove(host, bytes(memory[address]), size))
        return 0

    cuStreamSynchronize = exported(c_size_t)(synchronize)


class _Untyped:
    """Like a real library, this knows nothing of its functions' parameters."""

    def __getattr__(self, name):
        return ctypes.cast(getattr(Library, name), exported())


def _load(name):
    if name != "libcuda.so.1" or os.environ.get("FAKE_NO_DRIVER"):
        raise OSError(name + ": cannot open shared object file")
    return _Untyped()


ctypes.CDLL = _load
