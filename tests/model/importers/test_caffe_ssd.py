"""PriorBox and DetectionOutput against the SSD fork's loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.model.importers.helpers import assert_close, layer, load, noise, operators, prototxt, run
from trtdebug.errors import InputError

CLASSES = 4


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def decoded(code, prior, offset):
    size, offset = prior[2:] - prior[:2], offset * [0.1, 0.1, 0.2, 0.2]
    if code != "CENTER_SIZE":
        return prior + offset * (np.tile(size, 2) if code == "CORNER_SIZE" else 1)
    centre, half = (prior[:2] + prior[2:]) / 2 + offset[:2] * size, np.exp(offset[2:]) * size / 2
    return np.concatenate([centre - half, centre + half])


def detections(code, priors, offsets, scores, background, top, keep):
    rows = []
    for image in range(len(scores)):
        found = []
        for label in sorted(set(range(CLASSES)) - {background}):
            kept = []
            for anchor in np.argsort(-scores[image, :, label])[:top]:
                box = decoded(code, priors[anchor], offsets[image, anchor, label % offsets.shape[2]])
                if scores[image, anchor, label] > 0.3 and all(overlap(box, other) <= 0.4 for other in kept):
                    kept.append(box)
                    found.append([image, label, scores[image, anchor, label], *box])
        rows += sorted(found, key=lambda row: -row[2])[:keep]
    return np.reshape(rows, (-1, 7))


def detector(folder, priors, offsets, scores, settings):
    arrays = {"loc": offsets, "conf": scores}
    shapes = {name: [len(values), values[0].size] for name, values in arrays.items()}
    shapes["priors"] = [1, 2, priors.size]
    inputs = [f'input: "{name}" input_shape {{ dim: {shape} }}\n' for name, shape in shapes.items()]
    output = layer("DetectionOutput", f"detection_output_param {{ {settings} }}", "loc conf priors")
    model = load(prototxt(folder, None, *inputs, output))
    variances = np.resize([0.1, 0.1, 0.2, 0.2], priors.shape)
    given_arrays = (offsets, scores, np.stack([priors, variances]))
    assert model.outputs[0].static and "NonMaxSuppression" not in operators(model)
    fed = [np.reshape(array, shape).astype(np.float32) for array, shape in zip(given_arrays, shapes.values())]
    return run(model, *fed)["out"][0, 0]


@given(
    st.sampled_from(["CORNER", "CENTER_SIZE", "CORNER_SIZE"]),
    st.integers(1, 2),
    st.booleans(),
    st.sampled_from([0, 2, -1]),
    st.sampled_from([5, 100]),
    st.sampled_from([4, 60]),
    st.integers(0, 99),
)
def test_detections(tmp_path_factory, code, batch, shared, background, top, keep, seed):
    random = np.random.default_rng(seed)
    corners = random.random((30, 2)) / 2
    priors = np.concatenate([corners, corners + 0.4], 1)
    offsets = noise(batch, 30, 1 if shared else CLASSES, 4, seed=seed) / 4
    scores = random.random((batch, 30, CLASSES), np.float32)
    settings = f"""num_classes: {CLASSES} share_location: {shared} background_label_id: {background}
        nms_param {{ nms_threshold: 0.4 top_k: {top} }} code_type: {code} keep_top_k: {keep}
        confidence_threshold: 0.3"""
    rows = detector(tmp_path_factory.mktemp("net"), priors, offsets, scores, settings)
    expected = detections(code, priors, offsets, scores, background, top, keep)
    assert_close(rows[rows.any(1)], expected)


@pytest.mark.parametrize("threshold, found", [(0.01, 100), (0.99, 0)])
def test_a_long_chain_of_overlaps_keeps_every_other_box(tmp_path, threshold, found):
    priors = np.array([[n, 0, n + 4, 1] for n in range(200)]) / 200
    scores = np.linspace(0.9, 0.1, 200).reshape(1, -1, 1).repeat(2, 2)
    settings = f"num_classes: 2 nms_param {{ nms_threshold: 0.5 }} confidence_threshold: {threshold}"
    rows = detector(tmp_path, priors, np.zeros((1, 200, 1, 4)), scores, settings)
    assert_close(rows[rows[:, 2] > 0, 3:], priors[::2][:found])


def test_priors_of_one_cell(tmp_path):
    settings = "prior_box_param { min_size: 4 max_size: 9 aspect_ratio: 4 aspect_ratio: 1 clip: true }"
    cell = layer("Pooling", "pooling_param { global_pooling: true }", top="cell")
    model = load(prototxt(tmp_path, (1, 1, 5, 10), cell, layer("PriorBox", settings, "cell data")))
    corners, variances = run(model, noise(1, 1, 5, 10))["out"].reshape(2, 4, 4)
    halves = np.array([[4, 4], [6, 6], [8, 2], [2, 8]]) / [20, 10]
    assert_close(corners, np.concatenate([0.5 - halves, 0.5 + halves], 1).clip(0, 1))
    assert_close(variances, np.full((4, 4), 0.1))


def test_priors_for_an_absurd_picture_take_no_memory(tmp_path):
    priors = layer("PriorBox", "prior_box_param { min_size: 4 }", "data data")
    with pytest.raises(InputError, match="far more than"):
        load(prototxt(tmp_path, (1, 1, 15000, 15000), priors))
