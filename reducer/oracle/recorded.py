"""Outputs that the user recorded elsewhere, such as in PyTorch. They can judge only the original."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto

from reducer.base.errors import DoesNotFail, ReducerError, ReferenceMissesRecord
from reducer.base.failure import Difference, Failure, Kind, Stage, Wrong
from reducer.compare import outputs as compare
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.dtypes import NUMPY_TYPES
from reducer.graph.node import label
from reducer.graph.source import source_of
from reducer.graph.store import Store
from reducer.graph.tensor import FLOATS, Array, Tensor, numpy_type
from reducer.graph.types import dims_of
from reducer.inputs.files import Reader, match_name
from reducer.inputs.parts import parts_of
from reducer.subjects.runs import Run, RunOptions
from reducer.subjects.subject import Subject
from reducer.tracing.trace import ReferenceRunner, Trace

Record = Mapping[str, Any]  # Arrays by name, a container's as its parts. None for an optional that is absent.


def read_recorded(source: str | os.PathLike[str] | Mapping[str, Any], case: Case, samples: int) -> list[Record]:
    found = (
        [source]
        if isinstance(source, Mapping)
        else Reader(case.outputs, _output_shapes(case), "output").samples(source)
    )
    if len(found) != samples:
        raise ReducerError(f"--expected holds {len(found)} samples, and the inputs {samples}")
    records = [_parts(sample, case) for sample in found]
    if any(case.outputs.keys().isdisjoint(owner(name, case.outputs) for name in record) for record in records):
        raise ReducerError(f"--expected names none of the model's outputs, which are {', '.join(case.outputs)}")
    return records


def _parts(sample: Mapping[str, Any], case: Case) -> Record:
    parts: dict[str, Any] = {}
    for given, value in sample.items():
        name = match_name(given, case.outputs) or given
        parts |= parts_of(name, value, case.outputs[name].type) if name in case.outputs else {name: value}
    return parts


def confirm(record: Record, case: Case, subject: Subject, runner: ReferenceRunner) -> None:
    """Raise unless the runtime departs from the record, and the reference can stand in for the record from here on."""
    store, options = runner.store, RunOptions(runner.timeout)
    run = subject.run(case, options)
    if not (run and run.executed):
        return
    if not (departure := _departure(record, case, run, subject, store)):
        gaps = list(_gaps(record, case))
        verdict = f"{'the outputs that were compared' if gaps else 'its outputs'} match the expected ones"
        raise DoesNotFail("; ".join([f"the model does not fail on {subject.runtime}: {verdict}", *gaps]))
    expected = subject.expected(case, options)
    if not (expected and (problem := _departure(record, case, expected, subject, store))):
        return
    agree = not compare.differences(case, run.outputs, expected.outputs, subject.tolerance)
    raise ReferenceMissesRecord(
        f"{subject.runtime} and {subject.reference} agree with each other, and not with the expected outputs. So the "
        "fault lies in the export, the inputs or the record"
        if agree
        else f"{subject.runtime} and {subject.reference} miss the expected outputs, and differ from each other too. "
        "Without --expected, that difference is reduced",
        departure,
        [f"On {subject.reference}, {problem.message}.", _first_divergence(record, case, subject, runner)],
    )


def _first_divergence(record: Record, case: Case, subject: Subject, runner: ReferenceRunner) -> str:
    order = (name for node in case.index.order for name in node.outputs)
    if not (names := [name for name in order if record.get(name) is not None and name not in case.outputs]):
        return "Add intermediate tensors to the record, by their names in the model, to learn which diverges first."
    values = Trace(runner, case).values(names)
    exposed, right = case.replace(outputs={name: ValueInfoProto(name=name) for name in values}), []
    for name, value in values.items():
        wanted = {name: runner.store.put(_like(name, record[name], value))}
        if found := compare.differences(exposed, {name: value}, wanted, subject.tolerance):
            node = case.index.producer[name]
            behind = [other for parent in case.index.upstream([name]) for other in parent.outputs if other in right]
            source = f" Source: {line}" if (line := source_of(node.proto)) else ""
            return (
                f"The first recorded tensor to diverge is made by {label(node)}: {found[0].message}. "
                + (f"Before it, '{behind[-1]}' is still right." if behind else "None is recorded before it.")
                + source
            )
        right.append(name)
    return (
        f"All recorded intermediates are right, so the divergence starts after them. The last is '{right[-1]}'."
        if right
        else ""
    )


def _gaps(record: Record, case: Case) -> Iterator[str]:
    """What a comparison with this record leaves out."""
    named, random = dict.fromkeys(owner(name, case.outputs) for name in record), compare.random_outputs(case)
    for reason, names in (
        ("not compared, since --expected lacks them", [name for name in case.outputs if name not in named]),
        ("not compared, since they are random", [name for name in named if name in random]),
        ("in --expected, but no outputs of the model", [name for name in named if name not in case.outputs]),
    ):
        if names:
            yield f"{reason}: {', '.join(map(repr, names))}"


def _departure(record: Record, case: Case, run: Run | None, subject: Subject, store: Store) -> Failure | None:
    if not (run and run.executed):
        return None
    named = {owner(name, case.outputs) for name in record} & case.outputs.keys()
    actual = {name: tensor for name, tensor in run.outputs.items() if owner(name, case.outputs) in named}
    wanted = {
        name: store.put(_like(name, value, actual.get(name)))
        for name, value in record.items()
        if value is not None and owner(name, case.outputs) in named
    }
    return next(iter(compare.differences(case, actual, wanted, subject.tolerance) or _lost_nan(actual, wanted)), None)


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
