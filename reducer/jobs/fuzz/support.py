"""Which opsets, types and operators the target takes. What it lacks, or silently misreads, is not generated."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx.parser
from onnx import TensorProto

import strategies
from reducer.base.failure import Wrong
from reducer.graph.case import Case
from reducer.graph.tensor import numpy_type
from reducer.jobs.fuzz.index import CampaignIndex
from reducer.jobs.fuzz.needs import is_one_node
from reducer.jobs.fuzz.tester import Tester
from reducer.jobs.fuzz.trial import Tally, Trial

_STRIKES = 3
_TAKEN = -1
# Each uses what its opset added. A target that reads it by an older opset's rules gives another shape.
_CANARIES = {
    13: "<int64[1] axes = {2}> { y = ReduceSum(x, axes) }",
    18: "<int64[1] axes = {2}> { y = ReduceMean(x, axes) }",
    19: "{ y = AveragePool<kernel_shape = [2], dilations = [2]>(x) }",
}
# A target that keeps one of these in a narrower type loses this value.
_WIDE_VALUES: dict[int, float] = {
    TensorProto.INT64: 2**40 + 1,
    TensorProto.UINT64: 2**40 + 1,
    TensorProto.UINT32: 2**32 - 1,
    TensorProto.DOUBLE: 1e100,
}


def opsets_of(tester: Tester) -> list[int]:
    """Those that the target and a reference both load, below the first that the target misreads."""

    def case(opset: int, body: str) -> Case:
        model = _parse(opset, f"g (float[1,2,4] x) => (float[a,b,c] y) {body}")
        return tester.case(model, {"x": np.arange(8, dtype=np.float32).reshape(1, 2, 4)})

    newest = tester.runtime.backend.newest_opset(tester.session.subject.versions()) or math.inf
    claimed = [opset for opset in strategies.OPSETS if opset <= newest]
    loads = tester.pool.map(tester.loads, [case(opset, "{ y = Relu(x) }") for opset in claimed])
    loaded = list(itertools.compress(claimed, loads)) or claimed
    tried = [opset for opset in _CANARIES if opset in loaded]
    for opset, trial in zip(tried, tester.trials([case(opset, _CANARIES[opset]) for opset in tried]), strict=True):
        if trial.failure and trial.failure.code == Wrong.SHAPE:
            return [each for each in loaded if each < opset] or loaded
    return loaded


def types_of(tester: Tester, opsets: Sequence[int]) -> list[int]:
    """Those in which the target can move data unchanged. All, if it cannot do even that with floats."""

    def case(dtype: int) -> Case:
        model = _parse(opsets[-1], "g (float[2] x) => (float[4] y) { y = Concat<axis = 0>(x, x) }")
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.elem_type = dtype
        values = ["a", ""] if dtype == TensorProto.STRING else [_WIDE_VALUES.get(dtype, 1), 0]
        return tester.case(model, {"x": np.array(values, numpy_type(dtype))})

    moved = onnx.defs.get_schema("Concat", opsets[-1]).type_constraints[0].allowed_type_strs
    tried = [dtype for dtype in strategies.TYPES if f"tensor({TensorProto.DataType.Name(dtype).lower()})" in moved]
    trials = dict(zip(tried, tester.trials([case(dtype) for dtype in tried]), strict=True))
    lacking = {dtype for dtype, trial in trials.items() if trial.outcome not in (Tally.PASSED, Tally.NOT_JUDGED)}
    if TensorProto.FLOAT in lacking:
        return list(strategies.TYPES)
    return [dtype for dtype in strategies.TYPES if dtype not in lacking]


def learn(index: CampaignIndex, trial: Trial) -> None:
    """An operator is given up for a type once it has been refused thrice, and never taken."""
    case = trial.case
    node = next((node for node in case.nodes if node.op != "Constant" and node.reads), None)
    first = node and (case.feeds.get(node.reads[0]) or case.constants.get(node.reads[0]))
    if not (node and first and is_one_node(case)) or trial.outcome is Tally.NOT_JUDGED:
        return
    key = f"{node.op} {first.dtype}"
    if trial.outcome not in (Tally.REFUSED, Tally.INVALID):
        index.refusals[key] = _TAKEN
    elif index.refusals.get(key) != _TAKEN:
        index.refusals[key] = index.refusals.get(key, 0) + 1
        if index.refusals[key] >= _STRIKES:
            index.unsupported = {*(index.unsupported or ()), (node.op, first.dtype)}


def _parse(opset: int, graph: str) -> onnx.ModelProto:
    version = max(onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], ignore_unknown=True), 4)
    return onnx.parser.parse_model(f'<ir_version: {version}, opset_import: ["": {opset}]> {graph}')
