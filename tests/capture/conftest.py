import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from trtdebug.tensors import recorder

ROOT = Path(__file__).parents[2]
FAKES = ROOT / "tests" / "fakes" / "application"
PLAIN = [
    {"name": "in/put:0", "input": True, "shape": [1, 4], "dtype": "UINT8"},
    {"name": "out", "input": False, "shape": [1, 4], "dtype": "UINT8"},
]
START = """
import os, sys
import device, tensorrt as trt
with open("model.engine", "rb") as file:
    engine = trt.Runtime().deserialize_cuda_engine(file.read())
context = engine.create_execution_context()
STREAM = 0x7F00AAAA0000
source, result = device.allocate(b"\\1\\2\\3\\4"), device.allocate(b"\\7" * 4)
"""


class Application:
    """An application for the fake TensorRT, in the current directory."""

    command = (sys.executable, "app.py")

    def write(self, body, tensors=PLAIN, start=START, **plan):
        Path("model.engine").write_text(json.dumps({"tensors": tensors, **plan}))
        Path("app.py").write_text(start + textwrap.dedent(body))
        return self.command

    def record(self, *flags, python=sys.executable, **options):
        """Runs the recorder as the standalone file that it is."""
        command = [python, recorder.__file__, "-o", "run", *flags, "app.py"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False, **options)


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(FAKES), str(ROOT)]))
    return Application()
