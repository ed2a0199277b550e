"""The reducer's own cost, and its behaviour on a flaky failure, with predicates that cost next to nothing."""

from __future__ import annotations

import random
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

import reducer
from benchmarks.measure import measure
from corpus import hosts
from reducer.edits.cut import Cut
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.load import load_model
from reducer.graph.store import Store
from reducer.session.resources import scratch_executor
from reducer.session.runtimes import default_references
from reducer.tracing.trace import ReferenceRunner, Trace

_MARKS = ("Erf", "Atan", "Cosh")


def marked(nodes: int) -> onnx.ModelProto:
    """A network with three far-apart operators that occur nowhere else in it."""
    model = hosts.branchy(nodes, 17, width=8, rows=4).model
    activations = [node for node in model.graph.node if node.op_type in ("Tanh", "Sin", "Softsign")]
    for share, op in zip((0.1, 0.5, 0.9), _MARKS, strict=True):
        activations[int(share * len(activations))].op_type = op
    return model


def uniform(nodes: int, wide: bool) -> onnx.ModelProto:
    """The same three among Tanh nodes, which form a chain or all read the input."""
    ops = dict(zip((int(share * nodes) for share in (0.1, 0.5, 0.9)), _MARKS, strict=True))
    made = [helper.make_node(ops.get(i, "Tanh"), ["t0" if wide else f"t{i}"], [f"t{i + 1}"]) for i in range(nodes)]
    values = [helper.make_tensor_value_info(f"t{i}", onnx.TensorProto.FLOAT, [4]) for i in range(nodes + 1)]
    graph = helper.make_graph(made, "g", values[:1], values[1:] if wide else values[-1:])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def scaling(folder: Path, limit: float) -> list[dict[str, Any]]:
    """Three far-apart nodes are the hard case: no window holds them all."""
    shapes: dict[str, Callable[[int], onnx.ModelProto]] = {
        "network": marked,
        "chain": partial(uniform, wide=False),
        "wide": partial(uniform, wide=True),
    }
    return [
        {
            "graph": name,
            "small": _reduce_marked(make(3_000), folder, limit),
            "large": _reduce_marked(make(30_000), folder, limit),
            "budget": _reduce_marked(make(10_000), folder, limit, "--time-budget", "0.5"),
        }
        for name, make in shapes.items()
    ]


def _reduce_marked(model: onnx.ModelProto, folder: Path, limit: float, *flags: str) -> dict[str, float]:
    script = " && ".join(f'grep -qa {op} "$0"' for op in _MARKS) + " && exit 1; exit 0"
    onnx.save(model, folder / "model.onnx")
    command = [sys.executable, "-m", "reducer", "model.onnx", "-o", "out", *flags, "--check", "sh", "-c", script, "{}"]
    usage = measure(command, folder, limit)
    left = len(onnx.load(folder / "out/model.onnx").graph.node)
    shutil.rmtree(folder / "out")
    return {"left": left, "seconds": usage.seconds, "own_bytes": usage.own_bytes}


def candidate_seconds(nodes: int = 5_000) -> float:
    """The median time to cut a tenth out of a graph, then serialise and hash it, once the trace has its values."""
    host = hosts.branchy(nodes, 17)
    with scratch_executor() as executor:
        store = Store(executor.scratch / "store")
        case = Case.of(load_model(host.model, store)).replace(feeds={"input": store.put(host.inputs["input"])})
        base = Candidate(case, Trace(ReferenceRunner(executor, store, default_references(), 600), case))
        order, times = [node.id for node in case.index.order], []
        cuts = [Cut(frozenset(order[start : start + nodes // 10])) for start in range(0, nodes, nodes // 10)]
        for cut in cuts * 2:
            start = time.perf_counter()
            candidate = Cut.apply([cut], base)
            assert candidate and candidate.case.key and candidate.case.size < case.size
            times.append(time.perf_counter() - start)
    return statistics.median(times[len(cuts) :])


def flaky_agreements(runs: int = 20) -> int:
    """How many seeded runs of a failure that shows half the time write the model that a steady one does."""
    model = marked(300)

    def result(chance: float, seed: int) -> bytes:
        rng = random.Random(seed)

        def fails(candidate: onnx.ModelProto) -> bool:
            return {node.op_type for node in candidate.graph.node}.issuperset(_MARKS) and rng.random() < chance

        try:
            return bytes(reducer.reduce(model, fails).model.SerializeToString())
        except reducer.ReducerError:
            return b""

    steady = result(1, 0)
    return sum(result(0.5, seed) == steady for seed in range(runs))
