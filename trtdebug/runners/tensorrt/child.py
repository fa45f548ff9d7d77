"""Starts the build process and collects what it made."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Iterator

from trtdebug.errors import SetupError
from trtdebug.files import write_file
from trtdebug.model.model import Model
from trtdebug.model.onnx_file import write_onnx
from trtdebug.progress import Update
from trtdebug.runners.tensorrt.order import ANSWER, MODEL, ORDER, PLAN, PROGRESS_MARK, TIMING, Answer, Order


@dataclass
class Outcome:
    answer: Answer
    plan: bytes = b""
    timing: bytes = b""


def run_worker(model: Model, order: Order, timing: bytes | None, update: Update) -> Outcome:
    """`timing` is the timing data so far, or None to keep none."""
    with tempfile.TemporaryDirectory(prefix="trtdebug-") as scratch:
        folder = Path(scratch)
        write_file(folder / ORDER, json.dumps(asdict(order)))
        with _started(folder) as worker:
            # The worker creates its builder meanwhile, which takes seconds.
            if not order.native:
                write_onnx(model, folder / MODEL)
            if timing is not None:
                write_file(folder / TIMING, timing)
            last_lines = _follow(worker, update)
            if not (folder / ANSWER).exists():
                raise _died(model, order, worker.wait(), last_lines)
        answer = Answer(**json.loads((folder / ANSWER).read_bytes()))
        answer.log += last_lines if not answer.ok else []
        for refusal in answer.refused:
            place = int(refusal[0])
            refusal[0] = model.graph.node[place].name if 0 <= place < len(model.graph.node) else ""
        made = [(folder / name).read_bytes() if (folder / name).exists() else b"" for name in (PLAN, TIMING)]
        return Outcome(answer, *made)


@contextmanager
def _started(folder: Path) -> Iterator[subprocess.Popen]:
    worker = subprocess.Popen(
        [sys.executable, "-m", "trtdebug.runners.tensorrt.worker", str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        cwd=folder,
        env=_environment(),
    )
    try:
        yield worker
    finally:
        worker.kill()
        worker.communicate()


def _follow(worker: subprocess.Popen, update: Update) -> list[str]:
    """Tell the worker that its files are there, and return the last lines that it printed."""
    assert worker.stdin is not None and worker.stdout is not None
    with suppress(OSError):  # it has died already
        os.write(worker.stdin.fileno(), b"\n")
    last_lines: deque[str] = deque(maxlen=6)
    for line in worker.stdout:
        if line.startswith(PROGRESS_MARK):
            update(0, line[len(PROGRESS_MARK) :].strip())
        elif line.strip():
            last_lines.append(line.strip())
    return list(last_lines)


def _environment() -> dict[str, str]:
    """The worker runs in its scratch folder, from where a relative search path would lead nowhere."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(str(Path(p).resolve()) for p in sys.path)}
    libraries = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    if environment.get(libraries):
        entries = environment[libraries].split(os.pathsep)
        environment[libraries] = os.pathsep.join(entry and str(Path(entry).absolute()) for entry in entries)
    return environment


def _died(model: Model, order: Order, status: int, last_lines: list[str]) -> SetupError:
    who = f"NVIDIA's {model.format} parser" if order.native else "TensorRT's builder"
    how = signal.Signals(-status).name if status < 0 else f"exit code {status}"
    message = "\n".join([f"{model.path}: {who} aborted its process ({how})", *last_lines])
    if how == "SIGKILL":
        return SetupError(message, "the system probably ran out of memory: lower --workspace, or add swap")
    if order.native:
        return SetupError(message, "leave out --parser native, to build through ONNX", cause="unsupported")
    return SetupError(
        message, "try another --precision or TensorRT version, or a part of the graph with --output"
    )
