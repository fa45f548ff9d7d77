"""The flags that say how INPUT becomes tensors. Each is a field of FeedOptions, which checks its value."""

from __future__ import annotations

import click

from trtdebug.cli.options import group

feed_options = group(
    click.option(
        "--preprocess",
        metavar="PRESET|FILE",
        help="imagenet, keras-tf, keras-caffe, keras-torch, yolo, clip, unit or raw; or an nvinfer, Hugging "
        "Face, timm or trtdebug recipe file. Default: what lies beside the model, or a guess.",
    ),
    click.option(
        "--scale", metavar="A[,B,C]", help="In (pixel * scale - mean) / std. 1/255 may be written so."
    ),
    click.option("--mean", metavar="A[,B,C]", help="In the model's channel order; or Caffe's .binaryproto."),
    click.option("--std", metavar="A[,B,C]", help="In the model's channel order."),
    click.option("--color", metavar="rgb|bgr|gray", help="The channel order that the model takes."),
    click.option("--fit", metavar="stretch|crop|letterbox", help="How an image gets the model's size."),
    click.option(
        "--filter",
        metavar="NAME",
        help="OpenCV's linear, nearest, cubic, area or lanczos; Pillow's pil-bilinear, pil-bicubic, "
        "pil-nearest, pil-lanczos, pil-box or pil-hamming.",
    ),
    click.option(
        "--resize", metavar="N|HxW", help="Fit the image to this size first, then crop to the model's."
    ),
    click.option("--pad", metavar="R[,G,B]", help="The letterbox colour, 0 to 255. Default: 114."),
    click.option("--anchor", metavar="center|corner", help="Where a crop or a letterbox puts the image."),
    click.option(
        "--shape", multiple=True, metavar="[NAME:]1x3x224x224", help="Settle dynamic axes. Repeatable."
    ),
    click.option("--batch", metavar="N", help="The size of a dynamic batch. Default: 1."),
    click.option("--seed", metavar="N", help="For the random data used when no INPUT is given. Default: 0."),
)
