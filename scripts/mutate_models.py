"""Feeds damaged copies of Caffe, UFF and TensorFlow files to `inspect` and `convert`.

    python -m scripts.mutate_models CORPUS --cases 10000

Each case must end in a report or in one of our own errors, within seconds. A case's number is its seed, so
`--first N --cases 1` repeats it. Frozen graphs are converted only where TensorFlow is installed.
"""

import argparse
import faulthandler
import random
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from trtdebug.errors import SetupError, TrtdebugError
from trtdebug.jobs.convert import convert
from trtdebug.jobs.inspect_model import inspect_model
from trtdebug.model.importers.caffe.weights import read_mean
from trtdebug.model.load import ModelOptions
from trtdebug.model.wire import fields
from trtdebug.render.document import json_text, report_document

HANG_SECONDS = 30
NUMBERS = b"0 1 2 3 -1 -7 0.5 65536 2147483647 4294967295 1e39 nan".split()
BYTES = [0, 1, 2, 3, 127, 128, 255]


def originals(corpus):
    patterns = ("caffe/**/*.prototxt", "caffe/**/*.caffemodel", "caffe/*.binaryproto", "uff/*.uff", "tf/*.pb")
    return sorted(path for pattern in patterns for path in corpus.glob(pattern))


def structure(data, start, end, depth=0):
    """The places of the bytes that are not weights, which uniform damage would hardly ever hit."""
    try:
        parts = list(fields(data, start, end)) if depth < 8 else []
    except ValueError:
        parts = []
    if not parts:
        return list(range(start, end)) if end - start < 100 else []
    places = []
    for part in parts:
        places += [*range(part.start, part.body), *structure(data, part.body, part.end, depth + 1)]
    return places


def damage_bytes(data, places, chance):
    """Another byte in one of `places`, an end there, or a few bytes more or less."""
    at, kind = chance.choice(places) % len(data), chance.random()
    if kind < 0.8:
        others = [chance.randrange(256), data[at] ^ 1 << chance.randrange(8), data[at] ^ 1]
        return data[:at] + bytes([chance.choice([*BYTES, *others])]) + data[at + 1 :]
    if kind < 0.87:
        return data[:at] or b"\n"
    inserted = chance.choice([b"", b"\xff" * 9, data[at : at + 40]])
    return data[:at] + inserted + data[at + chance.randrange(9) :]


def damage_text(data, chance):
    """Another number, name or setting of the same file in one place, or a line less or more."""
    pattern = chance.choice([rb"(?<=[: ])-?\d[\d.]*", rb"\"[^\"\n]*\"", rb"\w+ *: *[^\s{}]+", rb".*\n"])
    found = list(re.finditer(pattern, data))
    if not found:
        return data
    old, other = chance.choice(found), chance.choice(found)[0]
    new = chance.choice(NUMBERS if pattern.startswith(b"(") else [b"", other, other, old[0] + b" " + other])
    return data[: old.start()] + new + data[old.end() :]


class Mutator:
    def __init__(self, corpus, folder):
        self.files, self.folder, self._places = originals(corpus), folder, {}

    def damaged(self, seed):
        """The original of one case, and its damaged copy."""
        chance = random.Random(seed)
        suffix = chance.choice([".prototxt"] * 4 + [".uff", ".pb"] * 2 + [".caffemodel"])
        suffix = ".binaryproto" if chance.random() < 0.01 else suffix
        original = chance.choice([path for path in self.files if path.suffix == suffix])
        data = original.read_bytes()
        is_text = suffix == ".prototxt"
        if original not in self._places:
            self._places[original] = range(len(data)) if is_text else structure(data, 0, len(data))
        for _ in range(chance.choice([1, 1, 2, 4])):
            if is_text and chance.random() < 0.9:
                data = damage_text(data, chance) or b" "
            else:
                data = damage_bytes(data, self._places[original], chance) or b" "
        copy = self.folder / f"case{suffix}"
        copy.write_bytes(data)
        return original, copy

    def run(self, seed):
        """Whether the case was "accepted" or "refused". Any other outcome is raised."""
        original, copy = self.damaged(seed)
        model, weights = copy, None
        if copy.suffix == ".caffemodel":
            model, weights = original.with_suffix(".prototxt"), copy
        elif copy.suffix == ".prototxt" and original.with_suffix(".caffemodel").exists():
            weights = original.with_suffix(".caffemodel")
        try:
            if copy.suffix == ".binaryproto":
                read_mean(copy)
                return "accepted"
            json_text(report_document(inspect_model(model, ModelOptions(weights))))
            with suppress(SetupError):
                convert(model, self.folder / "case.onnx", weights=weights)
        except TrtdebugError:
            return "refused"
        finally:
            copy.unlink()
        return "accepted"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--cases", type=int, default=10000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    outcomes, slowest = Counter(), (0, 0)
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as folder:
        mutator = Mutator(options.corpus, Path(folder))
        for seed in range(options.first, options.first + options.cases):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            start = time.process_time()
            try:
                outcomes[mutator.run(seed)] += 1
            except Exception:
                outcomes["crashed"] += 1
                print(f"case {seed}: {traceback.format_exc(limit=-3)}", flush=True)
            slowest = max(slowest, (time.process_time() - start, seed))
    print(f"{dict(outcomes)}; the slowest, case {slowest[1]}, took {slowest[0]:.2f} CPU-s")
    sys.exit(bool(outcomes["crashed"]))


if __name__ == "__main__":
    main()
