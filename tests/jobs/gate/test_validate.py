import time
import weakref

import numpy as np
import pytest

import trtdebug
from scripts import planted
from tests import graphs
from trtdebug.errors import SetupError
from trtdebug.jobs import backend
from trtdebug.jobs.gate import stream
from trtdebug.runners.tensorrt.engine import Engine

EMULATED = {"backend": "emulated"}


def other_weights(project, gain=1.2):
    model = project.folder / "model.onnx"
    return planted.scale_weights(model, project.folder / "old.onnx", {planted.convolutions(model)[1]: gain})


def test_a_healthy_engine_passes_and_serves_one_thread_at_a_time(project, cli, install_fake, monkeypatch):
    install_fake("10")
    calls, run, fetch = [], Engine.run, Engine.fetch
    monkeypatch.setattr(Engine, "run", lambda *a: calls.append("run") or time.sleep(0.002) or run(*a))
    monkeypatch.setattr(Engine, "fetch", lambda *a: calls.append("fetch") or fetch(*a))
    config = project.write({"min_agreement": 0.9})
    result = cli("validate", config, "--json", "--junit", project.junit, "--jobs", 8)
    assert result.code == 0, result
    assert calls == ["run", "fetch"] * (40 + 23)
    assert result.json["backend"] == "tensorrt" and result.json["samples"]["count"] == 24
    assert 16 <= result.json["samples"]["in_full"] < 24
    assert result.json["agreement"]["top1"]["pictures"] == 24
    assert result.json["about"]["runs"].startswith("40 back to back")
    assert project.cases() == {"model.onnx fp16": "system-out"}


def test_a_stale_engine_is_named(project, cli, install_fake):
    install_fake("10")
    trtdebug.build(other_weights(project), to=project.folder / "old.engine", precision="fp16")
    summary, page = project.folder / "summary.md", project.folder / "page.html"
    files = ["--junit", project.junit, "--markdown", summary, "--report", page]
    result = cli("validate", project.write({"against": "old.engine"}), "--json", *files)
    assert (result.code, result.causes) == (1, ["weights"]), result
    assert result.json["samples"] == {**result.json["samples"], "failed": 24, "shown": "0.png"}
    assert len(result.json["worst"]) == 10
    assert project.cases() == {"old.engine fp16": "failure"}
    assert "**weights** (confirmed)" in summary.read_text() and "weights" in page.read_text()


def test_an_unstable_engine_and_a_slow_one_fail(project, install_fake, monkeypatch):
    install_fake("10")
    one = {"inputs": "images/0.png"}
    [finding] = trtdebug.validate(project.write({**one, "max-latency-ms": 1e-6})).findings
    assert finding.details["limit"] == "max_latency_ms"
    monkeypatch.setenv("FAKE_FAULT", "unstable")
    assert trtdebug.validate(project.write(one)).findings[0].cause == "nondeterminism"


@pytest.mark.parametrize("stated", [None, "auto"])
def test_no_gpu_is_no_pass(project, cli, monkeypatch, stated):
    def no_gpu():
        raise SetupError("no NVIDIA GPU was found")

    monkeypatch.setattr(backend, "open_gpu", no_gpu)
    monkeypatch.setattr(backend, "installed_package", lambda: None)
    result = cli("validate", project.write({"backend": stated}), "--json", "--junit", project.junit)
    assert (result.code, result.json["verdict"]) == (3, "fail")
    assert list(project.cases().values()) == ["error"]


def test_a_forecast_never_says_pass(project, cli, monkeypatch):
    project.write(EMULATED)
    monkeypatch.chdir(project.folder)
    result = cli("validate", "--markdown", "summary.md")
    assert result.code == 0 and result.out.startswith("FORECAST") and "worst samples" in result.out
    assert "PASS" not in (project.folder / "summary.md").read_text()


def test_a_check_that_errors_stops_no_other(project, cli):
    other_weights(project)
    one = {"inputs": ["images/1.png"]}
    checks = [
        {"name": "lost", "model": "lost.onnx"},
        {"name": "fine", **EMULATED},
        {"against": "old.onnx", **one},
    ]
    result = cli("validate", project.write(*checks), "--json", "--junit", project.junit)
    assert (result.code, result.json["verdict"]) == (2, "fail")
    assert [check["status"] for check in result.json["checks"]] == ["error", "pass", "fail"]
    assert result.json["findings"][0]["details"]["check"] == "old.onnx fp16"
    assert list(project.cases().values()) == ["error", "system-out", "failure"]


def test_a_broken_image_ends_its_check(project, cli):
    image = project.folder / "images" / "20.png"
    image.write_bytes(image.read_bytes()[:200])
    result = cli("validate", project.write(EMULATED), "--junit", project.junit)
    assert result.code == 2 and "20.png" in result.err
    assert list(project.cases().values()) == ["error"]


def test_shards_cover_the_set_once(project, cli):
    config = project.write(
        {"name": "many", **EMULATED}, {"name": "one", "inputs": "images/0.png", **EMULATED}
    )
    results = [
        cli("validate", config, "--json", "--shard", f"{k}/5", "--junit", project.junit) for k in range(1, 6)
    ]
    names = [worst["sample"] for result in results for worst in result.json["checks"][0]["worst"]]
    assert sorted(names) == sorted(f"{number}.png" for number in range(24))
    assert {result.code for result in results} == {0}
    assert project.cases() == {"many (shard 5/5)": "system-out", "one (shard 5/5)": "skipped"}
    for shard in ("25/30", "0/4", "5/4", "half"):
        assert cli("validate", config, "--shard", shard).code == 2


def test_outputs_never_replace_inputs(project, cli):
    config = project.write(EMULATED)
    for target in (config, project.folder / "model.onnx", project.folder / "images" / "3.png"):
        before = target.read_bytes()
        assert cli("validate", config, "--markdown", target).code == 2
        assert cli("validate", config, "--junit", target).code == 2
        assert target.read_bytes() == before


def products(project, rows=60):
    """A model whose outputs can be recorded, with inputs for it."""
    text = "(float[1, 64] x) => (float[1, 300] logits) { logits = MatMul(x, w) }"
    weights, inputs = graphs.noise(64, 300), graphs.noise(rows, 64, seed=1)
    graphs.save(project.folder / "product.onnx", text, w=weights)
    np.save(project.folder / "x.npy", inputs)
    return inputs @ weights, {"model": "product.onnx", "inputs": "x.npy", "against": "y.npy"}


@pytest.mark.parametrize("size", [0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 5.0])
def test_one_wrong_value_in_a_late_sample_gets_the_verdict_of_compare(project, size):
    outputs, check = products(project)
    outputs[58, 7] += size
    np.save(project.folder / "y.npy", outputs)
    report = trtdebug.validate(project.write(check))
    model, inputs, against = (project.folder / name for name in check.values())
    alone = trtdebug.compare(model, inputs, against=against, precision="fp16")
    assert report.data["samples"]["failed"] == alone.data["samples"]["failed"] == (size >= 0.2)


def test_agreement_has_a_limit(project):
    graphs.save(
        project.folder / "same.onnx", "(float[1, 8] x) => (float[1, 8] logits) { logits = Identity(x) }"
    )
    tied = np.array([[5, 4.9999, 0, 1, 2, 3, 1, 1]], np.float32)
    np.save(project.folder / "x.npy", tied)
    np.save(project.folder / "y.npy", tied[:, [1, 0, 2, 3, 4, 5, 6, 7]])
    check = {"model": "same.onnx", "inputs": "x.npy", "against": "y.npy"}
    assert trtdebug.validate(project.write(check)).passed
    assert trtdebug.validate(project.write({**check, "min_agreement": 0.99})).findings[0].where == "agreement"
    for unmeasurable in ({"min_agreement": 0.99, "task": "none"}, {"max_latency_ms": 5}):
        with pytest.raises(trtdebug.InputError, match=next(iter(unmeasurable))):
            trtdebug.validate(project.write({**check, **unmeasurable}))


def test_the_source_is_checked_too(project):
    outputs, check = products(project, rows=3)
    np.save(project.folder / "source.npy", outputs * 1.1)
    report = trtdebug.validate(
        project.write({**check, **EMULATED, "against": None, "reference": "source.npy"})
    )
    assert [finding.cause for finding in report.findings] == ["export"]
    assert report.data["samples"]["failed"] == 3


def test_only_a_few_samples_are_held(project, monkeypatch):
    _, check = products(project, rows=400)
    alive, most, prepare = weakref.WeakSet(), [0], stream.Stream._prepare

    def counted(self, index):
        prepared = prepare(self, index)
        alive.add(prepared.expectation)
        most[0] = max(most[0], len(alive))
        return prepared

    monkeypatch.setattr(stream.Stream, "_prepare", counted)
    assert trtdebug.validate(project.write({**check, **EMULATED, "against": None}), jobs=2).passed
    assert most[0] < 40
