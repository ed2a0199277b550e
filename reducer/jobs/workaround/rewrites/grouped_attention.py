"""GroupQueryAttention in standard operators.

Each sequence of the batch has its own length, and the cache may have room to spare. So the new keys are not simply
appended: they are written behind the last one that is in use.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from reducer.jobs.workaround.rewrites.attention import from_heads, into_heads, rotated, scaled_scores
from reducer.jobs.workaround.rewrites.writer import MICROSOFT, Rewrite, Writer, require

_INT64 = TensorProto.INT64
_LOWEST: dict[int, float] = {TensorProto.FLOAT16: -6e4}


def _sides(w: Writer, query: str, key: str, value: str) -> list[str]:
    """Each in heads. Without keys, the query holds all three."""
    heads, groups = w.attribute("num_heads"), w.attribute("kv_num_heads")
    if key:
        return [into_heads(w, query, heads), into_heads(w, key, groups), into_heads(w, value, groups)]
    packed = into_heads(w, query, heads + 2 * groups)
    return [w.part(packed, 1, 0, heads), w.part(packed, 1, heads, heads + groups), w.part(packed, 1, heads + groups)]


def _cached(w: Writer, past: str, new: str, slots: str, used: str) -> str:
    """`used` counts each sequence's old entries. Slots behind the new entries hold zeros."""
    if not past:
        return new
    zero, count = w.constant(0, _INT64), w.length(new, 2)
    step = w.op("Sub", slots, used)
    source = w.op("Where", w.op("Less", step, zero), slots, w.op("Add", step, w.length(past, 2)))
    is_filled = w.op("Less", step, count)
    index = w.along("Unsqueeze", w.op("Where", is_filled, source, zero), [1, 3])
    shape = w.op("Concat", w.integers(1, w.attribute("kv_num_heads"), 1), w.part(w.op("Shape", new), 0, 3), axis=0)
    entries = w.op("GatherElements", w.op("Concat", past, new, axis=2), w.op("Expand", index, shape), axis=2)
    return w.op("Where", w.along("Unsqueeze", is_filled, [1, 3]), entries, 0)


def _shares(w: Writer, scores: str, sinks: str) -> str:
    """A sink is one more score in each row, which takes its share and has no value."""
    if not (sinks or w.attribute("smooth_softmax", 0) > 0):
        return w.op("Softmax", scores, axis=3)
    sink = w.reshape(sinks, -1, 1, 1) if sinks else w.constant(0)
    column = w.op("Expand", sink, w.op("Shape", w.part(scores, 3, 0, 1)))
    return w.part(w.op("Softmax", w.op("Concat", column, scores, axis=3), axis=3), 3, 1)


def _group_query_attention(w: Writer) -> list[str]:
    query, key, value, old_keys, old_values, lasts, total, *tables, given_positions, bias, sinks = w.inputs(12)
    require(not w.attribute("sliding_window_cache") and not w.attribute("kv_cache_bit_width") and w.opset >= 12)
    heads, groups, w.dtype = w.attribute("num_heads"), w.attribute("kv_num_heads"), w.type_of(old_keys or query)
    query, key, value = _sides(w, query, key, value)
    zero, one = w.constant(0, _INT64), w.constant(1, _INT64)
    count, total = w.length(query, 2), w.along("ReduceMax", w.reshape(w.cast(total, _INT64), 1), [0], keepdims=0)
    lengths = w.op("Add", w.reshape(w.cast(lasts, _INT64), -1, 1), one)
    used = w.op("Max", w.op("Sub", lengths, count), zero)  # The first prompt is padded on the right.
    positions = w.op("Add", used, w.positions(query, 2))
    if w.attribute("do_rotary"):
        turned, interleaved = 2 * w.size(tables[0], 1), w.attribute("rotary_interleaved")
        is_whole = old_keys and (w.sheet.dims(old_keys) or [None])[-1] == turned
        turns = [(rotated(w, x, given_positions or positions, tables, turned, interleaved), x) for x in (query, key)]
        query, key = (y if is_whole else w.op("Concat", y, w.part(x, 3, turned), axis=3) for y, x in turns)
    slots = w.op("Range", zero, w.op("Max", total, w.length(old_keys, 2)) if old_keys else count, one)
    present = [_cached(w, old_keys, key, slots, used), _cached(w, old_values, value, slots, used)]
    keys, values = (w.pick(each, 1, np.arange(heads) // (heads // groups)) for each in present)

    scores = scaled_scores(w, query, keys)
    if cap := w.attribute("softcap"):
        scores = w.op("Mul", w.op("Tanh", w.op("Div", scores, cap)), cap)
    if bias:  # It has no columns for the cache's spare room.
        scores = w.op("Add", scores, w.op("Gather", bias, w.op("Min", slots, w.op("Sub", total, one)), axis=3))
    behind = w.op("Sub", w.along("Unsqueeze", positions, [1, 3]), slots)
    seen = w.op("Less", slots, w.reshape(lengths, -1, 1, 1, 1))
    if w.attribute("causal", 1):
        seen = w.op("And", seen, w.op("GreaterOrEqual", behind, zero))
    if (window := w.attribute("local_window_size", -1)) > 0:
        seen = w.op("And", seen, w.op("Less", behind, w.constant(window, _INT64)))
    scores = w.op("Where", seen, scores, _LOWEST.get(w.dtype, -1e30))
    return [from_heads(w, w.op("MatMul", _shares(w, scores, sinks), values)), *present]


REWRITES: dict[tuple[str, str], Rewrite] = {(MICROSOFT, "GroupQueryAttention"): _group_query_attention}
