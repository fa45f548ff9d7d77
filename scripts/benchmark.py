"""Time trtdebug beside Polygraphy on the jobs that both have, as whole processes.

    pip install '.[polygraphy]' && python scripts/fetch_models.py
    python -m scripts.benchmark [--models models] [--runs 3] [--large MODEL]... [JOB ...]

With no JOB, it runs all that this machine can: those on the GPU need TensorRT and pycuda. Times are
medians of wall-clock time, the two tools taking turns to go first. Memory is the peak of the largest process.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from scripts import timing
from scripts.benchmark_commands import command_table
from scripts.timing import OURS, ROOT, scratch_folder

IMAGE = ROOT / "examples" / "image.png"
PEER = [sys.executable, "-c", "import sys; from polygraphy.tools import main; sys.exit(main())"]


@dataclass
class Job:
    """Each side is a list of commands. `exit_code` is what ours must give, or its time would mean nothing."""

    ours: list[list]
    peer: list[list] = field(default_factory=list)
    exit_code: int = 0
    once: bool = False
    uncached: bool = False


@dataclass
class Cost:
    seconds: float = 0.0
    mebibytes: float = 0.0


def execute(commands: list[list], exit_code: int | None = None) -> Cost:
    """Polygraphy exits with 1 for a mismatch and a crash alike, but marks its own errors with [!]."""
    runs = [
        timing.execute(*command, codes=(0, 1) if exit_code is None else (exit_code,)) for command in commands
    ]
    for run in runs:
        if "[!]" in run.out + run.err:
            raise RuntimeError(f"{run.out[-2000:]}\n{run.err[-2000:]}")
    return Cost(sum(run.seconds for run in runs), max((run.mebibytes for run in runs), default=0))


class Jobs:
    """Each public method prepares its files in the working folder and returns a Job."""

    def __init__(self, models: Path, backend: str | None) -> None:
        self.resnet18, self.resnet50 = models / "resnet18.onnx", models / "resnet50.onnx"
        # TensorRT-RTX has no FP16 flag for Polygraphy to set, so there both tools build TF32.
        self.weak = backend == "tensorrt"
        self.precision = "fp16" if self.weak else "tf32"

    def first_compare(self) -> Job:
        ours, peer = self._compare()
        saving = ["--save-timing-cache", "timing.cache"] if self.weak else []
        return Job([ours], [[*peer, *saving]], uncached=True)

    def repeat_compare(self) -> Job:
        ours, peer = self._compare()
        execute([ours])
        if self.weak and not Path("timing.cache").exists():
            execute([[*peer, "--save-timing-cache", "timing.cache"]])
        return Job([ours], [[*peer, *(["--load-timing-cache", "timing.cache"] if self.weak else [])]])

    def fix(self) -> Job:
        model = self._plant("add_rms_norm", self.resnet18, "norm.onnx", "layer2.1.relu")
        ours = [*OURS, "fix", model, IMAGE, "--precision", "fp16", "-o", "fixed.onnx"]
        if not self.weak:
            return Job([ours], once=True)
        data = ["--load-inputs", self._inputs(model, 1)]
        execute([[*PEER, "run", model, "--onnxrt", *data, "--save-outputs", "right.json"]])
        check = [
            *PEER,
            "run",
            "polygraphy_debug.engine",
            "--trt",
            *data,
            "--load-outputs",
            "right.json",
            "--atol",
            "0.1",
        ]
        return Job(
            [ours], [[*PEER, "debug", "precision", model, "--fp16", *data, "--check", *check]], once=True
        )

    def layers(self) -> Job:
        ours = [
            *OURS,
            "compare",
            self.resnet50,
            self._inputs(self.resnet50, 8, "npy"),
            "--against",
            self._wrong(),
            "--layers",
        ]
        second = [*self._every_layer(self._wrong()), "--load-outputs", "a.json"]
        return Job(
            [ours], [[*self._every_layer(self.resnet50), "--save-outputs", "a.json"], second], exit_code=1
        )

    def diff(self) -> Job:
        for model, saved in ((self.resnet50, "a.json"), (self._wrong(), "b.json")):
            execute([[*self._every_layer(model), "--save-outputs", saved]])
        return Job(
            [[*OURS, "diff", "a.json", "b.json"]],
            [[*PEER, "run", "--load-outputs", "a.json", "b.json"]],
            exit_code=1,
        )

    def reduce(self) -> Job:
        """As Polygraphy's own example has it: save every tensor, and check each part against those."""
        ours = [*OURS, "reduce", self.resnet50, IMAGE, "--against", self._wrong(), "-o", "reduced"]
        data = ["--load-inputs", "all.json"]
        check = [
            *PEER,
            "run",
            "polygraphy_debug.onnx",
            "--onnxrt",
            *data,
            "--load-outputs",
            "golden.json",
            "--atol",
            "1e-3",
        ]
        peer = [
            [*self._every_layer(self.resnet50, 1), "--save-outputs", "golden.json"],
            [*PEER, "data", "merge", self._inputs(self.resnet50, 1), "golden.json", "-o", "all.json"],
            [*PEER, "debug", "reduce", self._wrong(), *data, "-o", "peer.onnx", "--check", *check],
        ]
        return Job([ours], peer, exit_code=1)

    def help(self) -> Job:
        return Job([[*OURS, "--help"]], [[*PEER, "--help"]])

    def _compare(self) -> tuple[list, list]:
        ours = [
            *OURS,
            "compare",
            self.resnet18,
            IMAGE,
            "--preprocess",
            "imagenet",
            "--precision",
            self.precision,
        ]
        peer = [
            *PEER,
            "run",
            self.resnet18,
            "--trt",
            "--onnxrt",
            "--fp16" if self.weak else "--tf32",
        ]
        return ours, peer

    def _every_layer(self, model: Path, batch: int = 8) -> list:
        return [
            *PEER,
            "run",
            model,
            "--onnxrt",
            "--onnx-outputs",
            "mark",
            "all",
            "--load-inputs",
            self._inputs(self.resnet50, batch),
        ]

    def _wrong(self) -> Path:
        return self._plant("scale_weights", self.resnet50, "wrong.onnx", {"layer3.2.conv2": 1.02})

    def _plant(self, function: str, model: Path, name: str, argument: object) -> Path:
        """In another process: a child's peak memory would start from this one's."""
        code = f"from scripts import planted; planted.{function}({str(model)!r}, {name!r}, {argument!r})"
        if not Path(name).exists():
            execute([[sys.executable, "-c", code]], 0)
        return Path(name)

    def _inputs(self, model: Path, batch: int, suffix: str = "json") -> str:
        name = f"inputs{batch}.{suffix}"
        if not Path(name).exists():
            execute([[*OURS, "dump", model, *[IMAGE] * batch, "--batch", batch, "-o", name]], 0)
        return name


GPU_JOBS = ("first-compare", "repeat-compare", "fix")
CPU_JOBS = ("layers", "diff", "reduce", "help")


def measure(make: Callable[[], Job], runs: int) -> str:
    job = make()
    pairs = []
    for run in range(1 if job.once else runs):
        if job.uncached:
            shutil.rmtree(os.environ["TRTDEBUG_CACHE"], ignore_errors=True)
        if run % 2:
            other, own = execute(job.peer), execute(job.ours, job.exit_code)
        else:
            own, other = execute(job.ours, job.exit_code), execute(job.peer)
        print(f"{make.__name__}: {own.seconds:.2f} s and {other.seconds:.2f} s", file=sys.stderr, flush=True)
        pairs.append((own, other))
    ours, peer = (
        Cost(statistics.median(c.seconds for c in side), max(c.mebibytes for c in side))
        for side in zip(*pairs)
    )
    row = f"{ours.seconds:.2f} s | {ours.mebibytes:.0f} MiB"
    if not job.peer:
        return f"{row} | | | |"
    ratios = f"{peer.seconds / ours.seconds:.1f}x | {ours.mebibytes / peer.mebibytes:.2f}"
    return f"{row} | {peer.seconds:.2f} s | {peer.mebibytes:.0f} MiB | {ratios}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join([*GPU_JOBS, *CPU_JOBS, "commands"]))
    parser.add_argument("--models", type=Path, default=ROOT / "models")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--large", type=Path, action="append", help="image models for `commands`; default: ResNet-50"
    )
    arguments = parser.parse_args()
    models = arguments.models.resolve()
    large = [path.resolve() for path in arguments.large or [models / "resnet50.onnx"]]
    with scratch_folder() as folder:
        os.environ["TRTDEBUG_CACHE"] = str(folder / "cache")
        machine = json.loads(timing.execute(*OURS, "doctor", "--json", codes=(0, 3)).out)
        if machine["backend"] == "tensorrt-rtx":
            os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
        jobs = Jobs(models, machine["backend"])
        names = arguments.jobs or [*(() if machine["problems"] else GPU_JOBS), *CPU_JOBS, "commands"]
        print(
            f"{os.cpu_count()} cores;",
            ", ".join(f"{k} {v}" for k, v in machine["versions"].items() if k != "cache"),
        )
        print("\n| Job | trtdebug | Memory | Polygraphy | Memory | Faster | Memory ratio |\n|-|-|-|-|-|-|-|")
        for name in (name for name in names if name != "commands"):
            print(
                f"| {name} | {measure(getattr(jobs, name.replace('-', '_')), arguments.runs)} |", flush=True
            )
        if "commands" in names:
            print("", *command_table([ROOT / "examples" / "model.onnx", *large]), sep="\n")


if __name__ == "__main__":
    main()
