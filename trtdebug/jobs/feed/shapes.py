"""Settles a model's dynamic axes from `--shape` and `--batch`."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from trtdebug.errors import InputError
from trtdebug.jobs.feed.options import FeedOptions
from trtdebug.model.spec import TensorSpec, check_size
from trtdebug.preprocess.layout import image_input, is_named
from trtdebug.text import listing, shape_text, suggestion


def settle(specs: Sequence[TensorSpec], options: FeedOptions) -> list[TensorSpec]:
    """The inputs, with every axis fixed that the options decide. Axes of one name get one size."""
    given = _given_shapes(specs, options)
    sizes: dict[object, int] = {}
    for spec in specs:
        check_size(f"input {spec.name}", [axis if isinstance(axis, int) else 1 for axis in spec.shape or ()])
        for axis, size in zip(spec.shape or (), given.get(spec.name, ())):
            if is_named(axis) and sizes.setdefault(axis, size) != size:
                raise InputError(f"--shape: gives the axis {axis} both {sizes[axis]} and {size}")
    settled = []
    for spec in specs:
        if spec.name in given:
            spec = replace(spec, shape=given[spec.name])
        elif spec.shape:
            spec = replace(spec, shape=tuple(sizes.get(axis, axis) for axis in spec.shape))
        settled.append(spec)
    return settled if options.batch is None else _with_batch(settled, options.batch, shapes_given=bool(given))


def main_input(specs: Sequence[TensorSpec]) -> TensorSpec | None:
    """The first input of the highest rank. One of lower rank is often a setting, with no batch axis."""
    return max(specs, key=lambda spec: len(spec.shape or ()), default=None)


def leading(spec: TensorSpec) -> int | None:
    """The size of the first axis, where that is fixed."""
    return spec.shape[0] if spec.shape and isinstance(spec.shape[0], int) else None


def has_batch(spec: TensorSpec) -> bool:
    """Whether the first axis can be taken for a batch. That of a lone image or a vector cannot."""
    target = image_input(spec)
    return "N" in target.order if target else len(spec.shape or ()) > 1


def _given_shapes(specs: Sequence[TensorSpec], options: FeedOptions) -> dict[str, tuple[int, ...]]:
    by_name = {spec.name: spec for spec in specs}
    given = {}
    for name, shape in sorted(options.shapes):  # a bare shape sorts first, so a named one replaces it
        if name and name not in by_name:
            raise InputError(f"--shape: the model has no input called {name}", suggestion(name, by_name))
        if shape[0] == 0:
            raise InputError(f"--shape: {shape_text(shape)} is an empty batch")
        candidates = [by_name[name]] if name else specs
        takers = [spec for spec in candidates if spec.accepts(shape)]
        if not takers:
            raise InputError(
                f"--shape: {shape_text(shape)} does not fit {listing([str(spec) for spec in candidates])}",
                "only dynamic axes can be set",
            )
        given.update({spec.name: shape for spec in takers})
    return given


def _with_batch(specs: list[TensorSpec], batch: int, shapes_given: bool) -> list[TensorSpec]:
    main = main_input(specs)
    if main is None or main.shape is None:
        return specs
    no_batch_axis = not main.shape or (image_input(main) and not has_batch(main))
    if no_batch_axis and batch == 1:
        return specs
    if no_batch_axis or leading(main) not in (None, batch):
        why = "with this --shape " if shapes_given else ""
        raise InputError(f"--batch {batch}: {why}the batch of input {main} is fixed", "leave --batch out")
    return [
        replace(spec, shape=(batch, *spec.shape[1:])) if spec.shape and _shares_batch(spec, main) else spec
        for spec in specs
    ]


def _shares_batch(spec: TensorSpec, main: TensorSpec) -> bool:
    """Whether `spec` starts with a dynamic batch axis. A vector must share its name with `main`'s."""
    assert spec.shape and main.shape
    return leading(spec) is None and (len(spec.shape) > 1 or spec.shape[0] == main.shape[0])
