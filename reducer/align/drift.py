"""How far a converted model's tensors lie from its original's. Both are traced on the reference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from reducer.align.alignment import Alignment, Region
from reducer.edits.pair.sides import converted_to, facts_of_original
from reducer.edits.pair.view import Side
from reducer.edits.samples import Sample, sample_of, sampled
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.node import Node
from reducer.graph.tensor import Array, Tensor
from reducer.graph.types import element_type, value_info

# Masks hold values like -1e9, which converters clamp. Two that are both beyond this, on the same side, are alike.
_MASKED = 9e3
_FEW = 8  # So few regions are not worth a run of the whole original.


class RegionError(NamedTuple):
    """Each is the error's root mean square over the original's. It is infinite for new NaN or Inf, or another shape."""

    region: Region
    local: float  # Of its output, when it is fed the original's values.
    inherited: float  # Of its worst input, in a run of the whole model.
    total: float  # Of its output, in that run.


def relative_error(got: Sample | None, want: Sample | None) -> float:
    if got is None or want is None or got.shape != want.shape:
        return math.inf
    a, b = got.values, want.values
    with np.errstate(all="ignore"):
        counts = np.isfinite(b) & ~(_is_mask(b) & (b <= -_MASKED) & (a <= -_MASKED))
        gap, size = (float(np.linalg.norm(np.clip(part[counts], -1e150, 1e150))) for part in (a - b, b))
    if not np.isfinite(a[counts]).all():
        return math.inf
    return gap / size if size else min(gap, 1.0)


def _is_mask(values: Array) -> bool:
    return not values.size or bool(values.min() <= -1e8 or values.max() < _MASKED)


def samples_of_both(pair: Candidate) -> tuple[Mapping[str, Sample], Mapping[str, Sample]]:
    """Of every tensor that depends on the inputs' values. It costs one run of each side."""
    case = pair.case
    assert case.original
    if "samples" not in case.memo:
        theirs = Candidate(case.original, facts_of_original(pair))
        case.memo["samples"] = tuple(sampled(side, Side.of(side.case).data) for side in (pair, theirs))
    ours, origins = case.memo["samples"]
    return ours, origins


def fed_apart(pair: Candidate, alignment: Alignment, regions: Iterable[Region]) -> Case:
    """The converted model, in which these regions read every linked tensor as the original has it, from a new input."""
    case, links, side = pair.case, alignment.links, Side.of(pair.case)
    nodes = {node.id: node for region in regions for node in region.converted}

    def foreign(node: Node) -> list[str]:
        """A node that only copies a tensor belongs to the region that makes it."""
        copies = node.op == "QuantizeLinear" or side.root(node.outputs[0]) != node.outputs[0]
        return [name for name in node.reads if name in links and not (copies and links[name] == own(node))]

    def own(node: Node) -> str | None:
        ends = case.index.children(node) if node.op == "QuantizeLinear" else [node]
        return next((links[end.outputs[0]] for end in ends if end.outputs and end.outputs[0] in links), None)

    read = {name: links[name] for node in nodes.values() for name in foreign(node) if name not in case.feeds}
    true = facts_of_original(pair).values(dict.fromkeys(read.values()))
    fed: dict[str, Tensor] = {}
    for name in (name for name in read if read[name] in true):
        value = converted_to(true[read[name]], element_type(pair.facts.types.get(name)), pair.facts.store)
        fed[f"{name} as in the original"] = value
    for node in list(nodes.values()):
        given = {name: new for name in foreign(node) if (new := f"{name} as in the original") in fed}
        nodes[node.id] = node.reading(given)
    return case.replace(
        nodes=tuple(nodes.get(node.id, node) for node in case.nodes),
        inputs={**case.inputs, **{name: value_info(name, value.dtype, value.shape) for name, value in fed.items()}},
        feeds={**case.feeds, **fed},
        original=None,
    )


def local_errors(pair: Candidate, alignment: Alignment, regions: Iterable[Region]) -> dict[Region, float]:
    """Of each region's own, in one run."""
    case, regions = pair.case, list(regions)
    apart = fed_apart(pair, alignment, regions)
    got = sampled(Candidate(apart, pair.facts.renewed(apart)), (region.output for region in regions))
    if len(regions) > _FEW or "samples" in case.memo:
        want = samples_of_both(pair)[1]
    else:
        values = facts_of_original(pair).values(region.origin for region in regions)
        want = {name: sample_of(value) for name, value in values.items() if value.dtype != TensorProto.STRING}
    return {region: relative_error(got.get(region.output), want.get(region.origin)) for region in regions}


def total_errors(pair: Candidate, alignment: Alignment) -> dict[str, float]:
    """Of each region's output in a run of the whole model, by the original's name."""
    ours, theirs = samples_of_both(pair)
    measured = (region for region in alignment.regions if region.origin in theirs)
    return {region.origin: relative_error(ours.get(region.output), theirs[region.origin]) for region in measured}


def region_errors(pair: Candidate, alignment: Alignment) -> list[RegionError]:
    """In topological order. A region that ends in a container or in strings is left out."""
    total = total_errors(pair, alignment)
    local = local_errors(pair, alignment, (region for region in alignment.regions if region.origin in total))
    return [
        RegionError(
            region, error, max((total.get(n, 0.0) for n in alignment.reads(region)), default=0.0), total[region.origin]
        )
        for region, error in local.items()
    ]
