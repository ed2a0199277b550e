"""Outputs that the user recorded elsewhere, such as in PyTorch. They can judge only the original."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto

from reducer.base.errors import ReducerError
from reducer.base.failure import Difference, Failure, Kind, Stage, StepName, Wrong
from reducer.edits.probes import exposing
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.dtypes import NUMPY_TYPES
from reducer.graph.lineage import is_narrow
from reducer.graph.node import label
from reducer.graph.scopes import attribute
from reducer.graph.source import module_of, rules_of, source_of
from reducer.graph.tensor import FLOATS, Array, Tensor, numpy_type
from reducer.graph.types import dims_of
from reducer.inputs.files import Reader, match_name
from reducer.inputs.parts import is_table_of_maps, parts_of
from reducer.judge import mismatch
from reducer.judge.comparison import Comparison
from reducer.judge.errors import Truth
from reducer.judge.evidence import Answer, Differs, FirstDivergence, InTrainingMode, Reason
from reducer.judge.judge import Judge
from reducer.judge.quality import half_the_digits
from reducer.judge.undefined import random_nodes
from reducer.subjects.observation import Observation, Omission, Unchecked
from reducer.subjects.runs import Run, RunOptions
from reducer.tracing.trace import Trace

_MOST_NAMED = 3
Record = Mapping[str, Any]  # Arrays by name, a container's as its parts. None for an optional that is absent.


def read_recorded(
    source: str | os.PathLike[str] | Mapping[str, Any], case: Case, samples: int, note: Callable[[str], None]
) -> list[Record]:
    """`note` hears of all that the record holds and that is not compared."""
    reader = Reader(case.outputs, _output_shapes(case), "output")
    found = [source] if isinstance(source, Mapping) else reader.samples(source)
    if len(found) != samples:
        raise ReducerError(f"--expected holds {len(found)} samples, and the inputs {samples}")
    records = [_parts(sample, case) for sample in found]
    keys = dict.fromkeys(owner(name, case.outputs) for record in records for name in record)
    if any(case.outputs.keys().isdisjoint(owner(name, case.outputs) for name in record) for record in records):
        raise ReducerError(
            f"--expected holds {', '.join(keys)}, and none of the model's outputs, which are {', '.join(case.outputs)}"
        )
    for text in reader.notes:
        note(text)
    if unused := [key for key in keys if key not in case.outputs and key not in case.index.producer]:
        note(f"--expected holds {', '.join(map(repr, unused))}, which is not used: the model has no such tensor")
    return records


def _parts(sample: Mapping[str, Any], case: Case) -> Record:
    parts: dict[str, Any] = {}
    for given, value in sample.items():
        name = match_name(given, case.outputs) or given
        if name not in case.outputs:
            parts[name if name in case.index.producer else _output_of_module(case, name) or name] = value
        else:
            declared = case.outputs[name].type
            parts |= parts_of(name, _as_maps(name, value, case) if is_table_of_maps(declared) else value, declared)
    return parts


def _output_of_module(case: Case, module: str) -> str | None:
    """The first output of the last node that the exporter has put in this module or in one below it.

    None where the result is not in the graph: the module's last node has been fused with a later one.
    """
    if "modules" not in case.memo:
        case.memo["modules"] = [(module_of(node.proto), node) for node in case.nodes]
    inside = [node for name, node in case.memo["modules"] if f"{name}.".startswith(f"{module}.")]
    if not inside or rules_of(inside[-1].proto) or inside[-1].outputs[0] in case.outputs:
        return None
    return str(inside[-1].outputs[0])


def _as_maps(name: str, value: Any, case: Case) -> Any:
    """A matrix, as `predict_proba` returns it, has a column for each label of the ZipMap that makes the output."""
    if any(isinstance(row, Mapping) for row in (value if np.iterable(value) else ())):
        return value
    makers = (node.proto for node in reversed(case.index.upstream([name])) if node.op == "ZipMap")
    if (maker := next(makers, None)) is None:
        return value
    labels = attribute(maker, "classlabels_int64s") or [s.decode() for s in attribute(maker, "classlabels_strings", [])]
    matrix = np.atleast_2d(value)
    if matrix.shape[1:] != (len(labels),):
        raise ReducerError(
            f"--expected has the shape {list(matrix.shape)} for '{name}', which needs a column for each of its "
            f"{len(labels)} classes"
        )
    return [dict(zip(labels, row, strict=True)) for row in matrix]


def against_record(judge: Judge, case: Case, record: Record, timeout: float) -> Observation | None:
    """How the runtime's outputs compare with the record. None if it gives none."""
    run = judge.subject.run(case, RunOptions(timeout))
    if not (run and run.executed):
        return None
    comparison = compared_with(judge, case, record, run)
    failures = comparison.failures or _lost_nan(comparison.actual, comparison.expected) or _by_dropout(case, comparison)
    named = dict.fromkeys(owner(name, case.outputs) for name in record)
    groups = {
        Omission.NOT_RECORDED: tuple(name for name in case.outputs if name not in named),
        Omission.UNUSED_RECORD: tuple(name for name in named if name not in case.outputs),
    }
    unchecked = (*comparison.unchecked, *(Unchecked(why, names) for why, names in groups.items() if names))
    outputs = () if failures else tuple(comparison.errors)
    return Observation(tuple(failures), outputs=outputs, unchecked=unchecked, narrow=is_narrow(case))


def why_missed(judge: Judge, case: Case, record: Record, timeout: float) -> Answer | None:
    """None if the reference gives the recorded outputs, so that it can stand in for the record from here on."""
    options = RunOptions(timeout)
    truth = judge.truth(case, options)
    if not (truth and truth.executed):
        return None
    comparison = compared_with(judge, case, record, truth)
    if missed := comparison.failures or _lost_nan(comparison.actual, comparison.expected):
        reason = Reason.BOTH_MISS_RECORD if judge.observe(case, options).failures else Reason.MISSES_RECORD
        divergence = _first_divergence(judge, case, record, truth)
        return Answer(reason, StepName.EXPORT, [Differs("the record", missed[0].message), divergence])
    if _by_dropout(case, comparison):
        dropouts = [
            InTrainingMode(label(node), source_of(node.proto)) for node in random_nodes(case) if node.op == "Dropout"
        ]
        return Answer(Reason.TRAINING_MODE, StepName.EXPORT, dropouts[:_MOST_NAMED])
    return None


def compared_with(
    judge: Judge, case: Case, record: Record, run: Run, outputs: Mapping[str, Tensor] | None = None
) -> Comparison:
    outputs, store = run.outputs if outputs is None else outputs, judge.runner.store
    named = {owner(name, case.outputs) for name in record} & case.outputs.keys()
    actual = {name: tensor for name, tensor in outputs.items() if owner(name, case.outputs) in named}
    wanted = {
        name: store.put(_like(name, value, actual.get(name)))
        for name, value in record.items()
        if value is not None and owner(name, case.outputs) in named
    }
    return judge.compare_with_record(case, run, actual, wanted)


def _by_dropout(case: Case, comparison: Comparison) -> list[Failure]:
    """A model that samples has random outputs by design. One that only drops elements was left in training mode."""
    nodes = random_nodes(case)
    dropped, sampled = (
        case.index.downstream(n for n in nodes if (n.op == "Dropout") == is_it) for is_it in (True, False)
    )
    found = []
    for name in (name for name in comparison.expected if name in dropped - sampled and name in comparison.actual):
        got, want = comparison.actual[name], comparison.expected[name]
        tolerance = half_the_digits(comparison.precision(name))
        bounds = tolerance * Truth(want).size, tolerance
        found.append(mismatch.of_form(name, got, want) or mismatch.beyond(name, got, Truth(want, got), *bounds, False))
    return list(filter(None, found))


def _first_divergence(judge: Judge, case: Case, record: Record, truth: Run) -> FirstDivergence:
    order = (name for node in case.index.order for name in node.outputs)
    values = Trace(judge.runner, case).values(n for n in order if record.get(n) is not None and n not in case.outputs)
    exposed, right = exposing(case, values), list[str]()
    missed = {n: compared_with(judge, exposed, {n: record[n]}, truth, {n: x}).failures for n, x in values.items()}
    for name, found in missed.items():
        node = case.index.producer[name]
        # A node into which the exporter has folded the next one differs, and what follows it is right again.
        if found and all(missed.get(later, True) for later in case.index.downstream([node])):
            behind = [other for parent in case.index.upstream([name]) for other in parent.outputs if other in right]
            return FirstDivergence(label(node), found[0].message, "".join(behind[-1:]), source_of(node.proto))
        right += [] if found else [name]
    return FirstDivergence(last_right="".join(right[-1:]))


def _lost_nan(actual: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> list[Failure]:
    """A reference's NaN allows any value, but a record's is what the user expects."""
    found = []
    for name, tensor in wanted.items():
        if name in actual and not tensor.finite and tensor.shape == actual[name].shape:
            pairs = zip(actual[name].pieces(), tensor.pieces(), strict=True)
            if count := sum(int((np.isfinite(a) & np.isnan(b)).sum()) for a, b in pairs):
                message = f"'{name}' is finite in {count:,} elements where --expected holds NaN"
                found.append(
                    Failure(Kind.MISMATCH, Stage.RUN, Wrong.VALUES, message=message, difference=Difference(name))
                )
    return found


def _output_shapes(case: Case) -> dict[str, tuple[int, ...]]:
    """Those that follow from the inputs' sizes."""
    shapes = {}
    for name, value in case.outputs.items():
        sizes = [case.symbols.get(dim) if isinstance(dim, str) else dim for dim in dims_of(value.type) or [None]]
        if None not in sizes:
            shapes[name] = tuple(size or 0 for size in sizes)
    return shapes


def _like(name: str, value: Any, actual: Tensor | None) -> Array:
    """The recorded value in the output's type, unless that would change more than a float's precision."""
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        return np.array([s.decode() if isinstance(s, bytes) else str(s) for s in array.flat], object).reshape(
            array.shape
        )
    if actual is None or actual.dtype == TensorProto.STRING:
        return array
    wanted = numpy_type(actual.dtype)
    if actual.dtype not in NUMPY_TYPES and array.dtype.kind in "uV" and array.itemsize == wanted.itemsize:
        return array.view(wanted)  # numpy stores the types that it lacks as bits.
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(wanted)
    except (TypeError, ValueError):
        raise ReducerError(f"--expected holds {array.dtype} for '{name}', which is {wanted}") from None
    return converted if actual.dtype in FLOATS or wanted.kind == "c" or np.array_equal(converted, array) else array
