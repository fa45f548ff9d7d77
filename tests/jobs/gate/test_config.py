import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtdebug.cli import compare
from trtdebug.errors import InputError
from trtdebug.jobs.gate.config import KEYS, read_checks
from trtdebug.jobs.gate.shard import Shard, spread_first

CHECK = '[[check]]\nmodel = "m.onnx"\n'


def read(folder, text):
    (folder / "trtdebug.toml").write_bytes(text.encode())
    return read_checks(folder / "trtdebug.toml")


def test_every_flag_of_compare_is_a_key():
    assert {parameter.name for parameter in compare.command.params} - set(KEYS) == {"as_json", "page"}


def test_paths_are_relative_to_the_file(tmp_path):
    for name in ("é10.png", "é2.png"):
        (tmp_path / name).touch()
    text = 'inputs = ["é*.png", "mask=m.npy"]\npreprocess = "ImageNet"\n'
    text += 'Calibration-Cache = "c"\nno-cache = true\n'
    text = f'\ufeff{CHECK}{text}{CHECK}preprocess = "r.json"\nreference = "package.module:run"\n'
    first, second = read(tmp_path, text.replace("\n", "\r\n"))
    assert first.inputs == [f"{tmp_path}/é2.png", f"{tmp_path}/é10.png", f"mask={tmp_path}/m.npy"]
    assert first.options == {"preprocess": "ImageNet", "calibration_cache": f"{tmp_path}/c", "cache": False}
    assert (second.options["preprocess"], second.reference) == (f"{tmp_path}/r.json", "package.module:run")
    assert first.name != second.name


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nothing\n", "has no [[check]]"),
        ("[[check]\n", "not valid TOML"),
        ('[check]\nmodel = "m"\n', "list of tables"),
        (f"version = 2\n{CHECK}", "version 2"),
        (f'precision = "fp16"\n{CHECK}', "unknown key precision outside"),
        (f'{CHECK}{CHECK}presicion = "fp16"\n', "check 2 (m.onnx): unknown key presicion"),
        ('[[check]]\nname = "n"\n', "check 1 (n): the key model is missing"),
        (f"{CHECK}inputs = []\n", "inputs is empty"),
        (f'{CHECK}inputs = ["*.jpg"]\n', "inputs: no file matches"),
        (f'{CHECK}layers = "no"\n', "layers is"),
        (f"{CHECK}precision = 16\n", "precision is 16"),
        (f'{CHECK}precision = "fp8"\n', "no precision called fp8"),
        (f"{CHECK}atol = nan\n", "atol is nan"),
        (f"{CHECK}atol = {10**400}\n", "must be a number"),
        (f"{CHECK}min_agreement = 99\n", "from 0 to 1"),
        (f'{CHECK}task = "detection"\n', "no task called"),
        (f'{CHECK}name = "a"\n{CHECK}name = "a"\n', "same name"),
    ],
)
def test_mistakes_name_the_key_and_the_check(tmp_path, text, words):
    with pytest.raises(InputError) as caught:
        read(tmp_path, text)
    assert words in caught.value.message and "trtdebug.toml" in caught.value.message


@pytest.mark.parametrize(
    "value", ["-1", "1.5", "true", '""', '"x"', "[1]", '["x"]', "[[]]", "{a = 1}", "2020-01-01"]
)
def test_any_value_is_read_or_refused(tmp_path, value):
    for key in KEYS.keys() - {"model"}:
        try:
            assert len(read(tmp_path, f"{CHECK}{key} = {value}\n")) == 1
        except InputError as error:
            assert "check 1" in error.message and key in error.message


@given(st.integers(1, 300), st.integers(1, 9))
def test_shards_take_each_sample_once(samples, total):
    shards = [Shard.parse(f"{place}/{total}").indices(samples) for place in range(1, total + 1)]
    assert sorted(index for shard in shards for index in spread_first(shard, 16)) == list(range(samples))


def test_a_mean_image_and_named_calibration_data_are_relative_to_the_file_too(tmp_path):
    (check,) = read(tmp_path, f'{CHECK}mean = "mean.binaryproto"\ncalibrate = "x=data.npy"\n')
    assert check.options == {"mean": f"{tmp_path}/mean.binaryproto", "calibrate": [f"x={tmp_path}/data.npy"]}
