"""Time `validate` beside each of its stages, measure its memory, and try it on a healthy and a stale engine.

    python scripts/fetch_models.py
    python -m scripts.benchmark_validate PHOTOS [--images 1000] [--many 10000] [--runs 3]

It needs TensorRT. Times are medians for whole processes, and again without their imports and loading.
Memory is measured on the example classifier, which is quick enough for so many images and hides no leak.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from xml.etree import ElementTree

from scripts.timing import OURS, ROOT, Run, execute, scratch_folder

SELF = [sys.executable, "-m", "scripts.benchmark_validate"]
FEW = 100
STAGES = ("decoding", "reference", "engine")


def prepare(arguments: argparse.Namespace) -> None:
    """In a process of its own: a child's peak memory would start from its parent's."""
    import trtdebug
    from scripts import planted
    from scripts.variations import write_variations

    photos = sorted(path for path in arguments.photos.iterdir() if path.suffix in (".jpg", ".jpeg", ".png"))
    write_variations(photos, Path("images"), arguments.images)
    small = sorted(write_variations(photos, Path("small"), FEW, (96, 72)).iterdir())
    Path("many").mkdir()
    for number in range(arguments.many):
        os.link(small[number % FEW], f"many/{number}.jpg")
    old = planted.scale_weights(arguments.model, Path("wrong.onnx"), {"layer2.1.conv1": 1.05})
    for model, engine in ((arguments.model, "healthy.engine"), (old, "stale.engine")):
        trtdebug.build(model, photos[0], to=engine, preprocess="imagenet", precision="fp16")


def stage(arguments: argparse.Namespace) -> None:
    """One stage by itself, on as many threads as `validate` gives it. Prints its time once loaded."""
    from trtdebug.jobs.case import open_case
    from trtdebug.runners.threads import usable_cores

    case = open_case(arguments.model, "images", {"preprocess": "imagenet", "precision": "fp16"})
    feeds = [case.samples[index].tensors for index in range(4)]
    if arguments.stage == "engine":
        from trtdebug.jobs.candidate import CandidatePlan

        with CandidatePlan(case, "healthy.engine").open() as candidate:
            start = time.perf_counter()
            for index in range(arguments.images):
                candidate.outputs(index, feeds[index % 4], {})
            return print(time.perf_counter() - start)
    from trtdebug.judge.oracle import Oracle

    oracle = Oracle(case.model, threads=1)

    def work(index: int) -> None:
        if arguments.stage == "decoding":
            case.samples[index]
        else:
            oracle.expect(feeds[index % 4], "fp16" if index < arguments.budgets else None)

    work(arguments.images - 1)  # which starts the reference's session
    with ThreadPoolExecutor(min(usable_cores(), 32)) as pool:
        start = time.perf_counter()
        list(pool.map(work, range(arguments.images - 1)))
        return print(time.perf_counter() - start)


def validate(name: str, **check: object) -> tuple[Run, dict, str]:
    keys = "".join(f"{key} = {json.dumps(str(value))}\n" for key, value in check.items())
    Path(f"{name}.toml").write_text(f"[[check]]\n{keys}")
    run = execute(*OURS, "validate", f"{name}.toml", "--json", "--junit", f"{name}.xml", codes=(0, 1))
    document, suites = json.loads(run.out), ElementTree.parse(f"{name}.xml").getroot()
    counted = [len(suites.findall(f".//{tag}")) for tag in ("testcase", "failure", "error")]
    valid = (
        counted == [int(suites.attrib[key]) for key in ("tests", "failures", "errors")] == [1, run.code, 0]
    )
    causes = [f"{finding['cause']} ({finding['certainty']})" for finding in document["findings"]]
    samples, worst = document["samples"], document["worst"][0]
    line = (
        f"{name}: {document['verdict']} {causes}, {samples['failed']} of {samples['count']} fail, "
        f"{samples['in_full']} judged in full, worst {worst['error']:.2g} of {worst['budget']:.2g}; "
        f"{document['about']['agreement']}; JUnit {'valid' if valid else 'INVALID'}; "
        f"{run.seconds:.2f} s, {run.cpu_seconds:.1f} CPU-s, {run.mebibytes:.0f} MiB"
    )
    return run, document, line


def one_round(own: list, check: dict) -> dict[str, tuple[float, float]]:
    """Seconds for the whole and for each stage: as a process, and once loaded."""
    whole, document, line = validate("healthy", **check, against="healthy.engine")
    print(line, flush=True)
    times = {"whole": (whole.seconds, document["samples"]["seconds"])}
    for name in STAGES:
        run = execute(*SELF, *own, "--stage", name, "--budgets", document["samples"]["in_full"])
        times[name] = run.seconds, float(run.out)
    return times


def measure(arguments: argparse.Namespace) -> None:
    own = [
        arguments.photos,
        "--model",
        arguments.model,
        "--images",
        arguments.images,
        "--many",
        arguments.many,
    ]
    print(f"{os.cpu_count()} cores; prepared in {execute(*SELF, *own, '--stage', 'prepare').seconds:.1f} s")
    resnet = {"model": arguments.model, "inputs": "images", "preprocess": "imagenet", "precision": "fp16"}
    # TensorRT-RTX compiles its kernels when an engine is first loaded.
    execute(*OURS, "run", "healthy.engine")
    rounds = [one_round(own, resnet) for _ in range(arguments.runs)]
    for kind, title in enumerate(("as processes", "once loaded")):
        seconds = {name: median(times[name][kind] for times in rounds) for name in rounds[0]}
        ratio = seconds["whole"] / max(seconds[name] for name in STAGES)
        told = ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items())
        print(f"{title}: {told}; the whole over its slowest stage: {ratio:.2f}", flush=True)
    if not arguments.many:
        return
    # What follows is not timed, and runs side by side.
    example = {"model": ROOT / "examples" / "model.onnx"}
    with ThreadPoolExecutor(1) as pool:
        stale = pool.submit(lambda: print(validate("stale", **resnet, against="stale.engine")[2], flush=True))
        execute(*OURS, "build", example["model"], "-o", "example.engine")
        execute(*OURS, "run", "example.engine")
        for folder in ("small", "many"):
            print(
                validate(f"memory-{folder}", **example, inputs=folder, against="example.engine")[2],
                flush=True,
            )
        stale.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=lambda text: Path(text).resolve())
    parser.add_argument(
        "--model", type=lambda text: Path(text).resolve(), default=ROOT / "models/resnet18.onnx"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument(
        "--many", type=int, default=10000, help=f"images for the memory, beside {FEW}; 0 for times alone"
    )
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    parser.add_argument("--budgets", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        return (prepare if arguments.stage == "prepare" else stage)(arguments)
    with scratch_folder():
        return measure(arguments)


if __name__ == "__main__":
    main()
