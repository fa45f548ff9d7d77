"""The layers of a prototxt's test phase, connected by tensors that are each written once."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Collection, Iterator

from trtdebug.errors import InputError
from trtdebug.model.importers.builder import Shape, declared_axes, unique_name
from trtdebug.text import suggestion

_DATA_LAYERS = {"annotateddata", "data", "dummydata", "hdf5data", "imagedata", "memorydata", "windowdata"}
_EVALUATION_LAYERS = {"accuracy", "detectionevaluate", "hdf5output", "silence"}
_PICTURE_AXES = ("batch", "channels", "height", "width")


@dataclass
class Layer:
    """`name` is unique, and `bottoms` and `tops` name one writing of a blob each."""

    name: str
    kind: str
    settings: Any
    bottoms: list[str]
    tops: list[str]


@dataclass
class Net:
    inputs: dict[str, Shape | None] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    data_layers: list[Any] = field(default_factory=list)


def kind_of(layer: Any) -> str:
    """The type, spelled alike for INNER_PRODUCT and InnerProduct."""
    return layer.type.replace("_", "").lower()


def inference_net(path: Path, message: Any) -> Net:
    net = Net(_declared_inputs(path, message))
    computing: list[Any] = []
    silenced: set[str] = set()
    labels: set[str] = set()  # a data layer's further tops, and what is computed from those alone
    for layer in _test_phase(path, message):
        kind = kind_of(layer)
        if kind == "input":
            net.inputs.update(_input_layer(layer))
        elif kind in _DATA_LAYERS or (kind == "python" and not layer.bottom):
            net.data_layers.append(layer)
            net.inputs.update(dict.fromkeys(layer.top))
            labels.update(layer.top[1:])
        elif kind in _EVALUATION_LAYERS or kind.endswith("loss"):
            silenced.update(layer.bottom if kind == "silence" else ())
        elif layer.bottom and labels.issuperset(layer.bottom):
            labels.update(layer.top)
            net.inputs.update(dict.fromkeys(layer.top))
        else:
            computing.append(layer)
    net.layers = _connect(path, computing, net.inputs)
    read = {*silenced, *(name for layer in net.layers for name in layer.bottoms)}
    net.outputs = [top for layer in net.layers for top in layer.tops if top not in read]
    return net


def _test_phase(path: Path, message: Any) -> Iterator[Any]:
    for number, layer in enumerate((*message.layer, *message.layers), 1):
        if not _in_test_phase(layer, message.state):
            continue
        if not kind_of(layer):
            raise InputError(
                f"{path}: layer {layer.name or number} has no type",
                "if the file is from 2013 or earlier, renew it with Caffe's upgrade_net_proto_text",
            )
        yield layer


def _in_test_phase(layer: Any, state: Any) -> bool:
    def met(rule: Any) -> bool:
        stages = set(state.stage)
        staged = stages.issuperset(rule.stage) and stages.isdisjoint(rule.not_stage)
        return rule.phase == rule.TEST and rule.min_level <= state.level <= rule.max_level and staged

    return any(map(met, layer.include)) if layer.include else not any(map(met, layer.exclude))


def _declared_inputs(path: Path, message: Any) -> dict[str, Shape | None]:
    sizes = message.input_dim
    in_fours = [sizes[start : start + 4] for start in range(0, len(sizes), 4)]
    shapes = [shape.dim for shape in message.input_shape] or in_fours
    if len(sizes) % 4 or len(shapes) not in (0, len(message.input)):
        raise InputError(f"{path}: each input needs one input_shape, or four input_dim")
    return {name: _shape(shapes[n]) if shapes else None for n, name in enumerate(message.input)}


def _input_layer(layer: Any) -> dict[str, Shape | None]:
    shapes = [_shape(shape.dim) for shape in layer.input_param.shape] or [None]
    return {top: shapes[min(place, len(shapes) - 1)] for place, top in enumerate(layer.top)}


def _shape(sizes: Any) -> Shape | None:
    """A size of 0 or less is dynamic."""
    if len(sizes) != 4:
        return declared_axes(sizes, smallest=1) or None
    return tuple(size if size > 0 else name for size, name in zip(sizes, _PICTURE_AXES))


def _connect(path: Path, layers: list[Any], inputs: dict[str, Shape | None]) -> list[Layer]:
    """Give each writing of a blob a name of its own. The last keeps the blob's name, as in Caffe."""
    writers_to_come: dict[str, list[Any]] = {}  # by blob, with the next one last
    for layer in reversed(layers):
        for top in layer.top:
            writers_to_come.setdefault(top, []).append(layer)
    latest = {name: name for name in inputs}  # the tensor that each blob's name means so far
    tensor_names = dict.fromkeys([*inputs, *writers_to_come], 1)
    layer_names: dict[str, int] = {}
    connected = []
    for layer in layers:
        name = unique_name(layer.name or layer.type, layer_names)
        _check_blobs(path, name, layer, latest)
        bottoms, tops = [latest[bottom] for bottom in layer.bottom], []
        for top in layer.top:
            later = writers_to_come[top]
            later.pop()
            latest[top] = top
            if later or top in inputs:
                fallback = f"{top}/before_{later[-1].name}" if later else f"{top}/after_{name}"
                latest[top] = unique_name(fallback if name in tensor_names else name, tensor_names)
            tops.append(latest[top])
        connected.append(Layer(name, kind_of(layer), layer, bottoms, tops))
    return connected


def _check_blobs(path: Path, name: str, layer: Any, written: Collection[str]) -> None:
    for bottom in layer.bottom:
        if bottom not in written:
            message = f"{path}: layer {name} reads {bottom}, which no input or earlier layer gives"
            raise InputError(message, suggestion(bottom, written) if written else "declare the input")
    if not layer.top or not all(layer.top):
        raise InputError(f"{path}: layer {name} has no top")
