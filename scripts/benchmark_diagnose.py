"""Plants faults with random parameters and counts how many `diagnose` names exactly.

    python scripts/benchmark_diagnose.py --corpus DIR --seed 1

DIR holds images/ and onnx/ of the test corpus; scripts/fetch_models.py makes models/resnet18.onnx.
"""

from __future__ import annotations

import argparse
import copy
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

sys.path.insert(0, str(Path(__file__).resolve().parent))

from benchmark_diagnose_faults import GROUPS, IMAGENET, App, Planter, spoil_outputs

import trtdebug

ROOT = Path(__file__).resolve().parent.parent
INPUT_CAUSES = (
    "normalization layout channel-order letterbox resize crop shift "
    "color-space rotation flip clipping dtype row-pitch truncated"
).split()
OUTPUT_CAUSES = "activation truncated dtype layout binding-order".split()


@dataclass
class Subject:
    """A model, the application that is right for it, and the same recipe as trtdebug's options."""

    path: Path
    app: App
    options: dict

    def outputs(self, tensor):
        session = onnxruntime.InferenceSession(str(self.path), providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, {session.get_inputs()[0].name: tensor})))


@dataclass
class Outcome:
    kind: str
    planted: set
    named: set
    wrongly_confirmed: set
    told: str


def subjects(corpus, models):
    classifier = App((224, 224), "crop", "pil-bilinear", "rgb", 1 / 255, *IMAGENET, short=256 / 224)
    detector = {"preprocess": "raw", "color": "bgr", "fit": "letterbox", "pad": 114, "filter": "linear"}
    return [
        Subject(models / "resnet18.onnx", classifier, {"preprocess": "imagenet"}),
        Subject(
            corpus / "onnx/yunet_s_dynamic.onnx",
            App((320, 320), "letterbox", "linear", "bgr"),
            {**detector, "shape": "1x3x320x320"},
        ),
        Subject(
            corpus / "onnx/yunet_s_dynamic.onnx",
            App((256, 448), "letterbox", "linear", "bgr"),
            {**detector, "shape": "1x3x256x448"},
        ),
        Subject(
            corpus / "onnx/super_resolution.onnx",
            App((224, 224), "stretch", "pil-bicubic", "gray", 1 / 255),
            {"preprocess": "unit", "filter": "pil-bicubic"},
        ),
    ]


def example_subject():
    mean, std = (0.52, 0.47, 0.41), (0.24, 0.22, 0.26)
    app = App((64, 64), "crop", "pil-bilinear", "rgb", 1 / 255, mean, std, short=72 / 64)
    return Subject(ROOT / "examples/model.onnx", app, {})


def load(photo):
    return np.asarray(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))


def shows(app, rgb, cause, seed, free, other):
    """Whether the fault alone changes the tensor by more than rounding. A square photo hides a letterbox."""
    faulty = copy.deepcopy(app)
    if cause == "letterbox" and abs(rgb.shape[0] * app.size[1] / (rgb.shape[1] * app.size[0]) - 1) < 0.02:
        return False
    if Planter(faulty, random.Random(seed), free, other).plant(cause) is None:
        return False
    right, wrong = app.run(rgb).reshape(-1), faulty.run(rgb).reshape(-1)
    levels = np.abs(np.nan_to_num(wrong.astype(np.float64)) - right) / (app.scale / min(app.std))
    return bool(np.sqrt(np.mean(np.minimum(levels, 255) ** 2)) > 1.5)


def plant(subject, rgb, other, rng, depth, free):
    """An application with `depth` faults, their causes, and a few words on each."""
    app, told = copy.deepcopy(subject.app), {}
    for _ in range(200):
        if len(told) == depth:
            return app, told
        cause, seed = rng.choice(INPUT_CAUSES), rng.random()
        if cause in told or any(cause in group and group & set(told) for group in GROUPS):
            continue
        words = Planter(copy.deepcopy(app), random.Random(seed), free, other).plant(cause)
        if merge({**told, cause: words}):
            continue
        if all(shows(start, rgb, cause, seed, free, other) for start in (subject.app, app)):
            told[cause] = Planter(app, random.Random(seed), free, other).plant(cause)
    return plant(subject, rgb, other, rng, depth, free)  # the faults so far left nothing to change


def merge(told):
    """Whether two of these faults are together one other fault, or one hides the other."""
    # A transposed picture that is also flipped or turned is just another turn.
    turned = {"flip", "rotation"} & set(told) and told.get("layout") == "transposed"
    # A cut drops the later planes, and with them a shift that only one of those has.
    lost = {"truncated", "dtype"} & set(told) and "plane" in (told.get("shift") or "")
    return bool(turned or lost)


def harmless(app, rgb, options, rng, told):
    """What healthy applications also do: another filter where none is stated, decoder noise, FP16."""
    if "resize" not in told and "filter" in options and rng.random() < 0.4:
        app.filter = rng.choice(["linear", "area", "cubic", "pil-bilinear", "nearest"])
        options.pop("filter")
    if rng.random() < 0.3:
        noise = np.random.default_rng(rng.randrange(1 << 30)).choice([-1, 0, 0, 1], rgb.shape)
        rgb = np.clip(rgb + noise, 0, 255).astype(np.uint8)
    if rng.random() < 0.4:
        app.values["half"] = lambda x: x.astype(np.float16).astype(np.float32)
    return rgb


def faults_in(kind, number, rng):
    """The table's row for this case, and how many faults it has in the input and in the read-back."""
    if kind.startswith("healthy"):
        return kind, 0, 0
    depth = rng.choice([2, 3]) if number % 3 == 2 else 1
    if kind == "input":
        return "stacked input" if depth > 1 else kind, depth, 0
    in_read_back = int(number % 4 == 3)
    return f"output, {depth} fault{'s' * (depth > 1)}", depth - in_read_back, in_read_back


def read_back(outputs, faulty, rng):
    """The outputs as the application saves them, and a few words on the fault in that, if it has one."""
    if rng.random() < 0.5 and max(np.abs(values).max() for values in outputs.values()) < 6e4:
        outputs = {name: values.astype(np.float16).astype(np.float32) for name, values in outputs.items()}
    while faulty:
        cause = rng.choice(OUTPUT_CAUSES)
        spoiled = spoil_outputs(cause, outputs, rng)
        if spoiled:
            return spoiled, {cause: "in the output"}
    return outputs, {}


def one_case(kind, subject, photos, rng, number):
    photo, second = rng.sample(photos, 2)
    rgb, options = load(photo), dict(subject.options)
    other = subject.app.run(load(second))
    shape = (1, *other.shape)
    row, in_input, in_read_back = faults_in(kind, number, rng)
    app, told = plant(subject, rgb, other, rng, in_input, free=kind == "input")
    later = {}
    if kind.endswith("input"):
        rgb = harmless(app, rgb, options, rng, told)
        saved = {"app_input": app.run(rgb).reshape(shape)}
    else:
        outputs, later = read_back(subject.outputs(app.run(rgb).reshape(shape)), in_read_back, rng)
        if not all(np.isfinite(values).all() for values in outputs.values()):  # any junk gives NaN
            return one_case(kind, subject, photos, rng, number)
        saved = {"app_output": outputs}
    report = trtdebug.diagnose(subject.path, photo, **saved, **options)
    planted = {*told, *later}
    named = {finding.cause for finding in report.findings} or (set() if report.passed else {"failed"})
    confirmed = {finding.cause for finding in report.findings if finding.certainty == "confirmed"}
    words = f"{subject.path.name} {shape} {photo.name} {told} {later or ''} {app.filter}"
    return Outcome(row, planted, named, confirmed - planted, words)


def run(subjects, photos, seed, counts, only=None):
    """Yields an Outcome for each case. `counts` maps a kind of case to how many there are."""
    for kind, total in counts.items():
        for number in range(total) if only is None else only:
            rng = random.Random(f"{seed} {kind} {number}")
            outcome = one_case(kind, rng.choice(subjects), photos, rng, number)
            yield replace(outcome, told=f"#{number} {outcome.told}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--corpus", type=Path, default=ROOT.parent / "shared/corpus")
    parser.add_argument("--models", type=Path, default=ROOT / "models")
    parser.add_argument("--photos", type=Path, help="a folder of photos, in place of the corpus's")
    parser.add_argument("--seed", type=int, default=1)
    defaults = {"input": 510, "healthy input": 150, "output": 150, "healthy output": 50}
    for kind, number in defaults.items():
        parser.add_argument(f"--{kind.replace(' ', '-')}", type=int, default=number, dest=kind, metavar="N")
    arguments = parser.parse_args()
    photos = sorted(
        arguments.photos.iterdir() if arguments.photos else (arguments.corpus / "images").glob("*.jpg")
    )
    counts = {kind: getattr(arguments, kind) for kind in defaults}
    cases, exact, wrong, start = Counter(), Counter(), Counter(), time.process_time()
    for outcome in run(subjects(arguments.corpus, arguments.models), photos, arguments.seed, counts):
        cases[outcome.kind] += 1
        exact[outcome.kind] += outcome.named == outcome.planted
        wrong[outcome.kind] += bool(outcome.wrongly_confirmed)
        if outcome.named != outcome.planted:
            alarm = " WRONGLY CONFIRMED" if outcome.wrongly_confirmed else ""
            print(f"{outcome.kind} {outcome.told}: named {sorted(outcome.named)}{alarm}", flush=True)
    print("\n| Cases | Number | Named exactly | With a wrong `confirmed` cause |\n|---|---|---|---|")
    for kind, number in sorted(cases.items()):
        print(f"| {kind} | {number} | {exact[kind]} ({exact[kind] / number:.1%}) | {wrong[kind]} |")
    alone = [kind for kind in cases if kind.startswith("output")]
    if alone:
        print(f"\nFrom the output alone: {sum(map(exact.get, alone))} of {sum(map(cases.get, alone))}")
    print(f"{time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    main()
