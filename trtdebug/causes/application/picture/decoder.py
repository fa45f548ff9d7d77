"""The usual mistakes in decoding video, which are made on the photo and clamp it before it is resized."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.tone import LUMA, Plane, Tone
from trtdebug.preprocess.geometry import opencv


def _to_yuv(luma: np.ndarray) -> np.ndarray:
    red, blue = np.eye(3)[0] - luma, np.eye(3)[2] - luma
    return np.array([luma, blue / (2 * blue[2]), red / (2 * red[0])])


_BT601, _BT709 = _to_yuv(LUMA), _to_yuv(np.array([0.2126, 0.7152, 0.0722]))
# What each mistake does to RGB pixels.
MATRICES = {
    "BT.601 video was decoded as BT.709": np.linalg.inv(_BT709) @ _BT601,
    "BT.709 video was decoded as BT.601": np.linalg.inv(_BT601) @ _BT709,
    "U and V are swapped, as when NV21 is read as NV12": np.linalg.inv(_BT601) @ _BT601[[0, 2, 1]],
}
_EXPANSION = 255 / 219, -16 * 255 / 219
# The same, as a gain and an offset on pixel levels.
RANGES = {
    "limited-range video (16..235) was taken as full range": (219 / 255, 16.0),
    "full-range video was expanded as if it were limited (16..235)": _EXPANSION,
}


@dataclass(frozen=True)
class Decoder:
    matrix: np.ndarray
    gain: float = 1.0
    offset: float = 0.0

    def decoded(self, scene: Scene) -> Scene:
        affine = np.column_stack([self.matrix * self.gain, np.full(3, self.offset)])
        return replace(scene, pixels=opencv().transform(scene.pixels, affine))

    def followed_by(self, tone: Tone) -> Tone:
        """One tone for both steps, without the decoder's clamp."""
        return Tone(tuple(map(self._before, tone.planes)))

    def _before(self, plane: Plane) -> Plane:
        mix = tuple(map(float, plane.mix @ self.matrix))
        return Plane(mix, plane.gain * self.gain, plane.offset + plane.gain * self.offset)


def likely_decoders(fitted: Tone) -> list[Decoder]:
    """Those that push colours out of range, which bends any fitted line. The nearest to the fit is first."""
    mixes = np.array([plane.mix for plane in fitted.planes])

    def distance(decoder: Decoder) -> float:
        return float(np.abs(mixes[:, None] - decoder.matrix).sum(axis=2).min(axis=1).sum())

    matrices = MATRICES.values() if fitted.mixes_freely else ()
    return sorted([Decoder(np.eye(3), *_EXPANSION), *map(Decoder, matrices)], key=distance)
