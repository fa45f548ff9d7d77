import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from scripts.variations import write_variations
from trtdebug.errors import InputError
from trtdebug.jobs.case import open_case
from trtdebug.jobs.feed.images import ImageStream

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows decodes in threads")
ORDER = [*range(39, -1, -1)]


@pytest.fixture
def samples(examples, tmp_path):
    folder = write_variations([examples / "image.png"], tmp_path / "images", len(ORDER), (96, 72))
    return open_case(examples / "model.onnx", folder, {}).samples


@pytest.fixture
def processes(monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    return started


def assert_same(read, expected):
    assert [(s.name, s.images, s.count) for s in read] == [(s.name, s.images, s.count) for s in expected]
    for sample, wanted in zip(read, expected):
        for name, values in wanted.tensors.items():
            np.testing.assert_array_equal(sample.tensors[name], values, strict=True)


def test_other_processes_give_the_same_samples(samples, processes, monkeypatch, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the working folder was searched')")
    monkeypatch.chdir(tmp_path)
    expected, here, read_here = [samples[index] for index in ORDER], [], ImageStream.read
    monkeypatch.setattr(ImageStream, "read", lambda *a: here.append(a[1]) or read_here(*a))
    with samples.reading(ORDER, 2) as read:
        got = [time.sleep(0.01) or read(index) for index in ORDER]
    assert_same(got, expected)
    assert len(here) < len(ORDER)
    assert len(processes) == 2 and all(process.returncode is not None for process in processes)


def test_a_killed_process_loses_no_sample(samples, processes):
    with samples.reading(ORDER, 2) as read, ThreadPoolExecutor(4) as pool:
        got = [read(ORDER[0])]
        processes[0].send_signal(signal.SIGKILL)
        got += pool.map(read, ORDER[1:])
    assert_same(got, [samples[index] for index in ORDER])


def test_a_broken_image_gets_its_own_error(samples):
    broken = samples[39].images[0]
    broken.write_bytes(broken.read_bytes()[:700])
    with samples.reading(ORDER, 1) as read, pytest.raises(InputError, match=r"00039\.jpg: the image is cut"):
        read(39)
