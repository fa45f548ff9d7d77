"""pycuda.driver on host memory.

It insists on what the real one needs: a current context, live allocations.
"""

import ctypes
import threading

import numpy as np

allocations = {}
context_stack = []  # the threads that have pushed a context


def is_current():
    return threading.get_ident() in context_stack


class Error(Exception):
    pass


def init():
    pass


def get_driver_version():
    return 12020


class Device:
    def __init__(self, index):
        pass

    def name(self):
        return "Fake GPU"

    def compute_capability(self):
        return 8, 7

    def total_memory(self):
        return 8 << 30

    def retain_primary_context(self):
        return Context()


class Context:
    def push(self):
        context_stack.append(threading.get_ident())

    def pop(self):
        context_stack.remove(threading.get_ident())


class Stream:
    handle = 1

    def synchronize(self):
        assert is_current()


class Allocation:
    def __init__(self, size):
        assert is_current() and size > 0
        memory = np.full(size, 0xFF, np.uint8)
        self.address = memory.ctypes.data
        allocations[self.address] = memory

    def __int__(self):
        return self.address

    def free(self):
        assert is_current()
        del allocations[self.address]


mem_alloc = Allocation


def memcpy_htod_async(target, values, stream):
    assert is_current() and values.flags.c_contiguous and values.nbytes <= allocations[int(target)].size
    ctypes.memmove(int(target), values.ctypes.data, values.nbytes)


def memcpy_dtoh_async(values, source, stream):
    assert is_current() and values.nbytes <= allocations[int(source)].size
    ctypes.memmove(values.ctypes.data, int(source), values.nbytes)
