"""Find the operators and types that a runtime does not claim to support."""

from __future__ import annotations

from collections.abc import Callable, Collection
from concurrent.futures import Executor as Pool

from onnx import TensorProto

import strategies
from reducer.graph.case import Case

_TYPES = (
    TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT64, TensorProto.INT32,
    TensorProto.INT8, TensorProto.UINT8, TensorProto.BOOL,
)  # fmt: skip


def unsupported(
    ops: Collection[str],
    opsets: list[int] | None,
    to_case: Callable[..., Case],
    loads: Callable[[Case], bool],
    pool: Pool,
) -> list[tuple[str, int]]:
    """The operators and first input types for which none of two one-node models loads."""
    trials: dict[tuple[str, int], list[Case]] = {}
    for op in sorted(ops):
        for dtype, seed in ((dtype, seed) for dtype in _TYPES for seed in range(2)):
            drawn = strategies.sample(
                f"probe {seed}", 1, ops=[op], dtypes=[dtype], opsets=opsets or [23 - 4 * seed], dynamic=False
            )
            if drawn is None:
                continue
            case = to_case(*drawn)
            first = next(iter(case.nodes[0].reads), "")
            if held := case.feeds.get(first) or case.constants.get(first):
                trials.setdefault((op, held.dtype), []).append(case)
    works = pool.map(lambda cases: any(map(loads, cases[:4])), trials.values())
    return [pair for pair, ok in zip(trials, works, strict=True) if not ok]
