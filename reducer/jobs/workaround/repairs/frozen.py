"""Free a dynamic dimension whose size, in the export's example, was written into the shapes of Reshapes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Collection, Sequence

from onnx import TensorProto

from reducer.edits.cut import constant_tensors
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, attribute, key_of
from reducer.graph.tensor import Shape
from reducer.graph.types import static_shape, value_info
from reducer.jobs.workaround.inserter import NodeInserter


def thawed(taken: Candidate, rejected: Case) -> tuple[Case, list[Place]] | None:
    """`taken` has inputs of the sizes that the model takes, and `rejected` is the same model with others.

    Each Reshape is looked at in turn, with those before it mended, to see which axis of its input has changed.
    """
    before, fixed, mended = _sized(taken, taken.case), constant_tensors(taken), []
    case = rejected.replace(annotations={})
    now = _sized(taken, case)
    shapes = [(feed.shape, rejected.tensor_feeds[name].shape) for name, feed in taken.case.tensor_feeds.items()]
    frozen = {size for old, new in shapes for size, other in zip(old, new, strict=False) if size != other}
    for node in taken.case.index.order:
        if node.op != "Reshape" or len(node.reads) < 2 or node.reads[1] not in fixed or node.reads[0] in fixed:
            continue
        old, new, result = _shape(before, node.reads[0]), _shape(now, node.reads[0]), _shape(before, node.outputs[0])
        if old is None or new is None or result is None or old == new or len(old) != len(new):
            continue
        written = taken.facts.values([node.reads[1]])[node.reads[1]].array().tolist()
        if (freed := _freed(written, result, old, new, frozen)) == written or (
            attribute(node.proto, "allowzero") and 0 in written
        ):
            continue
        inserter = NodeInserter(Candidate(case, taken.facts))
        place = inserter.draft.places[key_of(node.proto),]
        place.node.input[1] = inserter.constant(place, freed, TensorProto.INT64)
        place.node.ClearField("attribute")
        inserter.sort()
        mended.append(place)
        if not (changed := inserter.draft.pruned(Candidate(case, taken.facts))):
            return None
        now = _sized(taken, case := changed.case)
    return (case, mended) if mended else None


def _sized(base: Candidate, case: Case) -> Candidate:
    """With its inputs declared in the shapes that they have, so that most shapes are inferred and nothing is run."""
    inputs = {name: value_info(name, feed.dtype, feed.shape) for name, feed in case.tensor_feeds.items()}
    sized = case.replace(inputs={**case.inputs, **inputs}, annotations={})
    return Candidate(sized, base.facts.renewed(sized))


def _shape(base: Candidate, name: str) -> Shape | None:
    if name in base.facts.types and (shape := static_shape(base.facts.types[name])) is not None:
        return shape
    found = base.facts.values([name])
    return found[name].shape if name in found else None


def _freed(written: Sequence[int], result: Shape, old: Shape, new: Shape, frozen: Collection[int]) -> list[int]:
    """0 copies the size of the input's axis in the same place, and -1 takes what is left.

    `frozen` holds the sizes that the dynamic dimensions had in the export.
    """
    freed = list(written)
    spans = [list(itertools.pairwise(itertools.accumulate(shape, operator.mul, initial=1))) for shape in (old, result)]
    for axis in (axis for axis in range(len(old)) if old[axis] != new[axis]):
        start, end = spans[0][axis]
        if spans[1][axis : axis + 1] == [(start, end)]:
            freed[axis] = min(freed[axis], 0)
            continue
        # The size was merged into another, or is one of those into which its axis is split.
        covering = [at for at, (low, high) in enumerate(spans[1]) if low <= start and end <= high]
        within = [at for at, (low, high) in enumerate(spans[1]) if start <= low and high <= end]
        step = old[axis] // math.gcd(old[axis], new[axis])
        chosen = min(
            covering or within,
            key=lambda at: (result[at] % step > 0, result[at] not in frozen, result[at] != step),
            default=None,
        )
        if chosen is not None and -1 not in freed:
            freed[chosen] = -1
    return freed
