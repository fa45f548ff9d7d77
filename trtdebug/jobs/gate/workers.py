"""The threads that share a check's samples."""

from __future__ import annotations

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, Callable, Iterable


class Workers:
    """Leaving the `with` block drops the work that has not started, and waits for the rest."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._executor = ThreadPoolExecutor(number, thread_name_prefix="trtdebug")
        self._ended = threading.Event()

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._executor.shutdown()

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Future:
        return self._executor.submit(lambda: None if self._ended.is_set() else work(*arguments))

    def each(self, work: Callable[[int], object], indices: Iterable[int]) -> None:
        """Call `work` for every index, and stop at the first error.

        Each thread takes its next index itself. One that handed them out would need a core of its own.
        """
        waiting: SimpleQueue[int | None] = SimpleQueue()
        for index in (*indices, *[None] * self.number):
            waiting.put(index)

        def take_turns() -> None:
            try:
                for index in iter(waiting.get, None):
                    if self._ended.is_set():
                        return
                    work(index)
            except BaseException:
                self._ended.set()
                raise

        for future in [self.submit(take_turns) for _ in range(self.number)]:
            future.result()
