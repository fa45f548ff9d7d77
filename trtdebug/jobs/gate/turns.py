"""Shares among threads something that serves one at a time, as an engine does."""

from __future__ import annotations

import threading
from collections import deque
from contextlib import nullcontext
from typing import Callable, Generic, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Turns(Generic[_Item, _Result]):
    """A thread that finds it busy leaves its item for the next one and moves on, so that no core idles.

    Only when `most_waiting` items are left does a thread wait. Unless `exclusive`, none ever has to.
    """

    def __init__(self, serve: Callable[[_Item], _Result], most_waiting: int, exclusive: bool) -> None:
        self._serve, self._most_waiting, self._exclusive = serve, most_waiting, exclusive
        self._lock = threading.Lock()
        self._waiting: deque[_Item] = deque()

    def wait(self, item: _Item) -> _Result:
        with self._lock if self._exclusive else nullcontext():
            return self._serve(item)

    def offer(self, item: _Item) -> list[_Result]:
        """The results that now fall to this thread: none, its own, or those of other threads as well."""
        if not self._exclusive:
            return [self._serve(item)]
        self._waiting.append(item)
        return self.serve_waiting(blocking=len(self._waiting) > self._most_waiting)

    def serve_waiting(self, blocking: bool = True) -> list[_Result]:
        if not self._lock.acquire(blocking):
            return []
        try:
            return [self._serve(self._waiting.popleft()) for _ in range(len(self._waiting))]
        finally:
            self._lock.release()
