"""The offset scanner against onnx's own parser."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from reducer.graph.weights import inline_weights, model_tensors
from reducer.graph.wire import scan


@st.composite
def tensors(draw):
    dtype = draw(st.sampled_from([np.float32, np.float16, np.int8, np.int64, np.bool_]))
    size = draw(st.sampled_from([0, 3, 255, 256, 1023, 1024, 1500]))
    return numpy_helper.from_array((np.arange(size) % 7).astype(dtype), draw(st.text(max_size=3)))


@st.composite
def graphs(draw, depth=2):
    nodes = [helper.make_node("Constant", [], ["c"], value=t) for t in draw(st.lists(tensors(), max_size=2))]
    if depth and draw(st.booleans()):
        nodes.append(helper.make_node("Loop", ["c"], ["l"], body=draw(graphs(depth - 1))))
    return helper.make_graph(nodes, "g", [], [], draw(st.lists(tensors(), max_size=3)))


@st.composite
def files(draw):
    function = onnx.FunctionProto(name="f", node=draw(graphs(0)).node)
    return helper.make_model(draw(graphs()), functions=[function]).SerializeToString()


def scanned(data, folder):
    (folder / "model.onnx").write_bytes(data)
    model, path = scan(str(folder / "model.onnx"))
    for tensor in model_tensors(model):
        if tensor.external_data and tensor.external_data[0].value == path:
            holder = onnx.ModelProto(graph=onnx.GraphProto(initializer=[tensor]))
            inline_weights(holder, "/")
            tensor.CopyFrom(holder.graph.initializer[0])
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("wire")


@settings(max_examples=100)
@given(files())
def test_it_reads_what_onnx_reads_and_holds_no_large_weight(folder, data):
    assert scanned(data, folder) == onnx.load_from_string(data)
    for tensor in model_tensors(scan(str(folder / "model.onnx"))[0]):
        assert len(tensor.raw_data) < 1024 or tensor.data_type == TensorProto.INT64


@settings(max_examples=400)
@given(files(), st.data())
def test_it_agrees_with_onnx_on_damaged_files(folder, data, choices):
    damaged = bytearray(data)
    # Damage among the weights changes only values, so aim at the bytes around the tags.
    structure = [at for at, byte in enumerate(data) if 7 < byte < 0x7F and byte not in b"<>?@BDEF"] or [0]
    if choices.draw(st.booleans()):
        del damaged[choices.draw(st.integers(0, len(data))) :]
    else:
        for at in choices.draw(st.lists(st.sampled_from(structure), min_size=1, max_size=3)):
            damaged[min(at + choices.draw(st.integers(0, 2)), len(data) - 1)] = choices.draw(st.integers(0, 255))
    try:
        expected = onnx.ModelProto.FromString(bytes(damaged))
    except DecodeError:
        with pytest.raises(DecodeError):
            scanned(damaged, folder)
    else:
        assert scanned(damaged, folder) == expected


def test_packed_floats_are_referred_to_in_place(folder):
    values = np.arange(20_000, dtype=np.float32)
    graph = helper.make_graph([], "g", [], [], [helper.make_tensor("w", TensorProto.FLOAT, values.shape, values)])
    [tensor] = scanned(helper.make_model(graph).SerializeToString(), folder).graph.initializer
    assert tensor.raw_data == values.tobytes()
