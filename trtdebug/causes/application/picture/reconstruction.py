"""The fitted steps from a picture to a buffer, and what is left when the buffer is rebuilt from them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtdebug.causes.application.picture.axes import View
from trtdebug.causes.application.picture.geometry import Geometry
from trtdebug.causes.application.picture.residual import Residual
from trtdebug.causes.application.picture.tone import Tone
from trtdebug.causes.application.reading import Reading
from trtdebug.preprocess.recipe import Size

_CLEARLY_BETTER = 1.1


@dataclass
class Reconstruction:
    """How a buffer was made: its type, axes, geometry, a shift for each plane, and its values.

    Only the `fitted` planes had enough values to show their tone. `error` is RMS, in pixel levels.
    Values from flat position `cut` on are not the picture's. `padding` is the value of the bands in each
    plane, or None if there are none or they are not one colour. `mean_image` is false if the recipe has
    one that was not subtracted. `spots` marks the wrong pixels, if the residual is of that kind.
    """

    reading: Reading
    view: View
    geometry: Geometry
    shifts: list[Size]
    tone: Tone
    fitted: list[int]
    residual: Residual = Residual.WRONG
    error: float = np.inf
    cut: int | None = None
    padding: np.ndarray | None = None
    mean_image: bool = True
    spots: np.ndarray | None = None

    @property
    def exact(self) -> bool:
        return self.residual == Residual.ROUNDING

    @property
    def skips_tail(self) -> bool:
        """Whether it leaves out values that vary, and so may only be misread."""
        return self.cut is not None and self.cut < self.reading.live

    @property
    def loose_steps(self) -> int:
        """How many of its steps could make a wrong picture fit: a tail that is left out, and a free mix."""
        return self.tone.mixes_freely + self.skips_tail

    def beats(self, other: Reconstruction | None) -> bool:
        """A near tie goes to the other, which was found first and is the more usual."""
        if other is None:
            return True
        own_rank = self.residual, self.loose_steps, _CLEARLY_BETTER * self.error
        return own_rank < (other.residual, other.loose_steps, other.error)
