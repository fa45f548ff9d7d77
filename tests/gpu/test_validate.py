"""The gate on real engines. The ResNets come from the cache that test_engines.py fills."""

from xml.etree import ElementTree

import pytest

import trtdebug
from scripts import planted
from scripts.variations import write_variations
from tests import detectors, graphs
from tests.gpu.test_engines import check

pytestmark = pytest.mark.gpu


def test_a_healthy_engine_passes_and_a_stale_one_fails(models, corpus, tmp_path):
    resnet, photos = models / "resnet18.onnx", sorted((corpus / "images").glob("*.jpg"))
    write_variations(photos, tmp_path / "images", 120)
    wrong = planted.scale_weights(resnet, tmp_path / "wrong.onnx", {"layer2.1.conv1": 1.05})
    trtdebug.build(wrong, photos[0], to=tmp_path / "old.engine", preprocess="imagenet", precision="fp16")
    keys = f'[[check]]\nmodel = "{resnet}"\ninputs = "images"\npreprocess = "imagenet"\nprecision = "fp16"\n'
    config, junit = tmp_path / "trtdebug.toml", tmp_path / "junit.xml"
    config.write_text(f'{keys}max_latency_ms = 100\n{keys}against = "old.engine"\n')
    report = trtdebug.validate(config, junit=junit)
    print(junit.read_text())
    check(report, "weights")
    assert [entry["status"] for entry in report.data["checks"]] == ["pass", "fail"]
    assert len(ElementTree.parse(junit).findall(".//failure")) == 1


def test_nms_inside_an_engine_raises_no_alarm(real_tensorrt, tmp_path):
    """TensorRT-RTX cannot build NonMaxSuppression, so it gets TopK."""
    model = detectors.tiny(tmp_path / "m.onnx", "topk" if real_tensorrt.rtx else "rows")
    images = [graphs.noise(1, 3, 64, 64, seed=seed) for seed in range(100)]
    report = check(trtdebug.compare(model, images, precision="fp16" if real_tensorrt.rtx else "tf32"))
    assert report.data["agreement"]["boxes"]["mean"] > 0.98
