"""A `tensorrt` module of any generation, whose engines run on the CPU. It proves plumbing, not numerics.

FAKE_FAULT in the environment plants a fault: "abort", "slow", "unstable", "terse" (no layer details),
"no-kernel", "no-shape" (an output's rank is unknown), or
"fusion:TENSOR" (the outputs are wrong unless that tensor is one of them).
"""

import json
import os
import struct
import time
import uuid
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.fakes import cuda
from trtdebug.model.load import load_model
from trtdebug.model.precision import is_quantised, node_precisions
from trtdebug.model.widen import widen
from trtdebug.runners.emulated import Emulated

VERSIONS = {"8.5": "8.5.2.2", "8.6": "8.6.2", "10": "10.3.0", "11": "11.1.0", "rtx": "1.4.0.76"}
TYPES = {
    "float32": "FLOAT",
    "float16": "HALF",
    "int32": "INT32",
    "int64": "INT64",
    "bool": "BOOL",
    "uint8": "UINT8",
}
FORMATS = {"fp16": "Half", "bf16": "BFloat16", "int8": "Int8"}
HEADER = 64
# Each flag's bit. 11 has moved the one that it kept.
NETWORK_FLAGS = {
    "8.5": {"EXPLICIT_BATCH": 0},
    "8.6": {"EXPLICIT_BATCH": 0},
    "10": {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
    "11": {"STRONGLY_TYPED": 0},
    "rtx": {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
}


def fault():
    return os.environ.get("FAKE_FAULT", "")


def named(name):
    return SimpleNamespace(name=name)


def fill(namespace, generation):
    """Make the module whose globals are `namespace` a TensorRT of that generation."""
    old = generation.startswith("8.")
    bf16 = [] if old else ["BF16"]
    flags = ["TF32", "GPU_FALLBACK"] + (
        [] if generation == "11" else ["FP16", "INT8", *bf16, "OBEY_PRECISION_CONSTRAINTS"]
    )
    types = ["FLOAT", "HALF", *bf16]
    namespace.update(
        __version__=VERSIONS[generation],
        ILogger=type("ILogger", (), {"ERROR": 1, "WARNING": 2}),
        IOutputAllocator=type("IOutputAllocator", (), {}),
        ICudaEngine=Engine,
        BuilderFlag=IntEnum("BuilderFlag", flags),
        DataType=IntEnum("DataType", types),
        NetworkDefinitionCreationFlag=SimpleNamespace(**NETWORK_FLAGS[generation]),
        ProfilingVerbosity=SimpleNamespace(DETAILED=2),
        LayerInformationFormat=SimpleNamespace(JSON=1),
        MemoryPoolType=SimpleNamespace(WORKSPACE=0),
        Builder=lambda logger: Builder(logger, generation),
        Runtime=lambda logger: Runtime(logger, generation),
        OnnxParser=Parser,
        init_libnvinfer_plugins=lambda logger, space: True,
    )
    if old:
        namespace["UffParser"] = object
    else:
        namespace["IProgressMonitor"] = type("IProgressMonitor", (), {})


class UnknownRank:
    """The Dims that TensorRT gives for a shape that it cannot work out."""

    def __len__(self):
        return -1

    def __getitem__(self, index):
        raise IndexError


class Parser:
    def __init__(self, network, logger):
        self.network, self.errors = network, []

    def parse_from_file(self, path):
        model = self.network.model = load_model(path)
        self.network.inputs = [
            SimpleNamespace(
                name=s.name, is_shape_tensor=False, shape=[n if isinstance(n, int) else -1 for n in s.shape]
            )
            for s in model.inputs
        ]
        self.network.layers = [Layer(node) for node in model.graph.node]
        self.network.num_inputs, self.network.num_layers = len(model.inputs), len(model.graph.node)
        self.errors = [(i, node) for i, node in enumerate(model.graph.node) if node.op_type == "Det"]
        self.num_errors = len(self.errors)
        return not self.errors

    def get_error(self, index):
        place, node = self.errors[index]
        return SimpleNamespace(
            node=lambda: place, desc=lambda: f"No importer registered for op: {node.op_type}"
        )


class Layer:
    precision = None

    def __init__(self, node):
        self.name, self.type, self.num_outputs = node.name, named(node.op_type), len(node.output)
        self.outputs = [SimpleNamespace(name=name, dtype=named("FLOAT")) for name in node.output]
        self.get_output = self.outputs.__getitem__

    def set_output_type(self, place, dtype):
        pass


class Config:
    progress_monitor = None

    def __init__(self):
        self.flags, self.profile, self.timing = {"TF32"}, {}, b""

    def set_flag(self, flag):
        self.flags.add(flag.name)

    def clear_flag(self, flag):
        self.flags.discard(flag.name)

    def set_memory_pool_limit(self, pool, size):
        pass

    def add_optimization_profile(self, profile):
        self.profile = profile.shapes

    def create_timing_cache(self, data):
        return SimpleNamespace(serialize=lambda: data + b"timed")

    def set_timing_cache(self, cache, ignore_mismatch):
        return True


class Builder:
    num_DLA_cores = 0
    create_builder_config = Config

    def __init__(self, logger, generation):
        self.logger, self.generation = logger, generation

    def create_network(self, flags):
        bits = NETWORK_FLAGS[self.generation]
        given = {name for name, bit in bits.items() if flags >> bit & 1}
        assert flags == sum(1 << bits[name] for name in given), "no such flag"
        assert ("EXPLICIT_BATCH" in given) == self.generation.startswith("8."), "only 8.x takes that flag"
        network = SimpleNamespace(strong="STRONGLY_TYPED" in given or self.generation in ("11", "rtx"))
        network.get_input, network.get_layer = lambda i: network.inputs[i], lambda i: network.layers[i]
        return network

    def create_optimization_profile(self):
        shapes = {}
        return SimpleNamespace(shapes=shapes, set_shape=lambda name, *range_: shapes.update({name: range_}))

    def build_serialized_network(self, network, config):
        if fault() == "abort":
            os.abort()
        if fault() == "slow":
            Path(os.environ["FAKE_FOLDER"], "building").touch()
            time.sleep(120)
        if fault() == "no-kernel":
            return self.logger.log(1, "Could not find any implementation for node conv1.")
        if network.strong and config.flags - {"TF32", "GPU_FALLBACK"}:
            return self.logger.log(1, "!config.getFlag(BuilderFlag::kFP16)")
        if config.progress_monitor:
            config.progress_monitor.phase_start("Building engine", None, 1)
            assert config.progress_monitor.step_complete("Building engine", 0)
            config.progress_monitor.phase_finish("Building engine")
        precision = next((p for p in ("int8", "bf16", "fp16", "tf32") if p.upper() in config.flags), "fp32")
        tensors = [*network.inputs, *(tensor for layer in network.layers for tensor in layer.outputs)]
        settings = {
            "generation": self.generation,
            "precision": precision,
            "profile": config.profile,
            "pinned": [layer.name for layer in network.layers if layer.precision],
            "scales": {t.name: t.dynamic_range[1] / 127 for t in tensors if hasattr(t, "dynamic_range")},
        }
        if network.strong and (settings["pinned"] or settings["scales"]):
            return self.logger.log(1, "setPrecision cannot be called for a strongly typed network")
        if not network.strong and is_quantised(network.model) and "INT8" not in config.flags:
            return self.logger.log(1, "Int8 precision has been set for a layer, but int8 is not configured")
        text = json.dumps(settings).encode()
        header = struct.pack("<4sIIIQ", b"ptrt", 0, 232, len(text), 0).ljust(HEADER, b"\0")
        return header + text + network.model.path.read_bytes()


class Runtime:
    def __init__(self, logger, generation):
        self.logger, self.generation = logger, generation

    def deserialize_cuda_engine(self, plan):
        assert cuda.is_current()
        end = HEADER + struct.unpack_from("<I", plan, 12)[0]
        settings = json.loads(plan[HEADER:end]) if end > HEADER else {}
        if settings.get("generation") != self.generation or plan[8] != 232:
            return self.logger.log(1, "Serialization assertion failed. Version tag does not match.")
        path = Path(os.environ["FAKE_FOLDER"], f"{uuid.uuid4()}.onnx")
        path.write_bytes(plan[end:])
        return Engine(load_model(path), settings)


class Engine:
    num_io_tensors = 0
    has_implicit_batch_dimension = False
    num_optimization_profiles = 1

    def __init__(self, model, settings):
        specs = [*model.inputs, *model.outputs]
        if settings["precision"] == "fp16":  # weak typing follows the pins, not the graph's types
            model = widen(model)
            del model.proto.metadata_props[:]
        self.model, self.settings, self.specs = model, settings, {spec.name: spec for spec in specs}
        self.num_io_tensors, self.inputs = len(specs), [spec.name for spec in model.inputs]
        self.runner = Emulated(
            model, settings["precision"], keep=settings["pinned"], scales=settings["scales"] or None
        )

    def dtype(self, name):
        narrowed = self.settings["generation"].startswith("8.") and self.specs[name].dtype == np.int64
        return np.dtype("int32") if narrowed else self.specs[name].dtype

    def get_tensor_name(self, index):
        return list(self.specs)[index]

    def get_tensor_mode(self, name):
        return named("INPUT" if name in self.inputs else "OUTPUT")

    def get_tensor_shape(self, name):
        return [axis if isinstance(axis, int) else -1 for axis in self.specs[name].shape or [-1]]

    def get_tensor_dtype(self, name):
        return named(TYPES[self.dtype(name).name])

    def get_tensor_format(self, name):
        return named("LINEAR")

    def get_tensor_location(self, name):
        return named("DEVICE")

    def get_tensor_profile_shape(self, name, profile):
        return self.settings["profile"][name]

    def create_engine_inspector(self):
        """A ReLU is fused into the node before it."""
        plan = node_precisions(self.model, self.settings["precision"], self.settings["pinned"])
        layers = []
        for node in self.model.graph.node:
            fused = layers.pop()["Name"] + " + " if node.op_type == "Relu" and layers else ""
            precision = "int8" if node.op_type == "QuantizeLinear" else plan[node.name]
            outputs = [
                {"Name": name, "Format/Datatype": FORMATS.get(precision, "Float")} for name in node.output
            ]
            layers.append({"Name": fused + node.name, "LayerType": node.op_type, "Outputs": outputs})
        text = json.dumps({"Layers": [x["Name"] for x in layers] if fault() == "terse" else layers})
        return SimpleNamespace(get_engine_information=lambda form: text)

    def create_runtime_config(self):
        kernels = SimpleNamespace(serialize=lambda: b"kernels", deserialize=lambda data: data == b"kernels")
        return SimpleNamespace(create_runtime_cache=lambda: kernels, set_runtime_cache=lambda cache: True)

    def create_execution_context(self, config=None):
        return Execution(self)


class Execution:
    def __init__(self, engine):
        self.engine, self.shapes, self.addresses, self.allocators, self.runs = engine, {}, {}, {}, 0
        self.latest = None, None

    def set_input_shape(self, name, shape):
        self.shapes[name] = tuple(shape)
        return True

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator

    def get_tensor_shape(self, name):
        if name in self.engine.inputs:
            return self.shapes.get(name) or self.engine.get_tensor_shape(name)
        if fault() == "no-shape":
            return UnknownRank()
        if any(node.op_type == "NonZero" and name in node.output for node in self.engine.model.graph.node):
            return 2, -1
        return self.compute()[name].shape

    def view(self, address, name, shape):
        dtype = self.engine.dtype(name)
        return cuda.allocations[address][: int(np.prod(shape)) * dtype.itemsize].view(dtype).reshape(shape)

    def compute(self):
        feeds = {n: self.view(self.addresses[n], n, self.get_tensor_shape(n)) for n in self.engine.inputs}
        key = [(values.shape, values.tobytes()) for values in feeds.values()]
        if key != self.latest[0]:
            self.latest = key, self.engine.runner.run(feeds)
        return self.latest[1]

    def execute_async_v3(self, stream):
        assert cuda.is_current()
        self.runs += 1
        outputs = dict(self.compute())
        first = next(iter(outputs))
        if fault() == "unstable" and self.runs > 6:
            outputs[first] = outputs[first] * (1 + 0.01 * self.runs)
        if fault().startswith("fusion:") and fault()[7:] not in outputs:
            outputs[first] = outputs[first] * 1.2
        for name, values in outputs.items():
            address = self.addresses.get(name)
            if name in self.allocators:
                allocator, request = self.allocators[name], (name, 0, values.size * 8, 256)
                if self.engine.settings["generation"].startswith("8."):
                    address = allocator.reallocate_output(*request)
                else:
                    address = allocator.reallocate_output_async(*request, stream)
                allocator.notify_shape(name, values.shape)
            self.view(address, name, values.shape)[...] = values
        return True
