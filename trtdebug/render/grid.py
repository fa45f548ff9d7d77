"""The labelled sheet that `show` writes: a section for each tensor, a block of tiles for each side."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trtdebug.preprocess.recipe import Recipe
from trtdebug.render import maps
from trtdebug.render.maps import Tile
from trtdebug.render.pictures import photo, range_text

_PAPER, _INK, _DIM = (22, 25, 31), (232, 235, 240), (150, 158, 171)
_MARGIN, _GAP, _GUTTER = 16, 3, 20
_TITLE, _TEXT, _LABEL = 16, 13, 11  # font sizes
_LINE, _LABEL_LINE = 22, 15
_WIDTH, _LEAST_WIDTH = 1200, 560
_LEAST_TILE, _MOST_TILE = 48, 384
_LEAST_PHOTO, _MOST_PHOTO = 448, 768
_MOST_COLUMNS, _MOST_SLOTS = 16, 16


@dataclass
class Block:
    title: str
    caption: str
    tiles: list[Tile]
    columns: int

    @property
    def cell(self) -> tuple[int, int]:
        width, height = self.tiles[0].image.size
        return width + _GAP, height + _GAP + (_LABEL_LINE if self.tiles[0].label else 0)

    @property
    def width(self) -> int:
        heading = _font(_TEXT).getlength(f"{self.title}   {self.caption}")
        return max(self.columns * self.cell[0] - _GAP, math.ceil(heading))

    @property
    def height(self) -> int:
        return _LINE + math.ceil(len(self.tiles) / self.columns) * self.cell[1]


@dataclass
class Section:
    title: str
    caption: str
    blocks: list[Block]


def map_blocks(
    sides: Mapping[str, np.ndarray], channels: Sequence[int], one_row: bool, paired: bool
) -> list[Block]:
    """`sides` hold channels x height x width. Two that are `paired` get a third block, their difference."""
    arrays = list(sides.values())
    across = len(arrays) + paired
    if one_row or (across == 1 and len(channels) <= 4):
        columns = min(len(channels), _MOST_COLUMNS)
    else:
        columns = math.ceil(math.sqrt(len(channels)))
    is_table = max(arrays[0].shape[1:]) >= 3 * min(arrays[0].shape[1:])  # and so is drawn low and wide
    most = _MOST_TILE // 3 if one_row and not is_table else _MOST_TILE
    side = min(max(_WIDTH // across // columns - _GAP, _LEAST_TILE), most)
    blocks = []
    for place, (title, planes) in enumerate(sides.items()):
        own = [channel for channel in channels if channel < len(planes)] or [0]
        like = arrays[0] if paired and place else None
        blocks.append(Block(title, range_text(planes), maps.tiles(planes, own, side, like), columns))
    if paired:
        drawn, caption = maps.gap_tiles(arrays[0], arrays[1], channels, side)
        blocks.append(Block("difference", caption, drawn, columns))
    return blocks


def photo_block(title: str, batch: np.ndarray, recipe: Recipe | None) -> Block:
    """Every slot of a batch x channels x height x width."""
    slots = batch[:_MOST_SLOTS]
    columns = math.ceil(math.sqrt(len(slots)))
    photos = [photo(planes, recipe, _MOST_PHOTO // columns) for planes in slots]
    zoom = max(_LEAST_PHOTO // columns // max(batch.shape[2:]), 1)
    size = photos[0].image.width * zoom, photos[0].image.height * zoom
    drawn = [
        Tile(image.resize(size, Image.Resampling.NEAREST), f"slot {slot}" if len(batch) > 1 else "")
        for slot, (image, _) in enumerate(photos)
    ]
    return Block(title, range_text(batch), drawn, columns)


def sheet(sections: Sequence[Section], footer: str) -> Image.Image:
    rows = [sum(block.width + _GUTTER for block in section.blocks) - _GUTTER for section in sections]
    heights = [_LINE + 2 + max(block.height for block in section.blocks) + _MARGIN for section in sections]
    width = max(_LEAST_WIDTH, *rows, math.ceil(_font(_LABEL).getlength(_plain(footer[:160]))))
    image = Image.new("RGB", (width + 2 * _MARGIN, sum(heights) + 2 * _MARGIN + _LABEL), _PAPER)
    pen, top = ImageDraw.Draw(image), _MARGIN
    for section, height in zip(sections, heights):
        _heading(pen, (_MARGIN, top), _shortened(section.title, width // 14), section.caption, _TITLE)
        left = _MARGIN
        for block in section.blocks:
            _draw_block(image, pen, block, left, top + _LINE + 2)
            left += block.width + _GUTTER
        top += height
    pen.text((_MARGIN, top), _plain(footer), _DIM, _font(_LABEL))
    return image


def _draw_block(image: Image.Image, pen: ImageDraw.ImageDraw, block: Block, left: int, top: int) -> None:
    _heading(pen, (left, top), block.title, block.caption, _TEXT)
    for place, tile in enumerate(block.tiles):
        row, column = divmod(place, block.columns)
        x, y = left + column * block.cell[0], top + _LINE + row * block.cell[1]
        image.paste(tile.image.convert("RGB"), (x, y))
        pen.text((x + 1, y + tile.image.height + 1), tile.label, _DIM, _font(_LABEL))


def _heading(pen: ImageDraw.ImageDraw, corner: tuple[int, int], title: str, caption: str, size: int) -> None:
    left, baseline = corner[0], corner[1] + size
    title = _plain(f"{title}   " if title else "")
    pen.text((left, baseline), title, _INK, _font(size), anchor="ls")
    after_title = left + _font(size).getlength(title)
    pen.text((after_title, baseline), _plain(caption), _DIM, _font(_TEXT), anchor="ls")


def _shortened(name: str, most: int) -> str:
    """The end of a long name is the part that tells it from its neighbours."""
    return name if len(name) <= most else f"...{name[-most:]}"


def _plain(text: str) -> str:
    """Pillow's own font has little more than ASCII."""
    return "".join(c if " " <= c <= "~" else c.encode("unicode_escape").decode() for c in text)


@lru_cache(maxsize=None)
def _font(size: int) -> Any:
    return ImageFont.load_default(size)
