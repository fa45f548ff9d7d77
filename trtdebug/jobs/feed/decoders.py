"""Reads images in other processes.

Decoding a small image is dozens of short calls. Many threads that make them mostly wait for Python's lock.
"""

from __future__ import annotations

import pickle  # noqa: TID251 - only between our own processes, and never from a file
import socket
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, Iterable

from trtdebug.jobs.feed.join import Joined
from trtdebug.jobs.feed.sample import Sample

# The search path is this process's own: `python -m` would put the working folder first.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_LENGTH_BYTES = 8
_AHEAD_PER_PROCESS = 8


class Decoders:
    """They only save time. A sample that none has started on, or that one fails on, is read by the caller."""

    def __init__(self, samples: Joined, order: Iterable[int], number: int) -> None:
        self._samples, self._order = samples, iter(order)
        self._processes = [_Process(samples) for _ in range(number)]
        self._idle = deque(self._processes)
        self._threads = ThreadPoolExecutor(number, thread_name_prefix="trtdebug-decoding")
        self._ordered: dict[int, Future] = {}
        self._lock = threading.Lock()
        self._order_more(_AHEAD_PER_PROCESS * number)

    def read(self, index: int) -> Sample:
        """Threads may call this at once."""
        with self._lock:
            self._order_more(1)
            future = self._ordered.pop(index, None)
        decoded = None if future is None or future.cancel() else future.result()
        return decoded or self._samples.read(index)

    def close(self) -> None:
        for process in self._processes:
            process.end()
        self._threads.shutdown()
        for process in self._processes:
            process.line.close()

    def _order_more(self, number: int) -> None:
        for index in islice(self._order, number):
            self._ordered[index] = self._threads.submit(self._decode, index)

    def _decode(self, index: int) -> Sample | None:
        process = self._idle.pop()
        try:
            return process.read(index)
        except (OSError, EOFError):
            process.end()
            return None
        finally:
            self._idle.append(process)


class _Process:
    def __init__(self, samples: Joined) -> None:
        self._unsent: Joined | None = samples
        self.line, theirs = socket.socketpair()
        self.line.setblocking(True)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                close_fds=False,  # which lets Python 3.8 start it without copying this process
            )

    def read(self, index: int) -> Sample:
        samples, self._unsent = self._unsent, None
        _send(self.line, (samples, index))
        return _receive(self.line)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()


def serve() -> None:
    """The decoding process. It ends at its first error, or when its parent does."""
    line = socket.socket(fileno=sys.stdin.fileno())
    line.setblocking(True)
    samples, index = _receive(line)
    while True:
        _send(line, samples.read(index))
        _, index = _receive(line)


def _send(line: socket.socket, message: object) -> None:
    content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    line.sendall(len(content).to_bytes(_LENGTH_BYTES, "little") + content)


def _receive(line: socket.socket) -> Any:
    """Each part comes in one call. `multiprocessing` would take Python's lock again for every 64 KiB."""
    return pickle.loads(_exactly(line, int.from_bytes(_exactly(line, _LENGTH_BYTES), "little")))


def _exactly(line: socket.socket, length: int) -> bytes:
    content = line.recv(length, socket.MSG_WAITALL)
    if len(content) < length:
        raise EOFError
    return content
