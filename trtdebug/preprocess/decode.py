"""Decodes an image file to upright 8-bit RGB."""

from __future__ import annotations

import struct
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError

from trtdebug.errors import InputError
from trtdebug.files import PathLike, existing_file
from trtdebug.preprocess.recipe import Size

MAX_PIXELS = 1 << 27  # above a 108-megapixel photo

# Pillow would also take PostScript, which is a program. The first five load with no further plugins.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000")

_STRIP_PIXELS = 1 << 17

_ORIENTATION_TAG = 0x0112
_TIFF_SIZE_TAGS = (0x0100, 0x0101)  # width and height
# What makes an image of each EXIF orientation upright. From 5 on, that swaps its width and height.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is the limit here; Pillow starts to warn a little below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Header:
    """What a file says of itself. `size` is that of the upright image; `orientation` 1 needs no turn."""

    size: Size
    orientation: int
    mode: str

    @property
    def remarks(self) -> list[str]:
        """What decoding does that another loader may not."""
        remarks = []
        if self.orientation != 1:
            remarks.append("turned upright by its EXIF tag, as cv2.imread does and PIL.Image.open does not")
        if self.mode in ("RGBA", "LA", "PA"):
            remarks.append("the alpha channel was dropped")
        if self.mode.startswith("I"):
            remarks.append("16-bit values were cut to their top 8 bits, as cv2.imread does")
        return remarks


def read_header(path: PathLike) -> Header:
    with _opened(path) as image:
        orientation = _orientation(image)
        width, height = image.size
        if image.format == "TIFF":  # whether `size` is already turned depends on Pillow's version
            width, height = (image.getexif()[tag] for tag in _TIFF_SIZE_TAGS)
        if orientation >= 5:
            width, height = height, width
        return Header((height, width), orientation, image.mode)


def open_image(path: PathLike, upright: bool = True) -> Image.Image:
    """The decoded image. Pillow's filters take it as it is, which saves two copies of a large photo."""
    with _opened(path) as image:
        # Pillow turns a TIFF by itself.
        turn = _UPRIGHT.get(_orientation(image)) if upright and image.format != "TIFF" else None
        image.load()
        rgb = _rgb(image, path)
        return rgb if turn is None else rgb.transpose(turn)


def read_image(path: PathLike, upright: bool = True) -> np.ndarray:
    """uint8 pixels: height x width x RGB."""
    return to_array(open_image(path, upright))


def to_array(image: Image.Image) -> np.ndarray:
    """Strips stay in the processor's cache, so a 4K photo is copied three times as fast as by `asarray`."""
    width, height = image.size
    pixels = np.empty((height, width, len(image.getbands())), np.uint8)
    rows = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, rows):
        strip = image.crop((0, top, width, min(top + rows, height)))
        pixels[top : top + rows] = np.atleast_3d(np.asarray(strip))
    return pixels


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    """The image, not yet decoded. Pillow's errors, in the block too, become InputErrors."""
    file = existing_file(path)
    too_large = InputError(
        f"{file}: has more than {MAX_PIXELS // 10**6} million pixels, the limit for an image"
    )
    try:
        with file.open("rb") as stream:
            image = Image.open(stream, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{file}: is not an image, or its start is damaged", f"give one of {', '.join(_FORMATS)}"
        ) from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error) as error:
        raise InputError(f"{file}: the image is cut short or damaged ({error})") from error


def _orientation(image: Image.Image) -> int:
    # Pillow would decode a whole PNG in search of a tag after the pixels.
    if image.format != "TIFF" and "exif" not in image.info:
        return 1
    try:
        orientation = image.getexif().get(_ORIENTATION_TAG)
    except (SyntaxError, struct.error):  # viewers show the picture despite a damaged tag
        return 1
    return orientation if orientation in _UPRIGHT else 1


def _rgb(image: Image.Image, path: PathLike) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
            raise InputError(
                f"{path}: holds 32-bit values, whose range is not known", "preprocess it and give a .npy file"
            )
        image = Image.fromarray((values >> 8).astype(np.uint8))
    image.info.pop("transparency", None)  # alpha is dropped, which Pillow would warn of
    return image if image.mode == "RGB" else image.convert("RGB")
