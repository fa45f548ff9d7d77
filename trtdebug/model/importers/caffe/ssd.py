"""The anchor and decoding layers of Caffe's SSD fork, in plain operators and with a static result."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from trtdebug.model.importers.builder import Builder, Refusal
from trtdebug.model.importers.caffe.context import Call
from trtdebug.model.importers.caffe.suppression import kept_boxes

_NO_BOX = -1e4  # below any score, and within FP16's range
_MAX_PAIRS = 1 << 27  # each table of overlaps then takes 512 MiB


def prior_box(call: Call) -> str:
    b, settings = call.builder, call.layer.prior_box_param
    features, image = call.bottoms(2)
    # Pairs are width, height from here on.
    cells = np.array(b.static_sizes(call.nchw_shape(features)[2:])[::-1])
    stated = [settings.img_w or settings.img_size, settings.img_h or settings.img_size]
    pixels = np.array(stated if all(stated) else b.static_sizes(call.nchw_shape(image)[2:])[::-1])
    steps = [settings.step_w or settings.step, settings.step_h or settings.step]
    halves = _prior_sizes(call) / 2
    b.reserve(32 * len(halves) * int(cells.prod()))
    grid = np.stack(np.meshgrid(np.arange(cells[0]), np.arange(cells[1])), -1).reshape(-1, 1, 2)
    centres = (grid + settings.offset) * (steps if all(steps) else pixels / cells)
    corners = np.concatenate([(centres - halves) / pixels, (centres + halves) / pixels], -1)
    if len(settings.variance) not in (0, 1, 4):
        raise Refusal(f"has {len(settings.variance)} variances, and takes one or four")
    variances = np.broadcast_to(list(settings.variance) or 0.1, corners.shape)
    priors = np.stack([corners.clip(0, 1) if settings.clip else corners, variances])
    return b.constant(priors.reshape(1, 2, -1).astype(np.float32), "priors")


def _prior_sizes(call: Call) -> np.ndarray:
    """The width and height in pixels of each box around one cell."""
    settings = call.layer.prior_box_param
    stated = [*settings.min_size, *settings.max_size]
    if not settings.min_size or len(settings.max_size) not in (0, len(settings.min_size)):
        raise Refusal("needs a min_size, and a max_size for each or for none")
    if not all(0 < number < math.inf for number in (*stated, *settings.aspect_ratio)):
        raise Refusal("has a size or an aspect ratio that is not positive")
    if not all(size.is_integer() for size in stated):
        call.builder.model.notes.append(
            "PriorBox sizes keep their fractions, as in OpenCV; the SSD fork cuts them to whole pixels"
        )
    ratios = [1.0]
    for ratio in settings.aspect_ratio:
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if settings.flip else [ratio]
    sizes = []
    for place, side in enumerate(settings.min_size):
        sizes.append((side, side))
        sizes += [(math.sqrt(side * large),) * 2 for large in settings.max_size[place : place + 1]]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return np.array(sizes)


def detection_output(call: Call) -> str:
    """Rows of image, label, score and corners: `keep_top_k` for each image, the unused ones zero.

    The best come first, as in OpenCV. Caffe's own result has no fixed size, and goes by label first.
    """
    b, settings = call.builder, call.layer.detection_output_param
    locations, confidences, priors = call.bottoms(3)
    (batch,) = b.static_sizes(b.shape(locations)[:1])
    classes = settings.num_classes
    if settings.nms_param.eta != 1:
        raise Refusal("lowers its overlap threshold as it goes (eta), which has no ONNX conversion here")
    priors = b.reshape(priors, [2, -1, 1, 4])
    anchors = b.static_sizes(b.shape(priors))[1]
    offsets = b.reshape(locations, [batch, anchors, 1 if settings.share_location else classes, 4])
    scores = b.transpose(b.reshape(confidences, [batch, anchors, classes]), [0, 2, 1])
    per_class = _at_most(anchors, settings.nms_param.top_k)
    if batch * classes * per_class**2 > _MAX_PAIRS:
        raise Refusal(
            f"compares {per_class} boxes with each other in each of {batch} x {classes} images and classes",
            "set a smaller top_k in its nms_param, such as 400, or a smaller batch",
        )
    b.reserve(8 * batch * classes * per_class)
    labels = np.flatnonzero(np.arange(classes) != settings.background_label_id)
    scores, chosen = b.multi_op(2, "TopK", b.op("Gather", scores, labels, axis=1), [per_class], axis=2)
    boxes = _candidates(b, _decode(b, settings, offsets, priors), chosen, labels)
    scores = _suppress(b, settings, boxes, scores)
    return b.reshape(_rows(b, settings, boxes, scores, labels), [1, 1, -1, 7])


def _at_most(number: int, top_k: int) -> int:
    return min(number, top_k) if top_k > 0 else number


def _decode(b: Builder, settings: Any, offsets: str, priors: str) -> str:
    corners, variances = b.slice(priors, 0, 0, 1), b.slice(priors, 0, 1, 2)
    low, high = b.slice(corners, 3, 0, 2), b.slice(corners, 3, 2, 4)
    size = b.op("Sub", high, low)
    if not settings.variance_encoded_in_target:
        offsets = b.op("Mul", offsets, variances)
    if settings.code_type == settings.CENTER_SIZE:
        middle = b.op("Mul", b.op("Add", low, high), 0.5)
        centre = b.op("Add", b.op("Mul", b.slice(offsets, 3, 0, 2), size), middle)
        half = b.op("Mul", b.op("Exp", b.slice(offsets, 3, 2, 4)), b.op("Mul", size, 0.5))
        boxes = b.op("Concat", b.op("Sub", centre, half), b.op("Add", centre, half), axis=3)
    elif settings.code_type == settings.CORNER_SIZE:
        boxes = b.op("Add", b.op("Mul", offsets, b.op("Concat", size, size, axis=3)), corners)
    else:
        boxes = b.op("Add", offsets, corners)
    return b.op("Clip", boxes, 0.0, 1.0) if settings.clip else boxes


def _candidates(b: Builder, boxes: str, chosen: str, labels: np.ndarray) -> str:
    """The boxes of the `chosen` anchors, as batch x labels x candidates x 4."""
    # An anchor has one box for all labels, or one for each.
    batch, anchors, per_anchor, _ = b.static_sizes(b.shape(boxes))
    first = np.arange(batch).reshape(-1, 1, 1) * anchors * per_anchor + labels.reshape(1, -1, 1) % per_anchor
    places = b.op(
        "Add", chosen if per_anchor == 1 else b.op("Mul", chosen, per_anchor), first.astype(np.int64)
    )
    return b.op("Gather", b.reshape(boxes, [-1, 4]), places, axis=0)


def _suppress(b: Builder, settings: Any, boxes: str, scores: str) -> str:
    """The scores of each image in one row, with _NO_BOX for what is too weak or overlaps a better box."""
    strong = b.op("Greater", scores, max(settings.confidence_threshold, _NO_BOX))
    kept = kept_boxes(b, boxes, strong, settings.nms_param.nms_threshold)
    return b.reshape(b.op("Where", kept, scores, _NO_BOX), [0, -1])


def _rows(b: Builder, settings: Any, boxes: str, scores: str, labels: np.ndarray) -> str:
    """The best of each image, from a table of all candidates whose extra last row is zero."""
    batch, total = b.static_sizes(b.shape(scores))
    keep = _at_most(total, settings.keep_top_k)
    images, row_labels = np.meshgrid(np.arange(batch), labels.repeat(total // len(labels)), indexing="ij")
    owners = np.stack([images, row_labels], -1).astype(np.float32)
    columns = owners, b.op("Unsqueeze", scores, [2]), b.reshape(boxes, [batch, total, 4])
    table = b.reshape(b.op("Concat", *columns, axis=2), [-1, 7])
    table = b.op("Concat", table, np.zeros((1, 7), np.float32), axis=0)
    best, places = b.multi_op(2, "TopK", scores, [keep], axis=1)
    places = b.op("Add", places, np.arange(batch, dtype=np.int64).reshape(-1, 1) * total)
    places = b.op("Where", b.op("Greater", best, _NO_BOX / 2), places, batch * total)
    return b.op("Gather", table, places, axis=0)


LAYERS: dict[str, Callable[[Call], Any]] = {"priorbox": prior_box, "detectionoutput": detection_output}
