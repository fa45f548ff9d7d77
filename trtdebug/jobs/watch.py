"""Reads a model's inner tensors from an engine or on the CPU, one at a time to save memory."""

from __future__ import annotations

from contextlib import contextmanager
from functools import partial
from typing import Callable, Iterator, Mapping, Sequence

import numpy as np

from trtdebug.errors import SetupError
from trtdebug.jobs.backend import Backend
from trtdebug.model.spec import Tensors
from trtdebug.runners.tensorrt.conform import Conformed


class FetchedTensors(Mapping[str, np.ndarray]):
    """Tensors that are fetched when asked for, and not kept. Ask for each once, in running order."""

    def __init__(self, names: Sequence[str], fetch: Callable[[str], np.ndarray]) -> None:
        self._names, self._fetch = dict.fromkeys(names), fetch

    def __getitem__(self, name: str) -> np.ndarray:
        return self._fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@contextmanager
def watch(backend: Backend, tensors: Sequence[str]) -> Iterator[Callable[[Tensors], FetchedTensors]]:
    """Yields a function from one sample's feeds to `tensors`, which are in running order."""
    if backend.kind != "tensorrt":
        model = backend.model
        wanted = [tensor for tensor in model.graph.initializer if tensor.name in tensors]
        constants = {tensor.name: model.constant(tensor) for tensor in wanted}
        yield partial(_on_cpu, backend, tensors, constants)
        return
    with backend.open(taps=tensors) as runner:
        assert isinstance(runner, Conformed)
        missing = [name for name in tensors if not runner.has(name)]
        if missing:
            raise SetupError(f"the engine does not give {missing[0]}", "choose another layer")
        yield partial(_from_engine, runner, tensors)


def _on_cpu(backend: Backend, tensors: Sequence[str], constants: Tensors, feeds: Tensors) -> FetchedTensors:
    stepper = backend.stepper([name for name in tensors if name not in constants], feeds)
    known = {**constants, **feeds}
    return FetchedTensors(tensors, lambda name: known[name] if name in known else stepper.fetch(name))


def _from_engine(runner: Conformed, tensors: Sequence[str], feeds: Tensors) -> FetchedTensors:
    runner.run(feeds, ())  # every output stays on the GPU until it is fetched
    return FetchedTensors(tensors, runner.fetch)
