"""The public functions."""

from __future__ import annotations

import random
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import ModelProto, helper

from strategies import _control, _elementwise, _layers, _motifs, _movement, _recipes, _reductions, _variants  # noqa: F401
from strategies._builder import POSITIVE, Builder, Rules
from strategies._edges import TYPES
from strategies._registry import FORMS
from strategies._tensors import DTYPES, Array, input_range, values

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

OPERATORS: frozenset[str] = frozenset(op for form in FORMS for op in form.ops)
_OPSETS = (13, 17, 18, 19, 21, 23)


def models(
    *,
    min_nodes: int = 1,
    max_nodes: int = 10,
    ops: Collection[str] | None = None,
    dtypes: Collection[int] | None = None,
    opsets: Sequence[int] | None = None,
    dynamic: bool | None = None,
) -> SearchStrategy[ModelProto]:
    """Models that pass onnx's full checker.

    A fusion motif or a body may take a model past `max_nodes`. `ops` is a subset of `OPERATORS`, and `dtypes` holds
    `TensorProto` numbers for the data. With `dynamic`, some input dimensions are symbols; None means sometimes.
    """
    from hypothesis import strategies as st

    rules = _rules(ops, dtypes, opsets)
    if not 1 <= min_nodes <= max_nodes:
        raise ValueError("min_nodes must be from 1 to max_nodes")
    built = st.builds(
        lambda rng, nodes: _build(rng, nodes, rules, opsets, dynamic),
        st.randoms(use_true_random=False),
        st.integers(min_nodes, max_nodes),
    )
    return built.filter(lambda model: model is not None)  # type: ignore[return-value]


def inputs(model: ModelProto) -> SearchStrategy[dict[str, Array]]:
    """An array for each input of the model, small enough for results to stay finite.

    A symbol like `n3` has that size, as in the models made here. Any other is from 1 to 4.
    """
    from hypothesis import strategies as st

    return st.integers(0, 2**32 - 1).map(lambda seed: _feeds(model, seed))


def tensors(dtype: int | None = None, shape: Sequence[int] | None = None) -> SearchStrategy[Array]:
    """Finite arrays of a `TensorProto` type. By default the rank is from 0 to 4, and a dimension may be empty."""
    from hypothesis import strategies as st

    return st.builds(
        lambda kind, dims, seed: values(np.random.default_rng(seed), kind, tuple(dims), *input_range(kind)),
        st.sampled_from(DTYPES if dtype is None else [dtype]),
        st.lists(st.integers(0, 5), max_size=4) if shape is None else st.just(shape),
        st.integers(0, 2**32 - 1),
    )


def sample(
    seed: int | str,
    nodes: int = 10,
    *,
    ops: Collection[str] | None = None,
    dtypes: Collection[int] | None = None,
    opsets: Sequence[int] | None = None,
    dynamic: bool | None = None,
    weights: Mapping[str, float] | None = None,
    avoid: Collection[tuple[str, int]] = (),
    fragments: Sequence[ModelProto] = (),
) -> tuple[ModelProto, dict[str, Array]] | None:
    """One model and its inputs from a seed, without Hypothesis. None if the restrictions left no way to build one.

    `weights` makes operators more or less likely than 1. `avoid` holds pairs of an operator and its first input's
    type. `fragments` are small models with static shapes and the same opset, which are spliced in whole.
    """
    rng = random.Random(seed)
    base = _rules(ops, dtypes, opsets)
    model = _build(rng, nodes, Rules(base.ops, base.dtypes, weights or {}, avoid, fragments), opsets, dynamic)
    return (model, _feeds(model, rng.getrandbits(32))) if model else None


def variant(
    seed: int | str,
    number: int,
    nodes: int = 1,
    *,
    ops: Collection[str] | None = None,
    dtypes: Collection[int] | None = None,
    opsets: Sequence[int] | None = None,
    dynamic: bool | None = None,
    weights: Mapping[str, float] | None = None,
    avoid: Collection[tuple[str, int]] = (),
) -> tuple[ModelProto, dict[str, Array]] | None:
    """A model about one operator, and its inputs. None if the restrictions left no way to build it.

    Successive numbers go round the operators, and each time round take the next version, type, attribute values and
    kind of data. More `nodes` put other operators around it. `dtypes` are among `TYPES`; the rest is as for `sample`.
    The result is defined for these inputs, and perhaps for no others.
    """
    rules = replace(_rules(ops, dtypes, opsets, TYPES), weights=weights or {}, avoid=avoid)
    builder = _variants.build(seed, number, nodes, rules, opsets, dynamic)
    if builder is None:
        return None
    model = builder.model()
    return model, _feeds(model, builder.rng.getrandbits(32), builder.feeds)


def _rules(
    ops: Collection[str] | None,
    dtypes: Collection[int] | None,
    opsets: Sequence[int] | None,
    known: tuple[int, ...] = DTYPES,
) -> Rules:
    if unknown := sorted(set(ops or ()) - OPERATORS):
        raise ValueError(f"no model is generated with the operator {', '.join(unknown)}")
    if any(dtype not in known for dtype in dtypes or ()):
        raise ValueError(f"dtypes must be among {known}")
    if any(given is not None and not given for given in (ops, dtypes, opsets)):
        raise ValueError("ops, dtypes and opsets cannot be empty")
    return Rules(frozenset(ops or OPERATORS), tuple(dtype for dtype in known if dtype in (dtypes or known)))


def _build(
    rng: random.Random, nodes: int, rules: Rules, opsets: Sequence[int] | None, dynamic: bool | None
) -> ModelProto | None:
    for _ in range(4):
        builder = Builder(
            rng, rules, rng.choice(opsets or _OPSETS), rng.random() > 0.75 if dynamic is None else dynamic
        )
        if builder.grow(nodes):
            return builder.model()
    return None


def _feeds(model: ModelProto, seed: int, given: Mapping[str, Array] | None = None) -> dict[str, Array]:
    rng, symbols, feeds = np.random.default_rng(seed), dict[Any, int](), {}
    constants = {tensor.name for tensor in model.graph.initializer}
    for value in (value for value in model.graph.input if value.name not in constants):
        declared, shape = value.type.tensor_type, []
        for dim in declared.shape.dim:
            named = re.fullmatch(r"n(\d+)", dim.dim_param)
            chosen = int(named[1]) if named else symbols.setdefault(dim.dim_param or object(), int(rng.integers(1, 5)))
            shape.append(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else chosen)
        if given and value.name in given:
            feeds[value.name] = given[value.name]
        elif helper.tensor_dtype_to_np_dtype(declared.elem_type).kind == "O":
            feeds[value.name] = np.full(shape, "a", object)
        else:
            bounds = input_range(declared.elem_type, value.name.startswith(POSITIVE))
            feeds[value.name] = values(rng, declared.elem_type, tuple(shape), *bounds)
    return feeds
