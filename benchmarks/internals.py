"""The reducer's own cost, and its behaviour on a flaky failure, with predicates that cost next to nothing."""

from __future__ import annotations

import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import onnx

import reducer
from benchmarks.measure import measure
from corpus import hosts
from reducer.edits.cut import Cut
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.load import load_model
from reducer.graph.store import Store
from reducer.jobs.common.resources import scratch_executor
from reducer.jobs.common.runtimes import default_references
from reducer.oracle.trace import Trace, Tracer

_MARKS = ("Erf", "Atan", "Cosh")


def marked(nodes: int) -> onnx.ModelProto:
    """A network with three far-apart operators that occur nowhere else in it."""
    model = hosts.branchy(nodes, 17, width=8, rows=4).model
    activations = [node for node in model.graph.node if node.op_type in ("Tanh", "Sin", "Softsign")]
    for share, op in zip((0.1, 0.5, 0.9), _MARKS, strict=True):
        activations[int(share * len(activations))].op_type = op
    return model


def scaling(folder: Path, limit: float) -> list[dict[str, Any]]:
    """Three far-apart nodes are the hard case: no window holds them all."""
    script = " && ".join(f'grep -qa {op} "$0"' for op in _MARKS) + " && exit 1; exit 0"
    rows = []
    for nodes in (2_000, 20_000):
        onnx.save(marked(nodes), folder / "model.onnx")
        command = [sys.executable, "-m", "reducer", "model.onnx", "-o", f"out-{nodes}", "--check", "sh", "-c", script]
        usage = measure([*command, "{}"], folder, limit)
        left = len(onnx.load(folder / f"out-{nodes}/model.onnx").graph.node)
        rows.append({"nodes": nodes, "left": left, "seconds": usage.seconds, "own_bytes": usage.own_bytes})
    return rows


def candidate_seconds(nodes: int = 5_000) -> float:
    """The median time to cut a tenth out of a graph, then serialise and hash it, once the trace has its values."""
    host = hosts.branchy(nodes, 17)
    with scratch_executor() as executor:
        store = Store(executor.scratch / "store")
        case = Case.of(load_model(host.model, store)).replace(feeds={"input": store.put(host.inputs["input"])})
        base = Candidate(case, Trace(Tracer(executor, store, default_references(), 600), case))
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
