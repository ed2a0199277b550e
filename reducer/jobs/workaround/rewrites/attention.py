"""The transformer operators that a runtime's optimiser leaves in a model, in standard ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from reducer.jobs.workaround.rewrites.fused import normalised
from reducer.jobs.workaround.rewrites.quantised import product
from reducer.jobs.workaround.rewrites.writer import MICROSOFT, Rewrite, Writer, require

_INT64 = TensorProto.INT64


def into_heads(w: Writer, x: str, heads: int) -> str:
    return w.op("Transpose", w.reshape(x, 0, 0, heads, -1), perm=[0, 2, 1, 3])


def from_heads(w: Writer, x: str) -> str:
    return w.reshape(w.op("Transpose", x, perm=[0, 2, 1, 3]), 0, 0, -1)


def _hidden_keys(w: Writer, mask: str, keys: str) -> str:
    """From a mask of ones and zeros, or from the length of each sequence in the batch."""
    rank = w.rank(mask)
    if rank == 1:
        batch = (w.sheet.dims(w.node.input[0]) or [None])[0]
        length = (w.sheet.dims(mask) or [None])[0]
        require(length == batch or not (isinstance(length, int) and isinstance(batch, int)))
        return w.op("Not", w.op("Less", w.positions(keys, 2), w.reshape(w.cast(mask, _INT64), -1, 1, 1, 1)))
    require(rank in (2, 3))
    return w.along("Unsqueeze", w.op("Equal", w.cast(mask, _INT64), w.constant(0, _INT64)), [1, 2][: 4 - rank])


def scaled_scores(w: Writer, query: str, keys: str) -> str:
    """Both have the axes batch, head, position and feature."""
    size = w.op("Sqrt", w.cast(w.length(query, 3), TensorProto.FLOAT))
    scale = w.attribute("scale") or w.cast(w.op("Reciprocal", size), w.dtype)
    return w.op("MatMul", w.op("Mul", query, scale), w.op("Transpose", keys, perm=[0, 1, 3, 2]))


def _attended(w: Writer, query: str, keys: str, values: str, mask: str, bias: str) -> str:
    """The first three have the axes batch, head, position and feature."""
    scores = scaled_scores(w, query, keys)
    scores, low = w.op("Add", scores, bias) if bias else scores, w.attribute("mask_filter_value", -10000.0)
    low = max(low, -6e4) if w.dtype == TensorProto.FLOAT16 else low
    if mask:
        scores = w.op("Add", scores, w.op("Where", _hidden_keys(w, mask, keys), low, 0))
    if w.attribute("unidirectional"):
        past = w.op("Sub", w.length(keys, 2), w.length(query, 2))
        later = w.op("Greater", w.positions(keys, 2), w.op("Add", w.positions(query, 2, 1), past))
        scores = w.op("Where", later, -math.inf, scores)
    return from_heads(w, w.op("MatMul", w.op("Softmax", scores, axis=3), values))


def _attention(w: Writer) -> list[str]:
    x, weights, bias, mask, past, extra = w.typed_inputs(6)
    return _self_attention(w, w.op("MatMul", x, weights), w.size(weights, 1), bias, mask, past, extra)


def _quantised_attention(w: Writer) -> list[str]:
    x, weights, bias, x_scale, weight_scale, mask, x_zero, weight_zero, past = w.inputs(9)
    require(w.type_of(bias) == TensorProto.FLOAT)
    packed = w.op("Mul", product(w, x, weights, x_zero, weight_zero), w.op("Mul", x_scale, weight_scale))
    return _self_attention(w, packed, w.size(weights, 1), bias, mask, past, "")


def _self_attention(w: Writer, packed: str, width: int, bias: str, mask: str, past: str, extra: str) -> list[str]:
    """`packed` holds the queries, the keys and the values side by side."""
    require(not (w.attribute("do_rotary") or w.attribute("past_present_share_buffer")))
    sizes = w.attribute("qkv_hidden_sizes") or [width // 3] * 3
    packed = w.op("Add", packed, bias) if bias else packed
    parts = (w.part(packed, 2, sum(sizes[:at]), sum(sizes[: at + 1])) for at in range(3))
    query, *cached = (into_heads(w, part, w.attribute("num_heads")) for part in parts)
    if past:
        cached = [w.op("Concat", w.pick(past, 0, at), new, axis=2) for at, new in enumerate(cached)]
    present = (
        w.op("Concat", *(w.along("Unsqueeze", each, [0]) for each in cached), axis=0) if sizes[1] == sizes[2] else ""
    )
    require(present or not any(w.node.output[1:]))
    return [_attended(w, query, cached[0], cached[1], mask, extra), present]


def _multi_head_attention(w: Writer) -> list[str]:
    query, keys, values, bias, mask, extra, *past = w.typed_inputs(8)
    require(keys and values and w.rank(query) == 3 and (w.rank(keys) == 3 or not bias))
    heads, sides = w.attribute("num_heads"), [query, keys, values]
    if bias:
        size = w.size(query, 2)
        shares = [w.part(bias, 0, 0, size), w.part(bias, 0, size, 2 * size), w.part(bias, 0, 2 * size)]
        sides = [w.op("Add", side, share) for side, share in zip(sides, shares, strict=True)]
    query, *cached = (into_heads(w, x, heads) if not at or w.rank(keys) == 3 else x for at, x in enumerate(sides))
    cached = [w.op("Concat", old, new, axis=2) if old else new for old, new in zip(past, cached, strict=True)]
    return [_attended(w, query, cached[0], cached[1], mask, extra), *cached]


def _embedding(w: Writer) -> list[str]:
    return _embedded(w, *w.inputs(9))


def _quantised_embedding(w: Writer) -> list[str]:
    """Its five weights each have a scale and a zero point."""
    ids, segments, *stored = w.inputs(18)
    triples = zip(stored[:5], stored[6:11], stored[11:], strict=True)
    real = (x and w.constant((w.value(x).astype(np.float32) - w.value(zero)) * w.value(s)) for x, s, zero in triples)
    return _embedded(w, ids, segments, *real, stored[5], "")


def _embedded(w: Writer, *inputs: str) -> list[str]:
    ids, segments, words, places, kinds, scale, shift, mask, positions = inputs
    total = w.op("Add", w.op("Gather", words, ids), w.op("Gather", places, positions or w.positions(ids, 1)))
    total = w.op("Add", total, w.op("Gather", kinds, segments)) if segments else total
    y = w.op("Add", normalised(w, total, scale, [2], 1e-12, centre=True), shift)
    counted = (
        w.cast(mask, TensorProto.FLOAT)
        if mask
        else w.op("Mul", w.cast(ids, TensorProto.FLOAT), w.constant(0, TensorProto.FLOAT))
    )
    return [y, w.cast(w.along("ReduceSum", counted, [1], keepdims=0), TensorProto.INT32), total]


def rotated(w: Writer, x: str, positions: str, tables: Sequence[str], turned: int, interleaved: bool) -> str:
    """The first `turned` features of each head of `x`, rotated. The tables hold the cosines and the sines."""
    cosine, sine = (w.along("Unsqueeze", w.part(w.op("Gather", t, positions), 2, 0, turned // 2), [1]) for t in tables)
    if interleaved:
        first, second = (w.part(x, 3, at, turned, 2) for at in (0, 1))
    else:
        first, second = w.part(x, 3, 0, turned // 2), w.part(x, 3, turned // 2, turned)
    pair = [
        w.op("Sub", w.op("Mul", first, cosine), w.op("Mul", second, sine)),
        w.op("Add", w.op("Mul", second, cosine), w.op("Mul", first, sine)),
    ]
    if interleaved:
        return w.reshape(w.op("Concat", *(w.along("Unsqueeze", each, [4]) for each in pair), axis=4), 0, 0, 0, -1)
    return w.op("Concat", *pair, axis=3)


def _rotary(w: Writer) -> list[str]:
    x, positions, *tables = w.typed_inputs(4)
    require(not w.attribute("is_packed_batching") and w.attribute("scale", 1.0) == 1)
    turned, is_flat = w.attribute("rotary_embedding_dim") or 2 * w.size(tables[0], 1), w.rank(x) == 3
    heads = is_flat and (w.attribute("num_heads") or w.size(x, 2) // turned)
    x = into_heads(w, x, heads) if is_flat else x
    if w.rank(positions) < 2:  # It holds only the first position.
        positions = w.reshape(w.op("Add", w.positions(x, 2), positions), 1, -1)
    y = rotated(w, x, positions, tables, turned, w.attribute("interleaved"))
    y = w.op("Concat", y, w.part(x, 3, turned), axis=3) if w.attribute("rotary_embedding_dim") else y
    return [from_heads(w, y) if is_flat else y]


REWRITES: dict[tuple[str, str], Rewrite] = {
    (MICROSOFT, "Attention"): _attention,
    (MICROSOFT, "QAttention"): _quantised_attention,
    (MICROSOFT, "QEmbedLayerNormalization"): _quantised_embedding,
    (MICROSOFT, "MultiHeadAttention"): _multi_head_attention,
    (MICROSOFT, "EmbedLayerNormalization"): _embedding,
    (MICROSOFT, "RotaryEmbedding"): _rotary,
}
