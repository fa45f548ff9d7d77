import device
import numpy as np

pagelocked_empty = np.empty


def init():
    pass


class Device:
    def __init__(self, number):
        self.push = lambda: device.contexts().append(device.CONTEXT)
        self.pop = device.contexts().pop

    def retain_primary_context(self):
        return self


class Stream:
    handle = 0x7F00BBBB0000

    def synchronize(self):
        device.synchronize(self.handle)


def mem_alloc(size):
    return device.allocate(b"\xff" * size)


def memcpy_htod_async(address, values, stream):
    device.upload(address, values.tobytes(), stream.handle)


def memcpy_htod(address, values):
    memcpy_htod_async(address, values, stream := Stream())
    stream.synchronize()


def memcpy_dtoh_async(values, address, stream):
    def copy():
        values.flat = np.frombuffer(device.memory[address], values.dtype)

    device.enqueue(stream.handle, copy)
