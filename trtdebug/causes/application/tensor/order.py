"""The right values in the wrong places: other axes, a flip, a turn, a pitch or a shift."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any, Iterator, Tuple

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.tensor.likeness import Likeness
from trtdebug.text import shape_text

Arrangement = Tuple[np.ndarray, "Fault | None"]

_FEWEST_VALUES = 6  # fewer are in some order by chance
_MOST_AXES = 5
_PROBES = 400
_MOST_FOR_SHIFT = 1 << 22
_ALIGNMENTS = (4, 8, 16, 32, 64, 128, 256, 512)


def likely_arrangements(want: np.ndarray, got: np.ndarray) -> list[Arrangement]:
    """`want` as it is, and the two rearrangements whose values rise and fall most like the start of `got`."""
    if want.size < _FEWEST_VALUES:
        return [(want, None)]
    reach = min(max(want.size // 4, _PROBES), got.size, want.size)
    places = np.unique(np.random.default_rng(0).integers(reach, size=2 * _PROBES))
    ranks = _ranks(got[places])
    scored = [
        (abs(float(_ranks(view.flat[places]) @ ranks)), view, fault) for view, fault in _arrangements(want)
    ]
    scored.sort(key=lambda item: -round(item[0], 3))
    return [(want, None), *((view, fault) for score, view, fault in scored[:2] if score > 0.3)]


def _ranks(values: np.ndarray) -> np.ndarray:
    """Centred and of unit length. Ranks outlast any activation."""
    ranks = np.searchsorted(np.sort(values), values).astype(np.float64)
    ranks -= ranks.mean()
    return ranks / (np.linalg.norm(ranks) or 1)


def _arrangements(want: np.ndarray) -> Iterator[Arrangement]:
    axes = [axis for axis, side in enumerate(want.shape) if side > 1]
    if len(axes) <= _MOST_AXES:
        for permuted in itertools.islice(itertools.permutations(axes), 1, None):
            places = dict(zip(axes, permuted))
            yield from _transposed(want, [places.get(axis, axis) for axis in range(want.ndim)])
    for axis in axes:
        evidence, cause = f"axis {axis} is in reverse order", _reversal_cause(want.shape, axis)
        yield np.flip(want, axis), Fault(cause, evidence, "remove the reversal", {"axis": axis})
    if len(axes) >= 2 and want.ndim >= 3:
        for turns in (1, 2, 3):
            details = {"degrees": 90 * turns}
            evidence = f"the last two axes are turned by {90 * turns} degrees clockwise"
            yield np.rot90(want, -turns, (-2, -1)), Fault("rotation", evidence, "turn it back", details)


def _transposed(want: np.ndarray, order: list[int]) -> Iterator[Arrangement]:
    """Left in this order, or transposed from it although they never were in it."""
    held, back = want.transpose(order).shape, tuple(int(axis) for axis in np.argsort(order))
    details = {"axes": order, "shape": list(held), "code": fixes.output_axes(held, back)}
    evidence = f"the right values have their axes in the order {tuple(order)}, as {shape_text(held)}"
    fix = "transpose and make the array contiguous; reshape moves nothing"
    yield want.transpose(order), Fault("layout", evidence, fix, details)
    if held != want.shape:
        evidence = (
            f"the right values were taken for {shape_text(held)} and transposed; "
            f"they already were {shape_text(want.shape)}"
        )
        fault = Fault("layout", evidence, "do not transpose them", {"shape": list(held)})
        yield want.reshape(held).transpose(back), fault


def _reversal_cause(shape: tuple[int, ...], axis: int) -> str:
    if shape[axis] == 3 and len(shape) > 2 and axis >= len(shape) - 3:
        return "channel-order"
    return "batch" if axis == 0 and len(shape) in (2, 4) else "flip"


def pitch_fault(want: np.ndarray, got: np.ndarray, likeness: Likeness, itemsize: int) -> Fault | None:
    """Rows that are padded to an alignment."""
    for row in {math.prod(want.shape[-axes:]) for axes in (1, 2) if want.ndim > axes}:
        for pitch in sorted({math.ceil(row / step) * step for step in _ALIGNMENTS} - {row}):
            rows = min(got.size // pitch, want.size // row)
            dense = got[: rows * pitch].reshape(rows, pitch)[:, :row]
            right = want.reshape(-1)[: dense.size]
            if rows > 1 and likeness.matches(right, dense) and likeness.proves(right, dense):
                return _padded_rows(pitch * itemsize, row * itemsize, want.size // row)
    return None


def _padded_rows(pitch_bytes: int, row_bytes: int, rows: int) -> Fault:
    evidence = f"rows lie {pitch_bytes} bytes apart, and are read {row_bytes} apart"
    details = {
        "pitch_bytes": pitch_bytes,
        "row_bytes": row_bytes,
        "code": fixes.unpitch(pitch_bytes, row_bytes, rows),
    }
    return Fault("row-pitch", evidence, "copy row by row with the true pitch", details)


def shift_fault(want: np.ndarray, got: np.ndarray, likeness: Likeness) -> Fault | None:
    """A move along the flat buffer, or along the axes. What it uncovers may hold anything."""
    size = min(want.size, got.size)
    for shape in dict.fromkeys([want.shape if got.size == want.size else (size,), (size,)]):
        start, moved = want.reshape(-1)[:size].reshape(shape), got[:size].reshape(shape)
        for shift in _offsets(start, moved):
            kept = tuple(slice(max(-by, 0), side - max(by, 0)) for by, side in zip(shift, shape))
            there = tuple(slice(max(by, 0), side + min(by, 0)) for by, side in zip(shift, shape))
            if start[kept].size > max(0.4 * size, 3) and likeness.matches(start[kept], moved[there]):
                return replace(
                    _moved_values(shift, want.shape), sure=likeness.proves(start[kept], moved[there])
                )
    return None


def _offsets(start: np.ndarray, moved: np.ndarray) -> list[tuple[int, ...]]:
    """The two likeliest moves, by phase correlation."""
    corner = [slice(None)] * start.ndim
    for axis, side in enumerate(start.shape):  # a corner of a large tensor moves as the whole does
        spare = start[tuple(corner)].size // _MOST_FOR_SHIFT
        corner[axis] = slice(max(side // (spare + 1), 1))
    tame = [np.nan_to_num(np.clip(x[tuple(corner)], start.min(), start.max())) for x in (moved, start)]
    after, before = map(np.fft.rfftn, tame)
    product = after * before.conj()
    correlation = np.fft.irfftn(product / (np.abs(product) + 1e-12), tame[0].shape, range(start.ndim))
    correlation.flat[0] = 0
    peaks = np.argpartition(-correlation.reshape(-1), min(2, correlation.size - 1))[:2]
    sides = np.array(correlation.shape)
    places = (np.unravel_index(peak, correlation.shape) for peak in peaks if peak)
    return [tuple(((place + sides // 2) % sides - sides // 2).tolist()) for place in places]


def _moved_values(shift: tuple[int, ...], shape: tuple[int, ...]) -> Fault:
    if len(shift) > 2:
        channels_last = len(shape) == 4 and shape[-1] <= 4 < shape[1]
        dy, dx = shift[-3:-1] if channels_last else shift[-2:]
        moves = ", ".join(f"{by} along axis {axis}" for axis, by in enumerate(shift) if by)
        evidence = f"the right values are moved by {moves}"
        details: dict[str, Any] = {"dx": dx, "dy": dy, "shift": list(shift)}
    else:
        offset = shift[-1] + (shift[0] * shape[-1] if len(shift) == 2 else 0)
        evidence = (
            f"the right values lie {abs(offset)} places {'later' if offset > 0 else 'earlier'} in the buffer"
        )
        details = {"offset": offset}
    return Fault(
        "shift", evidence, "copy the whole tensor in one piece, from the start of its buffer", details
    )
