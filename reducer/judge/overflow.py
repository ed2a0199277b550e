"""Whether a true value that is out of its type's range explains a failure."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto

from reducer.edits.draft import Draft
from reducer.edits.precision import bounded, infinite_constants
from reducer.edits.probes import with_probes
from reducer.graph.arithmetic import LARGEST
from reducer.graph.case import Case
from reducer.graph.lineage import narrowing
from reducer.graph.node import Node, label, walk
from reducer.graph.source import source_of
from reducer.graph.tensor import numpy_type
from reducer.judge.allowance import Allowance, Outputs
from reducer.judge.errors import Truth, count_non_finite, peak, rms
from reducer.judge.evidence import InfiniteConstant, OutOfRange
from reducer.judge.thresholds import UNFAITHFUL

Measure = Callable[[Outputs, Outputs, Collection[str]], float]


def damage(got: Outputs, want: Outputs, names: Collection[str]) -> float:
    """The largest relative error among these outputs. No element, not even NaN, counts for more than 1."""

    def of(name: str) -> float:
        if name not in got or name not in want or got[name].shape != want[name].shape:
            return 1.0
        return rms(np.minimum(Truth(want[name], got[name]).errors(got[name]), 1))

    return max(map(of, names), default=0.0)


def non_finite(got: Outputs, want: Outputs, names: Collection[str]) -> float:
    """The damage where the failure is NaN or Inf: 1 if any of these outputs has a new one, wherever it is."""
    return float(any(count_non_finite(got[name], want[name]) for name in names if name in got and name in want))


def in_activations(
    allowance: Allowance, names: Collection[str], got: Outputs, want: Outputs, wide: int = TensorProto.FLOAT
) -> OutOfRange | None:
    """The first place that does the observed damage. Many healthy models overflow somewhere, as in a mask."""
    types, case = allowance.narrow_types(wide), allowance.blueprint.case
    if not types or not (true := allowance.run(unharmed := allowance.as_written({}, wide))):
        return None
    probed, probes = with_probes(unharmed, (name for name in types if name in case.index.producer))
    run = allowance.run(probed)
    peaks = {name: float(run.outputs[output].array()) for name, output in probes.items()} if run else {}
    large: list[tuple[Node, str]] = []
    for node in case.index.order:
        large += [
            (node, name)
            for name in node.outputs
            if LARGEST.get(types.get(name, 0), math.inf) < peaks.get(name, 0) < math.inf
        ]
        # A tensor in a body cannot be probed, so any of them may be too large.
        large += [(node, name) for inner in list(walk(node.proto))[1:] for name in inner.output if name in types]

    def damage_up_to(count: int, measure: Measure) -> float:
        ran = allowance.run(allowance.as_written({name: types[name] for _, name in large[:count]}, wide))
        return measure(ran.outputs, true.outputs, names) if ran else 0.0

    # Kernels differ in what they make of an infinity, so NaN is also explained by an output that is ruined otherwise.
    for measure in (non_finite, damage) if large else ():
        least, most = (measure(got, want, names) * factor for factor in (1 / UNFAITHFUL, UNFAITHFUL))
        # An overflow leaves no room for chance. A runtime that is far nearer to the truth has kept that tensor wide.
        if 0 < least <= damage_up_to(len(large), measure) <= most:
            count = bisect.bisect_left(range(len(large)), least, 1, key=partial(damage_up_to, measure=measure))
            node, name = large[count - 1]
            return _out_of_range(name, peaks.get(name), types[name], node)
    return None


def in_constants(case: Case, outputs: Sequence[str]) -> InfiniteConstant | None:
    """A 16-bit constant that has overflowed already, as the value of a mask does in a careless conversion."""
    lost = infinite_constants(case)
    for node in case.index.upstream(outputs) if lost else ():
        if name := next((name for name in node.reads if name in lost), None):
            return InfiniteConstant(label(node), name, str(numpy_type(lost[name])), source_of(node.proto))
    return None


def in_weights(
    allowance: Allowance, source: Case, truth: Outputs, names: Collection[str], observed: float
) -> OutOfRange | None:
    """A converter clamps a weight that the narrow type cannot hold. That matters if it does the observed damage."""
    if narrowing(allowance.case, source) != TensorProto.FLOAT16:
        return None
    limit = LARGEST[TensorProto.FLOAT16]
    weights = (
        slot
        for slot in Draft(source).slots()
        if slot.tensor.dtype == TensorProto.FLOAT and slot.name not in source.feeds
    )
    peaks = {slot.name: size for slot in weights if limit < (size := peak(slot.tensor)) < math.inf}
    for chosen in (peaks, *([name] for name in peaks if len(peaks) > 1)):
        run = (
            allowance.run(bounded(source, allowance.runner.store, chosen, limit, TensorProto.FLOAT)) if chosen else None
        )
        matters = run is not None and damage(run.outputs, truth, names) >= observed / UNFAITHFUL
        if matters and len(chosen) == 1:
            [name] = chosen
            return _out_of_range(
                name, peaks[name], TensorProto.FLOAT16, next(iter(source.index.consumers.get(name, ())), None)
            )
        if not matters and chosen is peaks:
            break
    return None


def _out_of_range(name: str, size: float | None, dtype: int, node: Node | None) -> OutOfRange:
    where, source = (label(node), source_of(node.proto)) if node else ("", "")
    return OutOfRange(where, name, size, str(numpy_type(dtype)), LARGEST[dtype], source)
