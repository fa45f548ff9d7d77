"""What the model itself says of an input's range, for when no recipe can.

Trained first layers answer a photo with a spread of about 0.2 to 1.5, and a range that is 60 or 255 times
off shows there. That alone is no proof, since a Caffe net without batch normalisation is healthy at 50. So
the rest of the model must also respond better once the input is rescaled.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.tensor.likeness import sampled
from trtdebug.errors import InputError
from trtdebug.judge.classes import probabilities, scores_output
from trtdebug.judge.metrics import norm
from trtdebug.judge.oracle import Oracle
from trtdebug.model.cut import cut
from trtdebug.model.graph import consumers
from trtdebug.model.model import Model
from trtdebug.model.spec import Tensors, TensorSpec
from trtdebug.preprocess.layout import image_input
from trtdebug.preprocess.presets import PRESETS
from trtdebug.report import Finding
from trtdebug.runners.onnx_runtime import OnnxRuntime

# The gain and offset of the usual ways to normalise pixels, with the preset of each.
_USUAL_LINES = {(1 / 127.5, -1.0): "keras-tf", (1 / 57.6, -1.99): "keras-torch", (1 / 255, 0.0): "unit"}
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_RESCALING = ("BatchNormalization", "Mul", "Div", "Add", "Sub", "Transpose")
LOUD, _FAINT = 6.0, 0.008  # spreads of the first layer
PIXELS = 16  # no normalised input reaches this
_NORMALISED = 2.5  # the largest value under ImageNet's mean and std
_DIVIDED_TWICE = 0.1  # only a second division by 255 leaves every value under this
_STEADY = 0.25  # a linear response to 30% more contrast gives 0.3, and a net that works gives less
_STEADY_SCORES = 0.15  # SqueezeNet gives 0.16 and more for a picture that is too faint for it
_WILD_LOGITS = 12  # their spread; trained classifiers give 1 to 8
_ALIKE = 0.25  # the correlation of neighbouring pixels: 0 in noise, and over 0.3 even in a thumbnail
_SURE = 0.15  # top probability, beyond chance


@dataclass(frozen=True)
class Misfit:
    """The model responds better to `tensor * gain + offset`."""

    gain: float
    offset: float
    spread: float
    evidence: str


def range_finding(oracle: Oracle, samples: Any, sample: Any) -> Finding | None:
    """A gross range error in a tensor or a recipe that the user gave.

    Takes a job's `Samples` and one `Sample`.
    """
    if samples.random or samples.guessed:
        return None
    return range_finding_in(oracle, sample.tensors, "the recipe" if samples.recipe else "the tensor")


def range_finding_in(oracle: Oracle, feeds: Tensors, origin: str) -> Finding | None:
    """`origin` is what the evidence calls the source of `feeds`."""
    for name, tensor in feeds.items():
        misfit = Response(oracle, feeds, name).misfit(tensor) if _is_photo(tensor) else None
        if misfit:
            return _finding(name, tensor, misfit, origin)
    return None


def _finding(name: str, tensor: np.ndarray, misfit: Misfit, origin: str) -> Finding:
    low, high = float(tensor.min()), float(tensor.max())
    evidence = (
        f"{origin} spans {low:.3g} to {high:.3g}, "
        f"which looks far too {'large' if misfit.gain < 1 else 'small'} for this model: {misfit.evidence}"
    )
    better = f"{low * misfit.gain + misfit.offset:.2g} to {high * misfit.gain + misfit.offset:.3g}"
    fix = f"normalise as in training; the model responds well to values of about {better}"
    details: dict[str, Any] = {"range": [low, high], "first_layer_spread": misfit.spread}
    preset = _USUAL_LINES.get((misfit.gain, misfit.offset))
    if preset and 3 in tensor.shape:
        details["code"] = fixes.values(PRESETS[preset], 3)
        fix += ", as this would give"
    return Finding("normalization", "suspected", name, evidence, fix, details)


def _is_photo(tensor: np.ndarray) -> bool:
    """A dark or flat picture, like noise, says nothing of the range."""
    target = image_input(TensorSpec("", tensor.dtype, tensor.shape))
    if tensor.dtype.kind != "f" or target is None:
        return False
    sample = sampled(tensor)
    if not np.isfinite(sample).all() or np.unique(sample).size <= 24:
        return False
    picture = target.to_images(tensor)[0]
    rows = picture[:: len(picture) // 64 + 1].astype(np.float64)
    rows -= rows.mean(axis=(0, 1))
    # In a wrong layout, a value's neighbour lies three places on.
    alike = max(np.mean(rows[:, lag:] * rows[:, :-lag]) for lag in (1, 3))
    return bool(sample.std() > 0.04 * np.abs(sample).max() and alike > _ALIKE * rows.var())


class Response:
    """The model's answers to other values for the input `name`."""

    def __init__(self, oracle: Oracle, feeds: Tensors, name: str) -> None:
        self.oracle, self.feeds, self.name = oracle, feeds, name

    def misfit(self, tensor: np.ndarray) -> Misfit | None:
        """Costs one run of the first layer, unless that is out of the ordinary."""
        tensor = tensor.astype(np.float32, copy=False)
        spread = self.spread(tensor)
        ways = [] if spread is None else self._rescalings(tensor, spread)
        if spread is None or not ways:
            return None
        given = self._answer(tensor)
        if _FAINT <= spread <= LOUD and given.confidence is None:  # only a classifier shows it clearly enough
            return None
        for gain, offset in ways:
            why = self._why_better(given, tensor * gain + offset, gain)
            if why:
                evidence = f"the first layer's response has a spread of {spread:.2g}, and {why}"
                return Misfit(gain, offset, spread, evidence)
        return None

    def _rescalings(self, tensor: np.ndarray, spread: float) -> list[tuple[float, float]]:
        """The gains and offsets that are worth a try."""
        largest, positive = float(np.abs(tensor).max()), tensor.min() >= 0
        if spread > LOUD and largest > PIXELS:
            return list(_USUAL_LINES) if positive else [(_NORMALISED / largest, 0.0)]
        if not (largest < PIXELS and (spread < _FAINT or self.oracle.model.format == "caffe")):
            return []
        if largest < _DIVIDED_TWICE:
            return [(255.0, 0.0), (1 / float(tensor.std()), -float(tensor.mean() / tensor.std()))]
        return [(255.0 if positive and largest <= 1.01 else 127.5 / largest, 0.0)]

    def confidence(self, outputs: Tensors) -> float | None:
        """How far the top class stands above chance. None unless the model is a classifier."""
        name = scores_output(outputs, ())
        if name is None or not np.isfinite(outputs[name]).all():
            return None
        scores = probabilities(outputs[name])[0]
        return float(scores.max() - 1 / scores.size)

    def contrast_effect(self, tensor: np.ndarray, answer: _Answer | None = None) -> float:
        """How much of the response 30% more contrast changes."""
        answer, stronger = answer or self._answer(tensor), self._answer(tensor * np.float32(1.3))
        return norm(stronger.values - answer.values) / (norm(answer.values - self._blank) or 1)

    def outputs(self, tensor: np.ndarray) -> Tensors:
        return self.oracle.reference.run({**self.feeds, self.name: tensor})

    def _why_better(self, given: _Answer, tensor: np.ndarray, gain: float) -> str:
        """Why the model responds better to the rescaled `tensor` than it did. Empty if it does not."""
        other = self._answer(tensor)
        before, after = (norm(answer.values - self._blank) for answer in (given, other))
        # A classifier that sees the picture answers it more strongly than it answers a blank one.
        responds = after > (0.2 if other.confidence is None else 0.9) * norm(self._blank)
        if not (np.isfinite(after) and responds) or norm(given.values - other.values) < 0.3 * after:
            return ""
        clear = other.confidence is None or other.confidence >= _SURE
        if gain > 1:
            ignored = clear and before < 0.25 * after and before < 0.4 * norm(self._blank)
            return "the output is nearly that of a blank picture" if ignored else ""
        if other.confidence is not None:
            if not given.values.std() < _WILD_LOGITS:
                return "the scores are far beyond any that training gives"
            # A net that was trained on pixels answers a faint picture in proportion, or less.
            if after > max(3 * norm(self._blank), 2.5 * gain * before):
                return "rescaled, the model answers far more strongly than so faint a picture would make it"
            surer = other.confidence > 2 * (given.confidence or 0)
            if clear and (surer or given.values.argmax() != other.values.argmax()):
                return "rescaled, the model gives another answer, and a clear one"
        steady = self.contrast_effect(tensor, other) < (
            _STEADY if other.confidence is None else _STEADY_SCORES
        )
        return "rescaled, the output holds steady under more contrast, as it should" if steady else ""

    def _answer(self, tensor: np.ndarray) -> _Answer:
        outputs = self.outputs(tensor)
        values = np.concatenate([sampled(_as_logits(values)) for values in outputs.values()])
        confidence = self.confidence(outputs)
        return _Answer(values if confidence is None else values - values.mean(), confidence)

    @cached_property
    def _blank(self) -> np.ndarray:
        return self._answer(np.zeros_like(self.feeds[self.name])).values

    def spread(self, tensor: np.ndarray) -> float | None:
        """Of the first layer's response, beyond that to a flat picture. None if it cannot be run alone."""
        end = _first_layer(self.oracle.model, self.name)
        if end is None:
            return None
        try:
            layer = OnnxRuntime(cut(self.oracle.model, {}, [end]), threads=1, optimise=False)
            loud, blank = (
                sampled(layer.run({**self.feeds, self.name: x})[end])
                for x in (tensor, np.full_like(tensor, tensor.mean()))
            )
        except InputError:
            return None
        return float(np.std(loud - blank))


@dataclass(frozen=True)
class _Answer:
    """A sample of the outputs, as logits. Only a classifier has a `confidence`."""

    values: np.ndarray
    confidence: float | None


def _as_logits(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float32, copy=False)
    if values.size > 1 and values.min() >= 0 and abs(float(values.sum()) / len(values) - 1) < 0.02:
        return np.log(values + np.float32(1e-30))
    return values


def _first_layer(model: Model, name: str) -> str | None:
    """The tensor after the first weights that the input meets, and after any rescaling that follows them."""
    readers, reached = consumers(model.graph), {name}
    for node in model.graph.node:
        if reached.intersection(node.input) and node.op_type != "Shape":
            reached.update(node.output)
            if node.op_type in _WEIGHTED:
                end = node.output[0]
                while len(readers.get(end, ())) == 1 and readers[end][0].op_type in _RESCALING:
                    end = readers[end][0].output[0]
                return end
    return None
