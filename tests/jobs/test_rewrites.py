"""Each rewrite against the operator itself: on ONNX Runtime's kernel or, where it has none, on onnx's evaluator."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.save import WeightsFile, write_model
from reducer.jobs.workaround.rewrites import (
    LIBRARY,
    attention,
    blocks,
    fused,
    grouped_attention,
    mathematics,
    quantised,
    quantised_layers,
)
from reducer.jobs.workaround.rewrites.wider import in_wider_type
from reducer.jobs.workaround.rewrites.writer import Sheet
from reducer.tracing.trace import Trace
from tests.helpers import evaluate, parse

RNG = np.random.default_rng(0)
MS = "com.microsoft."
INT4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
# The other operators of the library are tested in test_spellings.py.
MODULES = (attention, fused, grouped_attention, mathematics, quantised, quantised_layers)
LISTED = {key for module in MODULES for key in module.REWRITES} | blocks.ALTERNATIVES.keys()


def f(*shape, dtype=np.float32):
    return np.asarray(RNG.standard_normal(shape), dtype)


def n(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(RNG.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def u(*shape):
    return n(np.uint8, *shape)


def s(*shape):
    return np.asarray(RNG.uniform(0.01, 0.03, shape), np.float32)


def small(*shape):
    """Full-range int8 weights saturate in some CPUs' kernels."""
    return np.asarray(n(np.int8, *shape) // 2)


def one_node(call, values, opset, fed):
    """The first `fed` values are inputs, and the others weights. None leaves an input out."""
    outputs, _, op = call.rpartition("=>")
    names = ['""' if value is None else f"x{at}" for at, value in enumerate(values)]
    model = parse(f"g () => () {{ {outputs or 'y'} = {op}({', '.join(names)}) }}", opset, ', "com.microsoft": 1')
    given = [(name, np.asarray(value)) for name, value in zip(names, values, strict=True) if value is not None]
    for name, value in given[:fed]:
        dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, dtype, value.shape))
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in given[fed:])
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.graph.node[0].output if name)
    return model, dict(given[:fed])


def rewritten(runner, folder, model, rewrite=None):
    case = Case.of(model)
    sheet = Sheet(Candidate(case, Trace(runner, case)), {})
    (place,) = sheet.draft.places.values()
    if not sheet.replace(place, rewrite or LIBRARY[place.node.domain, place.node.op_type][-1]):
        assert sheet.draft.model == model
        return None
    sheet.sort()
    write_model(sheet.draft.case(), folder / "after.onnx", WeightsFile(folder / "after.data"), 1 << 30)
    after = onnx.load(folder / "after.onnx")
    onnx.shape_inference.infer_shapes(after, check_type=True, strict_mode=True)
    return after


EXACT = [
    ("y, s, z =>DynamicQuantizeLinear", [f(40, 30)], 11),
    ("y, s, z =>DynamicQuantizeLinear", [np.abs(f(9))], 20),
    ("y, s, z =>DynamicQuantizeLinear", [-np.abs(f(9))], 13),
    ("y, s, z =>DynamicQuantizeLinear", [np.zeros(3, np.float32)], 13),
    ("QuantizeLinear", [3 * f(50, 4), s(), u()], 11),
    ("QuantizeLinear", [np.arange(-9, 9, dtype=np.float32), np.float32(2)], 13),
    ("QuantizeLinear<axis=-3>", [3 * f(2, 3, 4, 5), s(3), small(3)], 19),
    (f"{MS}QuantizeLinear", [900 * f(50), s(), n(np.uint16)], 13),
    ("DequantizeLinear", [u(5, 4), s(1), u(1)], 11),
    ("DequantizeLinear<axis=0>", [small(3, 4), s(3), small(3)], 13),
    (f"{MS}DequantizeLinear", [n(np.int16, 9), s(), n(np.int16)], 13),
    ("MatMulInteger", [u(2, 3, 200), small(200, 5), u(), small(5)], 11),
    ("MatMulInteger", [u(3, 20), u(20, 5)], 13),
    ("ConvInteger<pads=[1,2,0,1], strides=[2,1], group=2>", [u(1, 4, 6, 6), u(6, 2, 3, 3), u(), u()], 13),
    ("QLinearMatMul", [u(3, 8), s(), u(), small(8, 5), s(5), small(5), 9 * s(), u()], 13),
    ("QLinearConv<pads=[1,1]>", [u(1, 2, 6), s(), u(), small(3, 2, 3), s(3), np.zeros(3, np.int8), 9 * s(), u(),
                                 np.int32([900, -70, 0])], 13),
    (f"{MS}QLinearAdd", [u(9, 4), s(), u(), u(4), s(), u(), 2 * s(), u()], 13),
    (f"{MS}QLinearMul", [small(9, 4), s(), small(), small(4), s(), small(), s(), small()], 11),
    (f"{MS}QLinearSigmoid", [u(40), s(), u(), np.float32(1 / 256), np.uint8(0)], 13),
    (f"{MS}QLinearLeakyRelu<alpha=0.2>", [small(40), s(), small(), s(), small()], 17),
    (f"{MS}QLinearGlobalAveragePool", [u(2, 3, 4, 5), s(), u(), s(), u()], 13),
    (f"{MS}QLinearGlobalAveragePool<channels_last=1>", [u(2, 3, 4, 5), s(), u(), s(), u()], 18),
    (f"{MS}QLinearAveragePool<kernel_shape=[2, 3], pads=[1, 0, 0, 1]>", [u(1, 2, 5, 5), s(), u(), s(), u()], 13),
    (f"{MS}QLinearSoftmax<axis=1, opset=13>", [u(2, 5, 3), s(), u(), np.float32(1 / 256), np.uint8(0)], 13),
    (f"{MS}QLinearSoftmax<axis=1, opset=11>", [u(2, 5, 3), s(), u(), np.float32(1 / 256), np.uint8(0)], 11),
    (f"{MS}QLinearConcat<axis=1>", [s(), u(), u(2, 3), s(), u(), u(2, 5), s(), u()], 13),
    (f"{MS}QLinearWhere", [f(9) > 0, u(9), s(), u(), u(9), s(), u(), s(), u()], 13),
    (f"{MS}QGemm<transB=1>", [u(3, 8), s(), u(), small(5, 8), s(5), small(5), np.int32([900] * 5), 9 * s(), u()], 13),
    *(("BitwiseNot", [n(dtype, 9)], 18) for dtype in (np.int64, np.uint32)),
    *((f"Bitwise{op}", [n(dtype, 30, 4), n(dtype, 4)], 18)
      for op in ("And", "Or", "Xor") for dtype in (np.uint8, np.int32, np.uint32, np.int64)),
]  # fmt: skip
MASK = np.int32([[1, 1, 1], [1, 1, 0]])


def grouped(attributes, new, past, lengths, *more, packed=False):
    """Four heads in two groups. `lengths` counts each sequence's tokens, the new ones included."""
    batch = len(lengths)
    sides = [f(batch, new, 256), None, None] if packed else [f(batch, new, size) for size in (128, 64, 64)]
    cache = [None if past is None else f(batch, 2, past, 32) for _ in range(2)]
    call = f"y, k, v =>{MS}GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>"
    return call, [*sides, *cache, np.int32(lengths) - 1, np.int32(max(lengths)), *more], 21


CLOSE = [
    grouped("", 3, None, [3, 3]),
    grouped("", 3, 0, [3]),
    grouped(", scale=0.4", 1, 4, [5, 3]),
    grouped(", softcap=2.0", 3, 4, [7], packed=True),
    grouped("", 1, 9, [4, 6]),
    grouped(", local_window_size=2", 3, 4, [7]),
    grouped(", do_rotary=1", 1, 4, [5, 2], f(9, 16), f(9, 16), packed=True),
    grouped(", do_rotary=1, rotary_interleaved=1", 4, 0, [4, 4], f(9, 8), f(9, 8)),
    grouped(", do_rotary=1", 2, 3, [5], f(9, 16), f(9, 16), np.int64([[7, 1]])),
    grouped("", 2, 3, [5], None, None, None, f(1, 4, 2, 5), f(4)),
    grouped(", smooth_softmax=1", 2, 3, [5]),
    grouped(", causal=0", 2, 3, [5]),
    (f"{MS}QGemm<transA=1, alpha=0.5>", [u(8, 3), s(), u(), small(8, 5), s(), small(), np.int32([70] * 5)], 13),
    (f"{MS}GatherBlockQuantized<block_size=16>", [u(5, 24), MASK + 2, s(5, 3), u(5, 2)], 21),
    (f"{MS}GatherBlockQuantized<block_size=16, bits=8>", [u(5, 32), MASK + 2, s(5, 2)], 21),
    (f"{MS}GatherBlockQuantized<block_size=16>", [(small(5, 32) // 8).astype(INT4), MASK + 2, s(5, 2)], 21),
    (f'{MS}FusedConv<activation="Relu", pads=[1, 1, 1, 1]>', [f(1, 2, 4, 4), f(3, 2, 3, 3), f(3), f(1, 3, 4, 4)], 13),
    (f'{MS}FusedConv<activation="Clip", activation_params=[0.0, 1.5]>', [f(1, 2, 4, 4), f(3, 2, 3, 3)], 13),
    (f'{MS}FusedConv<activation="HardSigmoid", activation_params=[0.1, 0.4]>', [f(1, 2, 4), f(3, 2, 3)], 13),
    (f'{MS}FusedGemm<activation="LeakyRelu", activation_alpha=0.3, alpha=2.0, transB=1>', [f(3, 4), f(5, 4), f(5)], 13),
    (f"{MS}MatMulIntegerToFloat", [u(3, 8), small(8, 5), s(), s(5), u(), small(5), f(5)], 13),
    (f"{MS}DynamicQuantizeMatMul", [f(2, 3, 8), small(8, 5), s(), None, f(5)], 13),
    (f"{MS}MatMulNBits<K=40, N=3, bits=4, block_size=16>", [f(2, 40), u(3, 3, 8), s(9), u(6)], 17),
    (f"{MS}MatMulNBits<K=32, N=3, bits=4, block_size=16>", [f(2, 32), u(3, 2, 8), s(3, 2), None, None, f(3)], 17),
    (f"{MS}Gelu", [3 * f(20)], 11),
    (f"{MS}BiasGelu", [f(3, 4), f(4)], 13),
    (f"{MS}FastGelu", [3 * f(3, 4), f(4)], 20),
    (f"{MS}QuickGelu<alpha=1.5>", [f(20)], 13),
    (f"{MS}FusedMatMul<transA=1, transB=1, alpha=0.5>", [f(2, 4, 3), f(5, 4)], 13),
    (f'y, "", "", t =>{MS}SkipLayerNormalization', [f(2, 3, 8), f(2, 3, 8), f(8), f(8), f(8)], 12),
    (f"{MS}SkipLayerNormalization<epsilon=0.1>", [f(2, 3, 8), f(3, 8), f(8)], 18),
    (f"{MS}SkipSimplifiedLayerNormalization<epsilon=0.1>", [f(2, 3, 8), f(2, 3, 8), f(8), f(8)], 18),
    ("SimplifiedLayerNormalization<axis=1>", [f(2, 3, 8), f(3, 8)], 14),
    (f"{MS}Attention<num_heads=2>", [f(2, 3, 8), f(8, 24), f(24)], 12),
    (f"{MS}Attention<num_heads=2>", [f(2, 3, 8), f(8, 24), f(24), np.int32([3, 2])], 12),
    (f"{MS}Attention<num_heads=2, scale=0.3>", [f(2, 3, 8), f(8, 24), f(24), MASK, None, f(2, 2, 3, 3)], 17),
    (f"{MS}Attention<num_heads=2, qkv_hidden_sizes=[4, 4, 8]>", [f(2, 3, 8), f(8, 16), f(16), MASK], 18),
    (f"y, p =>{MS}Attention<num_heads=2, unidirectional=1>", [f(2, 3, 8), f(8, 24), f(24), None, f(2, 2, 2, 2, 4)], 14),
    (f"{MS}QAttention<num_heads=2>", [u(2, 3, 8), small(8, 24), f(24), s(), s(24), MASK, u(), small(24)], 13),
    (
        f"y, m =>{MS}QEmbedLayerNormalization",
        [MASK + 2, MASK, u(5, 8), u(4, 8), u(2, 8), u(8), u(8), MASK, *s(5), *u(5)],
        13,
    ),
    (f"{MS}MultiHeadAttention<num_heads=2>", [f(2, 4, 8), f(2, 3, 8), f(2, 3, 4), f(20), MASK], 17),
    (f"{MS}MultiHeadAttention<num_heads=2>", [f(2, 4, 8), f(2, 2, 3, 4), f(2, 2, 3, 4)], 17),
    (
        f"y, k, v =>{MS}MultiHeadAttention<num_heads=2, unidirectional=1>",
        [f(2, 3, 8), f(2, 3, 8), f(2, 3, 8), None, None, None, f(2, 2, 5, 4), f(2, 2, 5, 4)],
        17,
    ),
    (f"y, m =>{MS}EmbedLayerNormalization", [MASK + 2, MASK, f(5, 8), f(4, 8), f(2, 8), f(8), f(8), MASK], 11),
    (f"y, m, t =>{MS}EmbedLayerNormalization", [MASK, None, f(5, 8), f(4, 8), None, f(8), f(8), None, MASK + 1], 17),
    (f"{MS}RotaryEmbedding", [f(2, 3, 16), np.int64([2]), f(9, 4), f(9, 4)], 17),
    (f"{MS}RotaryEmbedding<interleaved=1>", [f(2, 2, 3, 8), MASK.astype(np.int64), f(9, 4), f(9, 4)], 13),
    (f"{MS}RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>", [f(2, 3, 16), np.int64([1]), f(9, 2), f(9, 2)], 18),
    *(("Det", [f(2, size, size)], 13) for size in (1, 2, 3, 4)),
    ("DFT<onesided=1>", [f(2, 3, 8, 1)], 20),
    ("DFT<inverse=1>", [f(2, 6, 3, 2)], 17),
    ("DFT", [f(2, 6, 3, 2), np.int64(8), np.int64(1)], 20),
    ("DFT", [f(2, 6, 1), np.int64(4)], 17),
]


@pytest.mark.parametrize(
    ("call", "values", "opset", "exact"), [(*c, True) for c in EXACT] + [(*c, False) for c in CLOSE]
)
def test_a_rewrite_computes_what_the_kernel_does(call, values, opset, exact, runner, tmp_path):
    model, feeds = one_node(call, values, opset, fed=0 if "GatherBlock" in call else 1)  # Its table must be a weight.
    after = rewritten(runner, tmp_path, model)
    assert not {(node.domain, node.op_type) for node in after.graph.node} & LISTED
    actual, tolerance = evaluate(after, feeds), 0 if exact else 2e-5
    for name, expected in evaluate(model, feeds).items():
        np.testing.assert_allclose(actual[name], expected, tolerance, tolerance, strict=True)
        assert not exact or np.array_equal(actual[name], expected)


@pytest.mark.parametrize(
    ("call", "values"),
    [
        ("K=40, N=3, bits=4, block_size=16", [f(2, 40), u(3, 3, 8), s(9), u(6)]),
        ("K=32, N=5, bits=4, block_size=16", [f(2, 32), u(5, 2, 8), s(5, 2), None, None, f(5)]),
        ("K=32, N=3, bits=8, block_size=32", [f(2, 32), u(3, 1, 32), s(3)]),
    ],
)
def test_weights_of_a_few_bits_keep_their_size_from_opset_21(call, values, runner, tmp_path):
    model, feeds = one_node(f"{MS}MatMulNBits<{call}>", values, 21, fed=1)
    after = rewritten(runner, tmp_path, model, LIBRARY["com.microsoft", "MatMulNBits"][0])
    assert max(len(each.t.raw_data) for node in after.graph.node for each in node.attribute) <= values[1].nbytes
    np.testing.assert_allclose(evaluate(after, feeds)["y"], evaluate(model, feeds)["y"], 2e-5, 2e-5)


def test_every_rewrite_is_tested():
    tested = {call.rpartition("=>")[2].partition("<")[0] for call, *_ in EXACT + CLOSE}
    assert tested == {f"{domain}.{op}".lstrip(".") for domain, op in LISTED}


@pytest.mark.parametrize(
    ("call", "values"),
    [
        ("Where", [f(9) > 0, f(9) > 0, f(9) > 0]),
        ("Max", [n(np.int16, 9), n(np.int16, 9)]),
        ("ArgMax", [n(np.uint32, 9)]),
        ("Mul", [n(np.int8, 9), n(np.int8, 9)]),
        ("Sub", [u(9), u(9)]),
        ("Add", [f(9, dtype=np.float16), f(9, dtype=np.float16)]),
    ],
)
def test_a_wider_type_gives_the_same_bits(call, values, runner, tmp_path):
    model, feeds = one_node(call, values, 20, fed=3)
    actual = evaluate(rewritten(runner, tmp_path, model, in_wider_type), feeds)["y"]
    np.testing.assert_array_equal(actual, ReferenceEvaluator(model).run(None, feeds)[0], strict=True)


@pytest.mark.parametrize(
    ("call", "values", "rewrite"),
    [
        ("Det", [f(9, 9)], None),
        ("DequantizeLinear<block_size=2>", [u(2, 4), s(2, 2)], None),
        (f"y, mean =>{MS}SkipLayerNormalization", [f(1, 2, 4), f(1, 2, 4), f(4)], None),
        ("Relu", [n(np.int64, 3)], in_wider_type),
        ("Erf", [f(3, dtype=np.float64)], in_wider_type),
    ],
)
def test_a_form_that_is_not_covered_is_left_alone(call, values, rewrite, runner, tmp_path):
    assert rewritten(runner, tmp_path, one_node(call, values, 21, fed=1)[0], rewrite) is None
