"""A stand-in for TensorRT 8.5 and for the GPU below Polygraphy's real runner, since no engine runs on a CPU.

It evaluates with onnx.reference, has int32 where a model has int64, and has two planted bugs: with a profile
that spans a range, Erf gives zeros, and its parser fails on ReverseSequence in 8.5.1.7's words. FAKE_TENSORRT=broken
makes every result wrong. With FP16, it rounds what a layer reads and writes, unless the layer is told otherwise and the
builder must obey.
"""

import ctypes
import enum
import functools
import os
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.reference
from polygraphy.cuda import cuda

__version__ = "8.5.3.1"
DataType = enum.Enum("DataType", "FLOAT HALF INT32 INT8 BOOL")
float32, float16, int32, int8, bool = DataType
BuilderFlag = enum.IntEnum("BuilderFlag", "FP16 INT8 TF32 OBEY_PRECISION_CONSTRAINTS")
LayerType = enum.Enum("LayerType", "CONSTANT OTHER")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"EXPLICIT_BATCH": 0})
TensorIOMode = enum.Enum("TensorIOMode", "NONE INPUT OUTPUT")
TensorFormat = enum.Enum("TensorFormat", "LINEAR HWC CHW16")
_TYPES = {1: float32, 10: float16, 6: int32, 7: int32, 3: int8, 9: bool}


def nptype(dtype):
    return {float32: np.float32, float16: np.float16, int32: np.int32, int8: np.int8, bool: np.bool_}[dtype]


class ILogger:
    ERROR, WARNING = 1, 2

    def __init__(self, *_):
        pass


Logger = ILogger
IOutputAllocator = type("IOutputAllocator", (), {})


class ILayer:
    precision, stored, type, num_outputs = None, None, LayerType.OTHER, 1

    def __init__(self, node):
        self.name = node.name or f"node_of_{node.output[0]}"

    def get_output(self, at):
        return SimpleNamespace(dtype=float32, is_shape_tensor=False)

    def set_output_type(self, at, dtype):
        self.stored = dtype


def _in_fp16(network, obeys):
    model = onnx.shape_inference.infer_shapes(network.model)
    graph, nodes = model.graph, []
    floats = {v.name for v in (*graph.input, *graph.value_info, *graph.output) if v.type.tensor_type.elem_type == 1}

    def rounding(source, target):
        nodes.append(onnx.helper.make_node("Cast", [source], [f"{target} half"], to=10))
        nodes.append(onnx.helper.make_node("Cast", [f"{target} half"], [target], to=1))
        return target

    for node, layer in zip(graph.node, network.layers, strict=True):
        if not (obeys and layer.precision is float32):
            node.input[:] = [rounding(n, f"{n} {len(nodes)}") if n in floats else n for n in node.input]
        nodes.append(node)
        if (name := node.output[0]) in floats and not (obeys and layer.stored is float32):
            node.output[0] = f"{name} exact"
            rounding(node.output[0], name)
    graph = onnx.helper.make_graph(nodes, "engine", graph.input, graph.output, graph.initializer)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import)


class IBuilderConfig:
    ranged, flags = False, ()

    def add_optimization_profile(self, profile):
        self.ranged = profile.ranged

    def create_timing_cache(self, measured):
        return SimpleNamespace(serialize=lambda: measured + b".")

    def set_timing_cache(self, cache, ignore_mismatch):
        self.get_timing_cache = lambda: cache

    def get_tactic_sources(self):
        return 0

    def set_flag(self, flag):
        assert flag in BuilderFlag
        self.flags += (flag,)


class _Profile:
    ranged = False

    def set_shape(self, name, low, best, high):
        self.ranged |= tuple(low) != tuple(high)


class _Network:
    model = None

    @functools.cached_property
    def layers(self):
        return [ILayer(node) for node in self.model.graph.node]

    @property
    def num_layers(self):
        return len(self.layers)

    def __getitem__(self, at):
        return self.layers[at]

    get_layer = __getitem__

    @property
    def num_inputs(self):
        return len(self.model.graph.input)

    def get_input(self, at):
        value = self.model.graph.input[at]
        shape = [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
        return SimpleNamespace(name=value.name, shape=shape, is_shape_tensor=False)


class Builder:
    create_builder_config, create_optimization_profile = IBuilderConfig, _Profile

    def __init__(self, logger):
        pass

    def create_network(self, flags):
        assert flags == 1, "this release needs EXPLICIT_BATCH"
        return _Network()

    def build_serialized_network(self, network, config):
        obeys = BuilderFlag.OBEY_PRECISION_CONSTRAINTS in config.flags
        return _in_fp16(network, obeys) if BuilderFlag.FP16 in config.flags else network.model, config.ranged


CONCATENATION = (
    "[concatenationLayer.cpp::estimateOutputDims::110] Error Code 4: Internal Error ((Unnamed Layer* 7) "
    "[Concatenation]: all concat input tensors must have the same dimensions except on the concatenation axis (1), "
    "but dimensions mismatched at index 0. Input 0 shape: [2,4,4,8], Input 1 shape: [0,4,4,8])"
)


class OnnxParser:
    num_errors = 1

    def get_error(self, at):
        return "In node 0 (parseGraph): INVALID_NODE: std::bad_alloc"

    def __init__(self, network, logger):
        self.network = network

    def parse(self, data, path):
        self.network.model = onnx.load_from_string(data)
        for tensor in self.network.model.graph.initializer:
            if place := {entry.key: entry.value for entry in tensor.external_data}:
                file = os.path.join(os.path.dirname(path), place["location"])
                tensor.raw_data = np.fromfile(
                    file, np.uint8, int(place["length"]), offset=int(place["offset"])
                ).tobytes()
                tensor.data_location = tensor.DEFAULT
        if refused := any(node.op_type == "ReverseSequence" for node in self.network.model.graph.node):
            print(f"[TRT] [E] 4: {CONCATENATION}", file=sys.stderr, flush=True)
        return not refused

    def parse_from_file(self, path):
        with open(path, "rb") as file:
            return self.parse(file.read(), path)


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, plan):
        return ICudaEngine(*plan)


class ICudaEngine:
    def __init__(self, model, ranged):
        self.model, self.ranged = model, ranged
        self.ports = {
            value.name: value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)
        }
        self.num_io_tensors = len(self.ports)

    def get_tensor_name(self, at):
        return list(self.ports)[at]

    def get_tensor_dtype(self, name):
        return _TYPES[self.ports[name]]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in [value.name for value in self.model.graph.input] else TensorIOMode.OUTPUT

    def get_tensor_format(self, name, profile=0):
        return TensorFormat.LINEAR

    def is_shape_inference_io(self, name):
        return False

    def create_execution_context(self):
        return IExecutionContext(self)


class Erf(onnx.reference.op_run.OpRun):
    def _run(self, x):
        return (np.zeros_like(x),)


class IExecutionContext:
    active_optimization_profile = 0

    def __init__(self, engine):
        self.engine, self.shapes, self.addresses, self.allocators = engine, {}, {}, {}
        self.get_tensor_shape, self.get_tensor_address = self.shapes.get, self.addresses.get
        self.set_input_shape, self.set_tensor_address, self.set_output_allocator = (
            lambda name, value, table=table: not table.update({name: value})
            for table in (self.shapes, self.addresses, self.allocators)
        )

    def execute_async_v3(self, stream):
        engine, feeds = self.engine, {}
        for name, shape in self.shapes.items():
            array = np.empty(shape, nptype(engine.get_tensor_dtype(name)))
            ctypes.memmove(array.ctypes.data, self.addresses[name], array.nbytes)
            feeds[name] = array.astype(onnx.helper.tensor_dtype_to_np_dtype(engine.ports[name]))
        session = onnx.reference.ReferenceEvaluator(engine.model, new_ops=[Erf] * engine.ranged)
        for name, value in zip(session.output_names, session.run(None, feeds), strict=True):
            array = np.array(
                value + (os.environ.get("FAKE_TENSORRT") == "broken"), nptype(engine.get_tensor_dtype(name)), order="C"
            )
            ctypes.memmove(
                self.allocators[name].reallocate_output(name, 0, array.nbytes, 1), array.ctypes.data, array.nbytes
            )
            self.allocators[name].notify_shape(name, array.shape)
        return True


class _HostMemory:
    def __init__(self):
        self.blocks = {}
        self.free = lambda address: self.blocks.pop(address, None)
        self.create_stream = self.stream_synchronize = self.destroy_stream = lambda *_: 1

    def malloc(self, nbytes):
        block = ctypes.create_string_buffer(nbytes or 1)
        self.blocks[ctypes.addressof(block)] = block
        return ctypes.addressof(block)

    def memcpy(self, dst, src, nbytes, kind, stream_ptr=None):
        ctypes.memmove(dst, src, nbytes)


cuda.G_CUDA = _HostMemory()
if driver := sys.modules.get("onnx_reduce_worker.backends.tensorrt.driver"):
    driver.describe_gpu = lambda *_: {"gpu": "a stand-in"}
