"""Where in a flat buffer each pixel lies. The right view is the one in which neighbours are alike."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtdebug.causes.application.picture.scene import Scene
from trtdebug.preprocess.recipe import Size

_SAMPLE_SIDE = 56
_STEP_SAMPLE = 1 << 17
_PITCH_SAMPLE = 1500
_ROUGHER = 1.25  # views this much rougher than the best are not worth a search
# Factors on a view's roughness. A gray picture repeats each value, which makes some wrong views look smooth.
_RIGHT_VIEW, _RARE_VIEW = 0.97, 1.15


@dataclass(frozen=True)
class View:
    """A picture of `size` with `depth` channels, stored in `order`.

    `pitch` is the distance between rows, where they are not dense. With `skipping`, dense rows were read as
    if they had that pitch. `gap` follows each plane, and `start` precedes the first value. `again` is a
    second change of layout, made on values that were already in `order`.
    """

    order: str
    size: Size
    depth: int
    pitch: int = 0
    skipping: bool = False
    gap: int = 0
    start: int = 0
    again: bool = False

    @property
    def row(self) -> int:
        """How many values a dense row has."""
        return self.size[1] * (1 if self.order == "CHW" else self.depth)

    def places(self, rows: np.ndarray, columns: np.ndarray, channels: int) -> np.ndarray:
        """The flat position of each row x column x channel, or -1 if it was skipped."""
        height, width = self.size
        y, x, c = rows[:, None, None], columns[None, :, None], np.arange(channels)
        pitch = self.row if self.skipping else self.pitch or self.row
        strides = {"CHW": (1, height * pitch + self.gap), "HWC": (self.depth, 1), "HCW": (1, width)}
        column_stride, channel_stride = strides[self.order]
        places = y * pitch + x * column_stride + c * channel_stride
        if self.skipping:
            row, column = np.divmod(places, self.pitch)
            places = np.where(column < self.row, row * self.row + column, -1)
        if self.again:
            inner, outer = (self.depth, height * width)[:: 1 if self.order == "CHW" else -1]
            places = places % inner * outer + places // inner
        return places + self.start

    def index(self, channels: int) -> np.ndarray:
        return self.places(np.arange(self.size[0]), np.arange(self.size[1]), channels)


def right_view(scene: Scene) -> View:
    return View("CHW" if scene.planar else "HWC", scene.size, scene.channels)


def gather(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """NaN where the buffer does not reach."""
    found = values.take(index, mode="clip")
    if index.max() >= values.size or index.min() < 0:
        found[(index >= values.size) | (index < 0)] = np.nan
    return found


def likely_views(values: np.ndarray, scene: Scene, shape: tuple[int, ...]) -> list[View]:
    """The smoothest first. `shape` is what the file says of itself, which may name another size."""
    unit = _small_step(values)
    dense = _dense_views(scene, () if _ends_in_padding(values, scene, shape) else shape)
    right, rough = dense[0], {}
    for view in dense:
        rare = view.order == "HCW" or view.again or view.depth != scene.channels
        factor = _RIGHT_VIEW if view == right else _RARE_VIEW if rare else 1
        rough[view] = factor * _roughness(values, view, scene.channels, unit)
    usual = dict.fromkeys(replace(right, order=order) for order in (right.order, "CHW", "HWC"))
    for view in filter(dense.__contains__, usual):
        for rank, pitched in enumerate(_pitched_views(values, view, unit)):
            factor = 1.05 + 0.1 * (rank + (view != right))
            rough[pitched] = factor * _roughness(values, pitched, scene.channels, unit)
    ranked = sorted(rough, key=rough.__getitem__)
    near = [view for view in ranked[:3] if rough[view] <= _ROUGHER * rough[ranked[0]]]
    best_dense = next(view for view in ranked if not view.pitch)
    return list(dict.fromkeys([ranked[0], best_dense, *near, *(view for view in ranked if view in usual)]))


def _small_step(values: np.ndarray) -> float:
    """A quarter of the usual step between neighbours, which makes roughness independent of the scale."""
    steps = np.abs(np.diff(values[: max(values.size // 4, 2)][-_STEP_SAMPLE:]))
    return float(np.median(steps[steps > 0])) / 4 if (steps > 0).any() else 1.0


def _ends_in_padding(values: np.ndarray, scene: Scene, shape: tuple[int, ...]) -> bool:
    """Whether the file has the right height and a blank last column, so that its width is a pitch."""
    if shape[-2:-1] != scene.size[:1]:
        return False
    width = shape[-1]
    return len(shape) <= 2 or not 0 < width <= values.size or not np.ptp(values[width - 1 :: width]) > 0


def _dense_views(scene: Scene, shape: tuple[int, ...]) -> list[View]:
    """The right one first, with the size and the planes that the file says it has."""
    right = right_view(scene)
    orders = [("CHW", 3), ("HWC", 3), ("HCW", 3)] if scene.channels == 3 else [(right.order, 1), ("HWC", 3)]
    sides = [side for side in shape if side > 4]
    if len(sides) == 2 and min(sides) > 8 and sides[0] * sides[1] != scene.size[0] * scene.size[1]:
        right = replace(right, size=(sides[0], sides[1]))
    if scene.channels == 1 and shape[-3:] == (3, *right.size):
        return [View("CHW", right.size, 3)]
    sizes = [right.size, right.size[::-1]]
    views = [View(order, size, depth) for size in sizes for order, depth in (*orders, ("HWC", 4))]
    twice = [replace(right, again=True)] if scene.channels == 3 else []
    return list(dict.fromkeys([right, *views, *twice]))


def _roughness(values: np.ndarray, view: View, channels: int, unit: float) -> float:
    """The logarithm keeps junk, which is rough in every view, from drowning the picture."""
    rows, columns = (
        np.unique(np.linspace(0, max(side - 2, 0), _SAMPLE_SIDE).astype(int)) for side in view.size
    )
    here = gather(values, view.places(rows, columns, channels))
    across = np.abs(gather(values, view.places(rows, columns + 1, channels)) - here)
    down = np.abs(gather(values, view.places(rows + 1, columns, channels)) - here)
    # A wrong view that lands in bands or gaps would be smoothest of all, so flat places do not count.
    varied = across + down > 0
    known = np.concatenate([across[varied], down[varied]])
    return float(np.log1p(known / unit).mean()) if known.size else np.inf


def _pitched_views(values: np.ndarray, view: View, unit: float) -> list[View]:
    """The distance at which values are most alike is the distance between rows."""
    most = int(max(2.5 * view.row, view.row + 512))
    reach = min(values.size, view.size[0] * view.row * (view.depth if view.order == "CHW" else 1)) // 2
    if reach < 4 * view.row or not values.size > reach + most:
        return []
    places = np.random.default_rng(0).integers(reach, size=_PITCH_SAMPLE)
    lags = np.arange(view.row // 2 + 1, most)
    ahead = np.lib.stride_tricks.sliding_window_view(values, lags.size)[places + lags[0]]
    steps = np.log1p(np.abs(ahead - values[places, None]) / np.float32(unit))
    rough = np.nan_to_num(steps, nan=10).mean(axis=0)
    best = [int(lags[i]) for i in np.argsort(rough)[:3] if rough[i] < rough[view.row - lags[0]]]
    return [_with_rows_apart(view, lag) for lag in best if lag != 3 * view.row]  # that is another layout


def _with_rows_apart(view: View, lag: int) -> View:
    """Rows seem closer than they are long if dense ones were copied with a pitch."""
    if lag > view.row:
        return replace(view, pitch=lag)
    return replace(view, pitch=2 * view.row - lag, skipping=True)
