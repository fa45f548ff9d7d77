"""Which part of each tensor `show` draws, and the sections drawn so far."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.jobs.statistics import STATISTICS_HEADER, statistics, statistics_cells
from trtdebug.judge.metrics import relative_error
from trtdebug.preprocess import settings
from trtdebug.render.grid import Block, Section, map_blocks
from trtdebug.render.maps import worst_channels
from trtdebug.render.planes import Layout, declared_layout
from trtdebug.report import Report, Table
from trtdebug.text import shape_text

MAX_TENSORS, MAX_TILES = 256, 4096
_MAPS, _COMPARED_MAPS = 64, 16  # of one tensor, unless --channels says otherwise
_FEW = 4  # with more tensors than this, each gets one row
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?")


@dataclass
class View:
    """The first five fields are --layer, --channels, --layout, --frame and --slot.

    `total` counts the tensors.
    """

    patterns: Sequence[str]
    channels: Any
    order: str | None
    frame: int
    slot: int
    total: int = 1
    sections: list[Section] = field(default_factory=list)
    contents: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.channels = None if self.channels is None else _channel_numbers(self.channels)
        if self.order is not None:
            self.order = settings.one_of("--layout", self.order, ("chw", "hwc")).upper()
        self.frame = settings.whole_number("--frame", self.frame, 0, 2**31)
        self.slot = settings.whole_number("--slot", self.slot, 0, 2**31)

    @property
    def legend(self) -> str:
        broken = any(facts["not_finite"] for facts in self.contents)
        mapped = any("channels" in facts for facts in self.contents)
        return "Each map spans its own range, dark to light. " * mapped + "Magenta is NaN or inf." * broken

    def expect(self, tensors: int) -> None:
        self.total = tensors
        if tensors > MAX_TENSORS or tensors * len(self.channels or ()) > MAX_TILES:
            raise InputError(
                f"{tensors} tensors are too much for one picture: the limits are {MAX_TENSORS} tensors and "
                f"{MAX_TILES} maps",
                "choose fewer with --layer or --channels",
            )

    def check_frame(self, source: object, frames: int) -> None:
        if self.frame >= frames:
            raise InputError(f"--frame is {self.frame}, and the last of {source} is {frames - 1}")

    def add(self, name: str, values: np.ndarray, blocks: list[Block], *remarks: str, **facts: Any) -> None:
        """A tensor with no blocks is listed and not drawn."""
        self.contents.append({"name": name, **statistics(values), **facts})
        caption = ", ".join(filter(None, [f"{values.dtype} {shape_text(values.shape)}", *remarks]))
        if blocks:
            self.sections.append(Section(name, caption, blocks))

    def add_maps(self, name: str, sides: Mapping[str, np.ndarray]) -> None:
        """One side, or the reference and then the engine."""
        first, last = (list(sides.values())[end] for end in (0, -1))
        if not first.size and not last.size:
            self.add(name, last, [])
            return
        paired = len(sides) == 2 and first.shape == last.shape
        layouts = {
            side: declared_layout(first if paired else x, self.order) for side, x in sides.items() if x.size
        }
        planes = {side: self._slot_of(name, layout.planes(sides[side])) for side, layout in layouts.items()}
        channels, chosen = self._choose(name, list(planes.values()), paired)
        layout = next(iter(layouts.values()))
        facts: dict[str, Any] = {"layout": layout.order, "channels": channels}
        compared = ""
        if paired:
            facts["error"] = relative_error(first, last)
            compared = f"relative error {facts['error']:.2g}"
        elif len(sides) == 2:
            compared = f"and the reference's is {shape_text(first.shape)}"
        blocks = map_blocks(planes, channels, self._crowded, paired)
        self.add(name, last, blocks, compared, self._slot_remark(first, layout), chosen, **facts)

    def add_readings(self, name: str, values: np.ndarray, readings: Mapping[str, Layout]) -> None:
        """The same values under one layout or several, by title."""
        planes = {title: self._slot_of(name, layout.planes(values)) for title, layout in readings.items()}
        channels, chosen = self._choose(name, list(planes.values()), paired=False)
        blocks = map_blocks(planes, channels, self._crowded, paired=False)
        layout = next(iter(readings.values()))
        self.add(
            name,
            values,
            blocks,
            self._slot_remark(values, layout),
            chosen,
            layout=layout.order,
            channels=channels,
        )

    def describe(self, report: Report) -> None:
        report.data["contents"] = self.contents
        errors = ["error"] * any("error" in facts for facts in self.contents)
        rows = [
            [
                facts["name"],
                *(f"{facts[key]:.2g}" if key in facts else "" for key in errors),
                *statistics_cells(facts),
            ]
            for facts in self.contents
        ]
        report.tables.append(Table("", ["tensor", *errors, *STATISTICS_HEADER], rows))

    @property
    def _crowded(self) -> bool:
        return self.total > _FEW

    def _slot_remark(self, values: np.ndarray, layout: Layout) -> str:
        slots = values.size // math.prod(layout.shape)
        return f"slot {self.slot} of {slots}" if slots > 1 else ""

    def _slot_of(self, name: str, batch: np.ndarray) -> np.ndarray:
        """Among several tensors, one with no batch is drawn whatever the slot."""
        if self.slot >= len(batch) and (len(batch) > 1 or self.total == 1):
            raise InputError(f"--slot is {self.slot}, and the batch of {name} holds {len(batch)}")
        return batch[min(self.slot, len(batch) - 1)]

    def _choose(self, name: str, sides: list[np.ndarray], paired: bool) -> tuple[list[int], str]:
        present = len(sides[0])
        if self.channels is not None:
            chosen = [channel for channel in self.channels if channel < present]
            if not chosen and self.total == 1:
                raise InputError(f"--channels: those of {name} go from 0 to {present - 1}")
            return chosen or [0], f"{len(chosen) or 1} of {present} channels"
        most = (_COMPARED_MAPS if len(sides) == 2 else _MAPS) // (4 if self._crowded else 1)
        if present <= most:
            return list(range(present)), ""
        if paired:
            worst = worst_channels(sides[0], sides[1], most)
            return worst, f"the {most} of {present} channels that differ most"
        return list(range(most)), f"the first {most} of {present} channels"


def _channel_numbers(given: Any) -> list[int]:
    parts = list(map(str, given)) if isinstance(given, (list, tuple, range)) else str(given).split(",")
    numbers: dict[int, None] = {}
    for match in map(_RANGE.fullmatch, parts or [""]):
        channels = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not channels:
            raise InputError(
                f"--channels: {settings.quoted(given)} is not a list of channels", "write 0-15,40"
            )
        numbers.update(dict.fromkeys(channels[: MAX_TILES + 1]))
        if len(numbers) > MAX_TILES:
            raise InputError(f"--channels: the limit is {MAX_TILES} maps")
    return list(numbers)
