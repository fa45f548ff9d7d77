"""Times `trtdebug convert` on a generated VGG-16 in Caffe and in UFF: python -m scripts.benchmark_convert"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from scripts.legacy_files import Uff, write_caffemodel

BLOCKS = [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]  # channels, and how many convolutions
DENSE = [(25088, 4096), (4096, 4096), (4096, 1000)]


def vgg_layers():
    """The Caffe type of each layer, and its weights as outputs x inputs x ..., if it has any."""
    random, channels = np.random.default_rng(0), 3
    for outputs, repeats in BLOCKS:
        for _ in range(repeats):
            yield "Convolution", random.random((outputs, channels, 3, 3), np.float32)
            yield "ReLU", None
            channels = outputs
        yield "Pooling", None
    for inputs, outputs in DENSE:
        yield "InnerProduct", random.random((outputs, inputs), np.float32)


def write_caffe(folder):
    settings = {
        "Convolution": "convolution_param { num_output: OUTPUTS kernel_size: 3 pad: 1 }",
        "InnerProduct": "inner_product_param { num_output: OUTPUTS }",
        "Pooling": "pooling_param { kernel_size: 2 stride: 2 }",
        "ReLU": "",
    }
    lines, blobs, bottom = ['input: "data" input_shape { dim: [1, 3, 224, 224] }'], [], "data"
    for number, (kind, weights) in enumerate(vgg_layers()):
        name, text = f"{kind}{number}", settings[kind]
        if weights is not None:
            text = text.replace("OUTPUTS", str(len(weights)))
            blobs.append((name, [weights, np.zeros(len(weights))]))
        lines.append(f'layer {{ name: "{name}" type: "{kind}" bottom: "{bottom}" top: "{name}" {text} }}')
        bottom = name
    (folder / "vgg.prototxt").write_text("\n".join(lines))
    write_caffemodel(folder / "vgg.caffemodel", blobs)


def write_uff(folder):
    uff = Uff()
    x = uff.input([1, 224, 224, 3], "data")
    for kind, weights in vgg_layers():
        if kind == "Convolution":
            kernel = weights.transpose(2, 3, 1, 0)
            x = uff.add("Conv", x, kernel, implicit_padding="same", inputs_orders=("N+C", "+CK"))
        elif kind == "InnerProduct":
            matrix = weights.reshape(weights.shape[::-1])  # as random as a transpose, and not a copy
            x = uff.add("FullyConnected", uff.add("Flatten", x), matrix, inputs_orders=("NC", "CK"))
        elif kind == "Pooling":
            x = uff.add("Pool", x, func="max", kernel=[2, 2], strides=[2, 2], inputs_orders=("N+C",))
        else:
            x = uff.add("Activation", x, func="relu")
        if weights is not None:
            x = uff.add("Binary", x, np.zeros(len(weights), np.float32), func="add")
    uff.write(folder / "vgg.uff", x)


def measure(model, weights):
    start = time.perf_counter()
    command = [sys.executable, "-m", "trtdebug", "convert", model, "-o", model.with_suffix(".onnx")]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"converting {model.name} failed")
    print(
        f"{weights.name}, {weights.stat().st_size / 1e6:.0f} MB: {time.perf_counter() - start:.2f} s, "
        f"{usage.ru_utime + usage.ru_stime:.2f} CPU-s, peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB"
    )


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In another process, since a child inherits its parent's peak memory.
        for write in (write_caffe, write_uff):
            writer = multiprocessing.Process(target=write, args=(folder,))
            writer.start()
            writer.join()
        measure(folder / "vgg.prototxt", folder / "vgg.caffemodel")
        measure(folder / "vgg.uff", folder / "vgg.uff")


if __name__ == "__main__":
    main()
