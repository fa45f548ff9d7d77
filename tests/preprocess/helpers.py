"""Pictures and inputs that the preprocessing tests share."""

import numpy as np
from PIL import Image

from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.apply import prepare, to_batch
from trtdebug.preprocess.layout import image_input


def noise(height=45, width=70, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def save_noise(path, height=45, width=70, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(height, width, seed)).save(path)
    return path


def spec(*shape, name="x", dtype="float32"):
    return TensorSpec(name, np.dtype(dtype), shape)


def target(*shape, **more):
    return image_input(spec(*(shape or (1, 3, 32, 32)), **more))


def tensor_for(found, pixels, recipe):
    """What a model with this input gets for one image."""
    size = found.size_for(recipe, pixels.shape[:2])
    return to_batch([prepare(recipe, pixels, size, found.channels(recipe))], found)
