"""Which mistakes are planted: a seeded choice of kinds, places and sizes for each model and precision."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx

from benchmarks import mistakes

# Each precision is a file of the zoo. Its sizes run from about the honest error to far above it.
SIZES = {"fp32": (1e-5, 0.3), "fp16": (3e-3, 1.0), "dynamic": (0.1, 4.0), "qdq-channel": (0.1, 4.0)}
KINDS = (*mistakes.EDITS, "kernel")
# The kinds that have a size, and how each stretches that range. One channel is a small part of a layer.
STRETCH = {"scale": 1.0, "bias": 1.0, "channel": 8.0, "epsilon": 0.3, "kernel": 0.3}
# MatMul is not among these, since the reducer first tries a runtime on one.
KERNELS = ("Conv", "Erf", "GlobalAveragePool", "LayerNormalization", "MaxPool", "ReduceMean", "Relu", "Softmax", "Sqrt")
RUNGS, SINGLES = 4, 8


@dataclass(frozen=True)
class Mistake:
    id: str
    model: str
    precision: str
    kind: str
    site: str  # The first output of a node, or the operator of a kernel.
    depth: float | None  # It runs from 0 at the first node that could take this kind to 1 at the last.
    size: float
    seed: int
    ladder: str | None


def draw(zoo: Path, model: str, precision: str, seed: int) -> Iterator[Mistake]:
    """One ladder, and then single mistakes that go round the kinds which this model has a place for."""
    graph = mistakes.Graph(onnx.load(zoo / model / f"{precision}.onnx"))
    places = {kind: list(mistakes.sites(graph, kind)) for kind in mistakes.EDITS}
    places["kernel"] = sorted({node.op_type for node in graph.graph.node}.intersection(KERNELS))
    kinds = [kind for kind in KINDS if places[kind]]
    chance = random.Random(f"{seed} {model} {precision}")
    low, high = map(math.log, SIZES[precision])

    def at_one_place(kind: str, heights: dict[str, float], ladder: str | None) -> Iterator[Mistake]:
        # The last place is favoured, since only there does a mistake stay within one slice of the output.
        last = len(places[kind]) - 1
        index = last if kind != "kernel" and chance.random() < 0.2 else chance.randint(0, last)
        depth = None if kind == "kernel" else round(index / max(last, 1), 2)
        choice = chance.randrange(2**31)
        for label, height in heights.items():
            size = float(f"{STRETCH[kind] * math.exp(low + height * (high - low)):.2g}") if kind in STRETCH else 1.0
            name = f"{model}-{precision}-{label}"
            yield Mistake(name, model, precision, kind, places[kind][index], depth, size, choice, ladder)

    sized = [kind for kind in kinds if kind in STRETCH]
    turn = sum(map(ord, model)) + list(SIZES).index(precision) + seed
    kind = sized[turn % len(sized)]
    rungs = {f"{kind}-rung{rung}": rung / (RUNGS - 1) for rung in range(RUNGS)}
    yield from at_one_place(kind, rungs, f"{model}-{precision}-{kind}")
    for number in range(SINGLES):
        kind = kinds[number % len(kinds)]
        # The root leans towards the larger sizes, so that most mistakes stand out from the honest error.
        yield from at_one_place(kind, {f"{kind}-{number}": math.sqrt(chance.random())}, None)
