"""Attention and its position embeddings."""

from __future__ import annotations

from typing import Any

from strategies._draft import Draft, recipe
from strategies._tensors import BOOL, F32, Array


@recipe(
    "Attention",
    scale=(0.25, 1.0),
    softcap=(0.0, 2.0),
    softmax_precision=(F32,),
    left_window_size=(-1, 0, 1),
    right_window_size=(-1, -1, 0, 1),
)
def _attention(n: Draft) -> None:
    """Each query attends to its own position, so no row is all masked.

    The text has changed on where a causal mask lies if the lengths differ, and on what modes 1 and 2 return.
    """
    batch, shared, rows = n.g.choice((1, 2)), n.g.choice((1, 2)), n.g.choice((1, 2, 3))
    heads, width, flat = shared * n.choose("group", (1, 2)), n.choose("width", (4, 8, 3)), n.sometimes("flat")
    aligned = n["is_causal"] or not {n["left_window_size"], n["right_window_size"]} <= {None, -1}
    columns, past = rows if aligned else n.g.choice((1, 2, 5)), n.choose("past", (0, 0, 2))
    n.require(not (n["is_causal"] and (n["right_window_size"] or 0) > 0))

    def data(count: int, length: int, size: int) -> Array:
        return n.weights(batch, length, count * size) if flat else n.weights(batch, count, length, size)

    n.bind("V", n.dtype)
    n.bind("attn_mask", BOOL if n.sometimes("boolean") else n.dtype)
    depth, rest = n.g.choice((width, 2)), dict[str, Any]()
    if n.wants("attn_mask"):
        shape = (*n.choose("mask", ((), (batch, 1), (1, heads), (batch, heads))), rows, past + columns)
        rest["attn_mask"] = mask = n.array(shape, (-2, 2), "attn_mask")
        mask[..., range(rows), [min(past + row, shape[-1] - 1) for row in range(rows)]] = 1
    if past:
        rest |= {"past_key": n.weights(batch, shared, past, width), "past_value": n.weights(batch, shared, past, depth)}
    elif not (aligned or rest) and n.wants("nonpad_kv_seqlen"):
        rest["nonpad_kv_seqlen"] = n.integers((batch,), 1, columns)
    if flat:
        rest |= {"q_num_heads": heads, "kv_num_heads": shared}
    mode = n.choose("scores", (None, None, 3, *[0] * (not n["softcap"])))
    q, k, v = data(heads, rows, width), data(shared, columns, width), data(shared, columns, depth)
    outputs = [True, bool(past), bool(past), mode is not None]
    n.emit(q, k, v, qk_matmul_output_mode=mode, outputs=outputs, peak=4 * width, **rest)


@recipe("LinearAttention", update_rule=("linear", "gated", "delta", "gated_delta"), scale=(0.0, 0.5), chunk_size=(1, 2))
def _linear(n: Draft) -> None:
    batch, length, shared = n.g.choice((1, 2)), n.g.choice((1, 2, 5)), n.g.choice((1, 2))
    width, depth, group = n.g.choice((2, 4)), n.g.choice((2, 3)), n.choose("group", (1, 2))
    by_value = n.wants("v_num_heads")
    heads, states = (shared, shared * group) if by_value else (shared * group, shared)
    q, k, v = (n.array((batch, length, size), (-0.5, 0.5)) for size in (heads * width, shared * width, states * depth))
    n.bind("past_state", n.g.choice((n.dtype, F32)))
    past = n.weights(batch, states, width, depth) if n.wants("past_state") else None
    decay = n.array((batch, length, states * n.g.choice((1, width))), (-2, 0)) if "gated" in n["update_rule"] else None
    beta = n.array((batch, length, n.g.choice((1, states))), (0, 1)) if "delta" in n["update_rule"] else None
    n.emit(q, k, v, past, decay, beta, q_num_heads=heads, kv_num_heads=shared, v_num_heads=states * by_value, peak=20)


@recipe("RotaryEmbedding")
def _rotate(n: Draft) -> None:
    batch, heads, length, width = n.g.choice((1, 2)), n.g.choice((1, 2, 3)), n.g.size(), n.choose("width", (2, 4, 8))
    flat, turned = n.sometimes("flat"), n.choose("turned", (0, 2, width))
    x = n.shaped((batch, length, heads * width) if flat else (batch, heads, length, width), (-2, 2))
    positions = n.integers((batch, length), 0, 8) if n.wants("position_ids") else None
    cos, sin = n.array((2, *((batch, length) if positions is None else (9,)), (turned or width) // 2), (-1, 1))
    n.emit(x, cos, sin, positions, num_heads=heads if flat else None, rotary_embedding_dim=turned, peak=4)
