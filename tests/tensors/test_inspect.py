"""`inspect` on files that are neither models nor engines."""

import pytest


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("dump.txt", "0.5 0.25", "tensors"),
        ("regions", "[property]\n[group-0]\nroi-params-src-0=" + "0;0;8;8;" * 20, "config"),
        ("metadata.yaml", "author: Ultralytics\ntask: detect", "config"),
        ("preprocessor_config.json", '{"image_processor_type": "ViTImageProcessor"}', "config"),
        ("cal.bin", "TRT-8502-EntropyCalibration2\nx: 3c010a14", "calibration"),
    ],
)
def test_the_kind_is_told(cli, tmp_path, name, text, kind):
    (tmp_path / name).write_text(text)
    outcome = cli("inspect", tmp_path / name, "--json")
    assert (outcome.code, outcome.json["kind"]) == (0, kind)


@pytest.mark.parametrize("name", ["notes.txt", "package.json"])
def test_any_other_file_is_refused(cli, tmp_path, name):
    (tmp_path / name).write_text('{"name": "app"}')
    outcome = cli("inspect", tmp_path / name)
    assert outcome.code == 2 and name in outcome.err


def test_the_first_scale_that_is_not_finite_is_a_finding(cli, tmp_path):
    (tmp_path / "cal.bin").write_text("TRT-8502-EntropyCalibration2\na: 3c010a14\nb: 7f800000\nc: 7fc00000")
    findings = cli("inspect", tmp_path / "cal.bin", "--json").json["findings"]
    assert [(finding["cause"], finding["where"]) for finding in findings] == [("calibration", "b")]
